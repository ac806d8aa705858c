"""The commands' work for tabular models. It needs the `tabular` extra, so they import it late."""

from mlpfast._extras import needs_extra

with needs_extra("tabular"):
    from .commands import evaluate, export, inspect, predict, train

__all__ = ["evaluate", "export", "inspect", "predict", "train"]
