"""An ensemble as a JSON-able header and plain arrays, and back. docs/file-format.md specifies the names."""

from dataclasses import asdict
from typing import Any

import numpy as np

from .._checks import Array, choice, flag, positive, whole
from .._io import Entries, from_state, to_state
from ._dates import ORDERS, DateForm
from ._encoder import LEVEL_BITS, TableEncoder
from ._features import PERIODS, ColumnEncoder
from ._fitted import Blend, Calibration, Ensemble, Member, Noise
from ._forms import Form
from ._numbers import NOTATIONS, NumberForm

State = tuple[dict[str, Any], dict[str, Array]]
KINDS = ("number", "date", "category", "text")


def _prefixed(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {prefix + name: values for name, values in arrays.items()}


def _column_entry(column: ColumnEncoder) -> dict[str, Any]:
    names = "name", "kind", "waves", "remainders", "levels", "words", "embedded", "remark"
    form = None if column.form is None else asdict(column.form)
    return {name: getattr(column, name) for name in names} | {"form": form, "indicators": column.n_indicators}


def _blend_to_state(blend: Blend) -> State:
    states = [to_state(member.model) for member in blend.members]
    header = {
        "members": [own for own, _ in states],
        "sparse_inputs": [member.n_sparse for member in blend.members],
        "slope": blend.calibration.slope,
    }
    arrays = {"shares": blend.shares, "offsets": blend.calibration.offsets}
    for place, (_, own) in enumerate(states):
        arrays |= _prefixed(f"members.{place}.", own)
    return header, arrays


def ensemble_to_state(ensemble: Ensemble) -> State:
    encoder, (header, arrays) = ensemble.encoder, _blend_to_state(ensemble.blend)
    header |= {
        "columns": list(map(_column_entry, encoder.columns)),
        "coarse_bins": encoder.n_coarse,
        "noise": None,
    }
    for name in ("scalings", "flagged", "bin_features", "bins", "paired_columns", "pair_keys", "input_means"):
        arrays[name] = getattr(encoder, name)
    for place, column in enumerate(encoder.columns):
        if column.level_features.size:
            arrays[f"columns.{place}.features"] = column.level_features
    if ensemble.importances is not None:
        arrays["importances"] = ensemble.importances
    if ensemble.noise:
        header["noise"], own = _blend_to_state(ensemble.noise.size)
        arrays |= _prefixed("noise.", own | {"ratios": ensemble.noise.ratios})
    return header, arrays


def _upgraded(header: Entries, tensors: Entries, n_outputs: int) -> tuple[Entries, Entries]:
    """Version 1 had no forms, words, sparse inputs or intervals, and other names for some things."""
    entries = {"members": (members := header.take_list("members")), "sparse_inputs": [0] * len(members)}
    entries |= {"slope": header.take("sharpness"), "coarse_bins": header.take("coarse_ramps"), "noise": None}
    entries["columns"] = []
    for column in header.take_list("columns"):
        old = Entries("a column", column).take_prefixed("")
        kind = choice("a column's kind", old.get("kind"), KINDS)
        form = {"number": asdict(NumberForm()), "date": asdict(DateForm())}.get(kind)
        new = {"form": form, "waves": [], "remainders": list(PERIODS) * (kind == "date")}
        entries["columns"].append(old | new | {"words": [], "embedded": False, "remark": ""})
    arrays = {"bin_features": tensors.take("ramp_signals"), "bins": tensors.take("ramps")}
    arrays |= {"paired_columns": np.zeros((0, 2), np.int64), "pair_keys": np.zeros(0, np.int64)}
    arrays |= {
        name.replace(".means", ".features"): values for name, values in tensors.take_prefixed("").items()
    }
    return Entries("the header", entries), Entries("the tensors", arrays | {"offsets": np.zeros(n_outputs)})


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _form(kind: str, entry: object) -> Form | None:
    if kind not in ("number", "date"):
        _require(entry is None, "a category has a form")
        return None
    with Entries("a column's form", entry) as parts:
        if kind == "date":
            order = choice("a date's order", parts.take("order"), ORDERS)
            return DateForm(order, whole("first_year", parts.take("first_year"), 1, 9000))
        _require(isinstance(unit := parts.take("unit"), str), "a unit is not text")
        return NumberForm(choice("a number's notation", parts.take("notation"), NOTATIONS), unit)


def _column(entry: object, key: str, tensors: Entries) -> ColumnEncoder:
    with Entries("a column", entry) as parts:
        name, remark = parts.take("name"), parts.take("remark")
        levels, words = parts.take_list("levels"), parts.take_list("words")
        form = _form(choice("a column's kind", parts.take("kind"), KINDS), parts.take("form"))
        waves, remainders = (
            [positive("a period", p) for p in parts.take_list(n)] for n in ("waves", "remainders")
        )
        indicators = whole("indicators", parts.take("indicators"), 0, len(words or levels))
        embedded = flag("embedded", parts.take("embedded"))
    _require(isinstance(name, str | int), "a column's name is neither text nor an integer")
    _require(set(map(type, [*levels, *words, remark])) <= {str}, "a column's levels or words are not text")
    _require(not (form and (levels or words)), "a number or a date has levels")
    rows = len(levels) + 1
    features = tensors.take_finite(key, np.float64, rows, None) if key in tensors else np.zeros((rows, 0))
    return ColumnEncoder(name, form, waves, remainders, levels, words, indicators, embedded, features, remark)


def _encoder(header: Entries, tensors: Entries) -> TableEncoder:
    columns = [
        _column(c, f"columns.{i}.features", tensors) for i, c in enumerate(header.take_list("columns"))
    ]
    _require(columns, "there are no columns")
    count = sum(column.n_features for column in columns)
    flagged, binned, keys = (
        tensors.take_finite(key, np.int64, None) for key in ("flagged", "bin_features", "pair_keys")
    )
    _require(all(((p >= 0) & (p < count)).all() for p in (flagged, binned)), "an input has no feature")
    scalings = tensors.take_finite("scalings", np.float64, 4, count)
    bins = tensors.take_finite("bins", np.float64, 4, len(binned))
    _require((scalings[1] > 0).all() and (bins[0] < bins[1]).all(), "a spread or a bin has no width")
    coarse = whole("coarse_bins", header.take("coarse_bins"), 0, len(binned))
    pairs = tensors.take_finite("paired_columns", np.int64, None, 2)
    categories = [
        i for i, column in enumerate(columns) if not column.form and len(column.levels) < 1 << LEVEL_BITS
    ]
    _require(np.isin(pairs, categories).all() and bool(len(pairs)) == bool(len(keys)), "a pair has no levels")
    _require((keys[:-1] < keys[1:]).all(), "the pairs are not in order")
    _require(((keys >= 0) & (keys >> 2 * LEVEL_BITS < len(pairs))).all(), "a pair has no columns")
    encoder = TableEncoder(columns, scalings, flagged, binned, bins, coarse, pairs, keys)
    if "input_means" in tensors:
        encoder.input_means = tensors.take_finite("input_means", np.float64, encoder.widths[-1])
    return encoder


def _is_plain(member: Member) -> bool:
    model, schema = member.model, member.model.schema
    is_chain = all(op.kind == "dense" and op.skip < 0 for op in model.architecture.ops)
    is_changed = model.precision or schema.input_scaling or schema.target_scaling
    return is_chain and model.architecture.dtype == np.float32 and not is_changed


def _blend(
    version: int,
    header: Entries,
    tensors: Entries,
    encoder: TableEncoder,
    outputs: tuple[str, ...],
    width: int,
) -> Blend:
    members = [
        Member(
            from_state(version, entry, tensors.take_prefixed(f"members.{place}."), threads=1),
            whole("sparse_inputs", n, 0),
        )
        for place, (entry, n) in enumerate(
            zip(header.take_list("members"), header.take_list("sparse_inputs"), strict=True)
        )
    ]
    shapes = {(member.model.architecture.output, member.model.architecture.outputs) for member in members}
    _require(
        any(shapes == {(output, width)} for output in outputs)
        and all(m.n_dense in encoder.widths and m.n_sparse in encoder.sparse_widths for m in members),
        "the members do not suit the columns and the target",
    )
    _require(all(map(_is_plain, members)), "a member is no plain float32 network")
    shares = tensors.take_finite("shares", np.float64, len(members))
    _require((shares > 0).all(), "a member's share is not above 0")
    line = positive("slope", header.take("slope")), tensors.take_finite("offsets", np.float64, width)
    return Blend(members, shares, Calibration(shapes.pop()[0], *line))


def ensemble_from_state(version: int, header: Entries, tensors: Entries, n_classes: int) -> Ensemble:
    """`version` is that of the members. Migrated pickles pair new members with the old layout."""
    if "sharpness" in header:
        header, tensors = _upgraded(header, tensors, n_classes or 1)
    with header, tensors:
        encoder, outputs = _encoder(header, tensors), ("softmax",) if n_classes else ("identity", "exp")
        blend, noise = _blend(version, header, tensors, encoder, outputs, n_classes or 1), None
        if (entry := header.take("noise")) is not None:
            with Entries("noise", entry) as own, Entries("noise", tensors.take_prefixed("noise.")) as arrays:
                noise = Noise(
                    _blend(version, own, arrays, encoder, ("exp",), 1),
                    arrays.take_finite("ratios", np.float64, None),
                )
            _require((np.diff(noise.ratios) >= 0).all(), "the ratios are not in order")
        importances = None
        if "importances" in tensors:
            importances = tensors.take_finite("importances", np.float64, len(encoder.columns))
    return Ensemble(encoder, blend, noise, importances)
