"""An ensemble as a JSON-able header and plain arrays, and back. docs/file-format.md specifies the names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._checks import Array, choice, positive, whole
from .._network import MLP
from .._state import Header, from_state, to_state
from ._columns import KINDS
from ._encoding import Encoding
from ._ensemble import Ensemble
from ._signals import Reader


def ensemble_to_state(ensemble: Ensemble) -> tuple[Header, dict[str, Array]]:
    encoding = ensemble.encoding
    states = [to_state(member._model) for member in ensemble.members]
    header = {
        "columns": [
            {
                "name": reader.name,
                "kind": reader.kind,
                "levels": reader.levels,
                "indicators": reader.n_indicators,
            }
            for reader in encoding.readers
        ],
        "coarse_ramps": encoding.n_coarse,
        "sharpness": ensemble.sharpness,
        "members": [member_header for member_header, _ in states],
    }
    arrays = {name: getattr(encoding, name) for name in ("scalings", "flagged", "ramp_signals", "ramps")}
    arrays["shares"] = ensemble.shares
    arrays |= {f"columns.{i}.means": r.means for i, r in enumerate(encoding.readers) if r.means.size}
    for place, (_, member_arrays) in enumerate(states):
        arrays |= {f"members.{place}.{name}": values for name, values in member_arrays.items()}
    return header, arrays


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def checked_array(name: str, values: Array, dtype: type, *shape: int | None) -> Array:
    """None in `shape` allows any length."""
    fits = values.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, values.shape, strict=True))
    _require(fits and values.dtype == dtype, f"{name} is {values.dtype} of shape {values.shape}")
    _require(np.isfinite(values).all(), f"{name} is not finite")
    return values


def _reader(entry: Mapping[str, Any], means: Array | None) -> Reader:
    name, kind, levels = entry["name"], choice("a column's kind", entry["kind"], KINDS), entry["levels"]
    _require(isinstance(name, str | int), "a column's name is neither text nor an integer")
    _require(isinstance(levels, list) and set(map(type, levels)) <= {str}, "a column's levels are not text")
    indicators = whole("a column's indicators", entry["indicators"], 0, len(levels) * (kind == "category"))
    means = np.zeros((len(levels) + 1, 0)) if means is None else means
    return Reader(
        name, kind, levels, indicators, checked_array("means", means, np.float64, len(levels) + 1, None)
    )


def _encoding(header: Header, arrays: Mapping[str, Array]) -> Encoding:
    readers = [_reader(entry, arrays.get(f"columns.{i}.means")) for i, entry in enumerate(header["columns"])]
    _require(readers, "there are no columns")
    n_signals = sum(reader.n_signals for reader in readers)
    flagged, signals = (checked_array(n, arrays[n], np.int64, None) for n in ("flagged", "ramp_signals"))
    _require(all(((p >= 0) & (p < n_signals)).all() for p in (flagged, signals)), "an input has no signal")
    scalings = checked_array("scalings", arrays["scalings"], np.float64, 4, n_signals)
    ramps = checked_array("ramps", arrays["ramps"], np.float64, 4, len(signals))
    _require((scalings[1] > 0).all() and (ramps[0] < ramps[1]).all(), "a spread or a ramp has no width")
    coarse = whole("coarse_ramps", header["coarse_ramps"], 0, len(signals))
    return Encoding(readers, scalings, flagged, signals, ramps, coarse)


def ensemble_from_state(header: Header, arrays: Mapping[str, Array], n_classes: int) -> Ensemble:
    encoding = _encoding(header, arrays)
    by_member: dict[str, dict[str, Array]] = {}
    for key, values in arrays.items():
        if key.startswith("members."):
            _, place, name = key.split(".", 2)
            by_member.setdefault(place, {})[name] = values
    members = [
        MLP._holding(from_state(entry, by_member[str(place)], threads=1))
        for place, entry in enumerate(header["members"])
    ]
    wanted = ("softmax", n_classes) if n_classes else ("identity", 1)
    _require(
        members and all(m.sizes[0] in encoding.widths and (m.output, m.sizes[-1]) == wanted for m in members),
        "the members do not suit the columns and the target",
    )
    shares = checked_array("shares", arrays["shares"], np.float64, len(members))
    _require((shares > 0).all(), "a member's share is not above 0")
    return Ensemble(encoding, members, shares, positive("sharpness", header["sharpness"]))
