"""A network's layers, the shapes of their products, and where the parameters are."""

from dataclasses import dataclass

from .._architecture import Architecture
from .._data import Scaling
from .._ops import Op
from .._text import format_table

_HEADER = ("layer", "A Wᵀ = Z", "then", "weights", "share", "biases", "share")


def describe_widths(shape: Architecture) -> str:
    """Such as "784-128-10", if the dense layers' widths reach the outputs."""
    if shape.dense_ops and shape.sizes[-1] == shape.outputs:
        return "-".join(map(str, shape.sizes))
    return f"{shape.inputs} in, {shape.outputs} out"


def _describe(scaling: Scaling) -> str:
    if scaling.offset.any():
        return "shifted and scaled column by column"
    if (scaling.scale == scaling.scale[0]).all():
        return f"divided by {1 / scaling.scale[0]:.6g}"
    return "scaled column by column"


def _product(op: Op, names: dict[int, str]) -> str:
    if op.kind == "dense":
        return f"(n, {op.inputs}) ({op.inputs}, {op.outputs}) = (n, {op.outputs})"
    name = {"norm": "layer norm", "concat": f"beside {names.get(op.skip)}"}.get(
        op.kind, "scale" * bool(op.scale)
    )
    return f"{name} (n, {op.outputs})".strip()


def _steps(op: Op, names: dict[int, str]) -> list[str]:
    numbers = f"({', '.join(f'{number:g}' for number in op.numbers)})" * bool(op.numbers)
    if op.skip >= 0:
        return [f"add {names[op.skip]}"] * (op.kind != "concat")
    return [op.activation + numbers] + [f"dropout {op.dropout:g}"] * bool(op.dropout)


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table."""

    architecture: Architecture
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None
    precision: str | None = None  # if it is quantized
    narrow_layers: tuple[int, ...] = ()

    @property
    def n_parameters(self) -> int:
        return self.architecture.n_parameters

    def _title(self) -> str:
        shape = self.architecture
        precision = self.precision or shape.dtype
        return f"MLP {describe_widths(shape)}: {shape.n_parameters:,} parameters, {precision}"

    def _rows(self) -> list[tuple[str, ...]]:
        """Dense layers have their index in `weights`. The rows between them count on from it: 0.1, 0.2."""
        rows: list[tuple[str, ...]] = []
        names, dense, since = {0: "X"}, -1, 0
        for tensor, op in enumerate(ops := self.architecture.ops, 1):
            dense, since = (dense + 1, 0) if op.kind == "dense" else (dense, since + 1)
            names[tensor] = (str(dense) if dense >= 0 else "X") + f".{since}" * bool(since)
            steps = _steps(op, names)
            if op is ops[-1]:
                steps = [*(step for step in steps if step != "identity"), self.architecture.output]
            row = [names[tensor], _product(op, names), ", ".join(steps)]
            biases = min(op.n_parameters, op.outputs)
            for count in op.n_parameters - biases, biases:
                row += (f"{count:,}", f"{100 * count / self.n_parameters:.1f} %") if count else ("", "")
            rows.append(tuple(row))
        return rows

    def describe_precision(self) -> str:
        layers = ", ".join(map(str, self.narrow_layers)) or "none"
        return f"Layers in {self.precision}: {layers}. The rest is float32."

    def _notes(self) -> list[str]:
        scalings = {"inputs": self.input_scaling, "targets": self.target_scaling}
        notes = [
            f"Scaling: {name} are {_describe(scaling)}." for name, scaling in scalings.items() if scaling
        ]
        return notes + [self.describe_precision()] * bool(self.precision)

    def __repr__(self) -> str:
        return "\n".join(
            [self._title(), format_table([_HEADER, *self._rows()], text_columns=3), *self._notes()]
        )

    def _repr_html_(self) -> str:
        rows = [("th", _HEADER), *(("td", row) for row in self._rows())]
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in row) + "</tr>" for tag, row in rows
        )
        notes = "".join(f"<p>{note}</p>" for note in self._notes())
        return f"<table><caption>{self._title()}</caption>{body}</table>{notes}"
