"""A tabular model as an ONNX graph. The encoding is that of `_engine/table_row.h`, on whole columns."""

from typing import Any

import numpy as np

from .._io import FilePath, onnx, ops_with_arrays, plain_classes
from ._encoder import HARD_LIMIT, LEVEL_BITS, SOFT_LIMIT, TableEncoder
from ._exports import Export
from ._features import ColumnEncoder
from ._fitted import FLOOR, Member


class _TableGraph(onnx.Graph):
    """Tensors are (batch, width). As in Python, only the members compute in float32."""

    def wide(self, operator: str, x: str, *numbers: Any, **attributes: Any) -> str:
        return self.apply(operator, x, *(self.number(each, np.float64) for each in numbers), **attributes)

    def whole(self, operator: str, x: str, *numbers: Any, **attributes: Any) -> str:
        return self.apply(operator, x, *(self.number(each, np.int64) for each in numbers), **attributes)

    def join(self, parts: list[str]) -> str:
        return self.apply("Concat", *parts, axis=1)

    def to_float(self, x: str) -> str:
        return self.cast(x, None, np.float32)

    def look_up(self, x: str, places: dict[Any, int], other: int) -> str:
        keys = "keys_strings" if isinstance(next(iter(places)), str) else "keys_int64s"
        table = {keys: list(places), "values_int64s": list(places.values())}
        return self.apply("LabelEncoder", x, domain="ai.onnx.ml", default_int64=other, **table)

    def features(self, column: ColumnEncoder, x: str) -> list[str]:
        """From its numbers or codes."""
        if not column.form:
            return [self.apply("Gather", self.number(t, np.float64), x) for t in column.level_features.T]

        def phase(periods: list[float]) -> str:
            rest = self.wide("Mod", x, periods, fmod=1)
            return self.apply("Where", self.wide("Less", rest, 0), self.wide("Add", rest, periods), rest)

        parts = [x]
        if column.waves:
            angles = self.wide("Mul", phase(column.waves), 2 * np.pi / np.array(column.waves))
            # ONNX Runtime has no float64 Cos.
            waves = self.apply("Sin", self.join([angles, self.wide("Add", angles, np.pi / 2)]))
            parts.append(self.wide("Div", self.apply("Round", self.wide("Mul", waves, 1e9)), 1e9))
        return parts + ([phase(column.remainders)] if column.remainders else [])

    def numeric_inputs(self, encoder: TableEncoder, features: str) -> tuple[list[str], list[str]]:
        """The scaled features and their flags, and the bins."""
        median, spread, offset, factor = encoder.scalings
        gaps = self.apply("IsNaN", features)
        filled = self.apply("Where", gaps, self.number(median, np.float64), features)
        z = self.wide(
            "Clip", self.wide("Div", self.wide("Sub", filled, median), spread), -HARD_LIMIT, HARD_LIMIT
        )
        ratio = self.wide("Div", z, SOFT_LIMIT)
        soft = self.apply("Div", z, self.apply("Sqrt", self.wide("Add", self.apply("Mul", ratio, ratio), 1)))
        plain = [self.wide("Mul", self.wide("Sub", soft, offset), factor)]
        if len(encoder.flagged):
            plain.append(self.whole("Gather", gaps, encoder.flagged, axis=1))
        if not len(encoder.bin_features):
            return plain, []
        low, high, offset, factor = encoder.bins
        above = self.wide("Sub", self.whole("Gather", z, encoder.bin_features, axis=1), low)
        rises = self.wide("Clip", self.wide("Div", above, high - low), 0, 1)
        return plain, [self.wide("Mul", self.wide("Sub", rises, offset), factor)]

    def dense_inputs(self, encoder: TableEncoder, values: list[str]) -> str:
        pairs = list(zip(encoder.columns, values, strict=True))
        features = [part for column, x in pairs for part in self.features(column, x)]
        plain, bins = self.numeric_inputs(encoder, self.join(features)) if features else ([], [])
        plain += [self.whole("Equal", x, np.arange(c.n_indicators)) for c, x in pairs if c.n_indicators]
        # A table with nothing to learn from has one input, which is zero.
        return self.join(list(map(self.to_float, (plain or [self.whole("Less", values[0], 0)]) + bins)))

    def entries(self, encoder: TableEncoder, values: list[str]) -> list[str]:
        """For each embedded column and each pair, the sparse input that is 1, or else their count."""
        parts, first, unseen = [], 0, encoder.sparse_widths[-1]
        for column, codes in zip(encoder.columns, values, strict=True):
            if column.n_embedded:
                places = np.append(first + np.arange(column.n_embedded), unseen)
                parts.append(self.apply("Gather", self.number(places, np.int64), codes))
            first += column.n_embedded
        keys = [
            self.apply(
                "Add",
                self.whole("Mul", values[a], 1 << LEVEL_BITS),
                self.whole("Add", values[b], pair << 2 * LEVEL_BITS),
            )
            for pair, (a, b) in enumerate(encoder.paired_columns.tolist())
        ]
        known = {key: place for place, key in enumerate(encoder.pair_keys.tolist(), first)}
        return parts + ([self.look_up(self.join(keys), known, unseen)] if keys else [])

    def member(self, member: Member, dense: str, entries: list[str]) -> str:
        tensors = [self.whole("Slice", dense, [0], [member.n_dense], [1])]
        for op, arrays in ops_with_arrays(member.model):
            weights, bias = arrays.values()
            added = self.number(bias)
            if op.source == 0 and member.n_sparse:
                weights, embeddings = np.hsplit(weights, [member.n_dense])
                table = self.number(np.vstack([embeddings.T, np.zeros(op.outputs)]))
                found = self.apply("Gather", table, self.whole("Min", self.join(entries), member.n_sparse))
                added = self.apply("Add", self.whole("ReduceSum", found, [1], keepdims=0), added)
            tensors.append(self.run(op, [self.number(weights), added], tensors))
        return self.activate(tensors[-1], member.model.architecture.output)

    def results(self, export: Export, dense: str, entries: list[str]) -> list[Any]:
        """Returns their shape."""
        blend, line = export.blend, export.blend.calibration
        parts = [
            self.apply("Mul", self.member(member, dense, entries), self.number(share))
            for member, share in zip(blend.members, blend.shares, strict=True)
        ]
        x = self.cast(self.apply("Sum", *parts), np.float32, np.float64)
        x = x if line.output == "identity" else self.apply("Log", self.wide("Add", x, FLOOR))
        x = self.activate(self.wide("Add", self.wide("Mul", x, line.slope), line.offsets), line.output)
        if export.classes is not None:
            return ["batch", len(export.classes)]
        x = self.wide("Add", self.wide("Mul", x, export.unit), export.offset)
        self.whole("Squeeze", self.wide("Max", x, export.floor), [1])
        return ["batch"]


def write(export: Export, path: FilePath) -> None:
    encoder, names = export.encoder, list(map(str, export.encoder.names))
    if "" in names:
        raise ValueError(
            f"column {names.index('')} has no name, which an ONNX input needs; name it and fit again"
        )
    onnx.require_room(4 * sum(member.model.architecture.n_parameters for member in export.blend.members))
    # No column's name starts with so many underscores.
    prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in names))
    graph, pairs = _TableGraph(np.dtype(np.float32), prefix), list(zip(encoder.columns, names, strict=True))
    values = [name if c.form else graph.look_up(name, c.spellings(), len(c.levels)) for c, name in pairs]
    shape = graph.results(export, graph.dense_inputs(encoder, values), graph.entries(encoder, values))
    graph.save(
        path,
        [(name, np.float64 if column.form else object, ["batch", 1]) for column, name in pairs],
        (prefix * ("output" in names) + "output", np.float64, shape),
        {"mlpfast.classes": plain_classes(export.classes), "mlpfast.columns": encoder.names},
    )
