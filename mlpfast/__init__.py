"""The fastest way to train and run a multilayer perceptron on a CPU from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import layers
from ._engine import info
from ._network import MLP
from ._settings import ELU, SGD, Adam, Clip, Cosine, Huber, LeakyReLU, Quantile, Step
from ._training import DivergenceError
from ._version import __version__

__all__ = [
    "ELU",
    "MLP",
    "SGD",
    "Adam",
    "Clip",
    "Cosine",
    "DivergenceError",
    "Huber",
    "LeakyReLU",
    "Quantile",
    "Step",
    "__version__",
    "datasets",
    "info",
    "layers",
]

if TYPE_CHECKING:
    from . import datasets
else:

    def __getattr__(name: str) -> object:
        # These load on first use, which keeps `import mlpfast` quick and their dependencies optional.
        if name in ("datasets", "images", "plot", "sklearn", "tabular"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
