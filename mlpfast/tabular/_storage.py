"""An ensemble as a JSON-able header and plain arrays, and back. docs/file-format.md specifies the names."""

from typing import Any

import numpy as np

from .._checks import Array, choice, positive, whole
from .._io import Entries, from_state, to_state
from ._bagging import Ensemble
from ._columns import KINDS
from ._encoder import TableEncoder
from ._features import ColumnEncoder


def ensemble_to_state(ensemble: Ensemble) -> tuple[dict[str, Any], dict[str, Array]]:
    encoder, states = ensemble.encoder, list(map(to_state, ensemble.members))
    header = {
        "columns": [
            {"name": c.name, "kind": c.kind, "levels": c.levels, "indicators": c.n_indicators}
            for c in encoder.columns
        ],
        "coarse_ramps": encoder.n_coarse,
        "sharpness": ensemble.inverse_temperature,
        "members": [member_header for member_header, _ in states],
    }
    arrays = {"scalings": encoder.scalings, "flagged": encoder.flagged, "shares": ensemble.shares}
    arrays |= {"ramp_signals": encoder.bin_features, "ramps": encoder.bins}
    arrays |= {f"columns.{i}.means": c.means for i, c in enumerate(encoder.columns) if c.means.size}
    for place, (_, member_arrays) in enumerate(states):
        arrays |= {f"members.{place}.{name}": values for name, values in member_arrays.items()}
    return header, arrays


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _column(entry: object, key: str, tensors: Entries) -> ColumnEncoder:
    with Entries("a column", entry) as parts:
        name, levels = parts.take("name"), parts.take_list("levels")
        kind = choice("a column's kind", parts.take("kind"), KINDS)
        indicators = whole("indicators", parts.take("indicators"), 0, len(levels) * (kind == "category"))
    _require(isinstance(name, str | int), "a column's name is neither text nor an integer")
    _require(set(map(type, levels)) <= {str}, "a column's levels are not text")
    rows = len(levels) + 1
    means = tensors.take_finite(key, np.float64, rows, None) if key in tensors else np.zeros((rows, 0))
    return ColumnEncoder(name, kind, levels, indicators, means)


def _encoder(header: Entries, tensors: Entries) -> TableEncoder:
    columns = [_column(c, f"columns.{i}.means", tensors) for i, c in enumerate(header.take_list("columns"))]
    _require(columns, "there are no columns")
    count = sum(column.n_features for column in columns)
    flagged, binned = (tensors.take_finite(key, np.int64, None) for key in ("flagged", "ramp_signals"))
    _require(all(((p >= 0) & (p < count)).all() for p in (flagged, binned)), "an input has no feature")
    scalings = tensors.take_finite("scalings", np.float64, 4, count)
    bins = tensors.take_finite("ramps", np.float64, 4, len(binned))
    _require((scalings[1] > 0).all() and (bins[0] < bins[1]).all(), "a spread or a bin has no width")
    coarse = whole("coarse_ramps", header.take("coarse_ramps"), 0, len(binned))
    return TableEncoder(columns, scalings, flagged, binned, bins, coarse)


def ensemble_from_state(version: int, header: Entries, tensors: Entries, n_classes: int) -> Ensemble:
    encoder = _encoder(header, tensors)
    members = [
        from_state(version, entry, tensors.take_prefixed(f"members.{place}."), threads=1)
        for place, entry in enumerate(header.take_list("members"))
    ]
    wanted, shapes = (
        ("softmax", n_classes) if n_classes else ("identity", 1),
        [m.architecture for m in members],
    )
    _require(
        shapes and all(s.sizes[0] in encoder.widths and (s.output, s.sizes[-1]) == wanted for s in shapes),
        "the members do not suit the columns and the target",
    )
    shares = tensors.take_finite("shares", np.float64, len(members))
    _require((shares > 0).all(), "a member's share is not above 0")
    return Ensemble(encoder, members, shares, positive("sharpness", header.take("sharpness")))
