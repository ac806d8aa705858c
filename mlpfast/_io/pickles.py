"""Migrating the pickles of release 0.1.0, which name private classes.

Each of those classes is read as a bag of attributes, which the owner's `__setstate__` turns into the plain
state. Pickles now hold only a public class and that state.
"""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from .._model import TrainState
from .model_file import FORMAT_VERSION
from .state import train_state_entries

_PRIVATE_CLASSES = {
    "mlpfast._model": "Progress",
    "mlpfast.sklearn._solvers": "Descent",
    "mlpfast.tabular._ensemble": "Ensemble",
    "mlpfast.tabular._encoding": "Encoding",
    "mlpfast.tabular._signals": "Reader",
}
# A pickle names its estimator first, and importing that runs this.
for _module, _name in _PRIVATE_CLASSES.items():
    setattr(sys.modules.setdefault(_module, ModuleType(_module)), _name, SimpleNamespace)


def migrate_drop_in(state: dict[str, Any]) -> None:
    if "_memory" in state:
        progress, moments = state.pop("_memory")
        state["_train_state"] = FORMAT_VERSION, train_state_entries(TrainState(**vars(progress))), moments
    if isinstance(old := state.get("_optimizer"), SimpleNamespace):
        rates = {"learning_rate": old.learning_rate, "first_rate": old._first_rate, "power": old._power}
        state["_optimizer"] = rates | {"schedule": old._schedule, "overrides": old.rule}


def migrate_tabular(state: dict[str, Any]) -> None:
    if not isinstance(old := state.get("_ensemble"), SimpleNamespace):
        return
    readers, members = old.encoding.readers, [net.__getstate__()["_model"][1:3] for net in old.members]
    columns = [
        {"name": r.name, "kind": r.kind, "levels": r.levels, "indicators": r.n_indicators} for r in readers
    ]
    header = {"columns": columns, "coarse_ramps": old.encoding.n_coarse, "sharpness": old.sharpness}
    arrays = {name: getattr(old.encoding, name) for name in ("scalings", "flagged", "ramp_signals", "ramps")}
    arrays |= {f"columns.{i}.means": reader.means for i, reader in enumerate(readers) if reader.means.size}
    arrays |= {
        f"members.{i}.{key}": values for i, (_, own) in enumerate(members) for key, values in own.items()
    }
    state["_ensemble"] = (
        FORMAT_VERSION,
        header | {"members": [own for own, _ in members]},
        arrays | {"shares": old.shares},
    )
