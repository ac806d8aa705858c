"""The commands' work for tabular models. It needs the `tabular` extra, so they import it late."""

from mlpfast import tabular  # noqa: F401 (first: its error names the extra)

from .commands import evaluate, inspect, predict, train

__all__ = ["evaluate", "inspect", "predict", "train"]
