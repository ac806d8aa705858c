"""An estimator's settings as JSON, for its file."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._io import Entries
from .._settings import Huber, Quantile


def settings_to_entry(settings: dict[str, Any]) -> dict[str, Any]:
    """A splitter and a `RandomState` are code, so they are left out and load as the defaults."""
    entry = {}
    for name, value in settings.items():
        if isinstance(value, Huber | Quantile):
            entry[name] = vars(value)
        elif name == "class_weight" and hasattr(value, "items"):
            entry[name] = {
                "by_label": [[np.asarray(label).item(), float(weight)] for label, weight in value.items()]
            }
        elif name not in ("folds", "random_state") or isinstance(value, numbers.Integral):
            entry[name] = np.asarray(value).tolist()
    return entry


def settings_from_entry(entry: object) -> dict[str, Any]:
    settings = Entries("settings", entry).take_prefixed("")
    if isinstance(loss := settings.get("loss"), Mapping):
        settings["loss"] = (Huber if "delta" in loss else Quantile)(**loss)
    if isinstance(weights := settings.get("class_weight"), Mapping):
        settings["class_weight"] = dict(Entries("class_weight", weights).take_list("by_label"))
    return settings
