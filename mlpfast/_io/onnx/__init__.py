"""ONNX graphs, in and out."""

from .reader import read
from .writer import write
