"""Pictures of what a network holds and how it does. Needs matplotlib: the `plot` extra.

A function that draws one panel takes and returns `ax`; one that draws several takes and returns `fig`.
Without one it makes a new pyplot figure. Nothing is shown or saved.
"""

from .._extras import needs_extra

with needs_extra("plot"):
    import matplotlib  # noqa: F401

from ._neurons import explanation, parameter_shares, templates
from ._results import confusion_matrix, learning_curves, mistakes
from ._tables import calibration, importances, reasons

__all__ = [
    "calibration",
    "confusion_matrix",
    "explanation",
    "importances",
    "learning_curves",
    "mistakes",
    "parameter_shares",
    "reasons",
    "templates",
]
