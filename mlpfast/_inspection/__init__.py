"""Showing people what a network holds."""

from .explanation import Explanation, explain, reads_inputs, scaled_example
from .image_shapes import image_shape_of, input_names
from .summary import Summary, describe_widths
