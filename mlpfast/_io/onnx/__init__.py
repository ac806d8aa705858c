"""ONNX graphs, in and out."""

from .graph import Graph, require_room
from .reader import read
from .writer import write
