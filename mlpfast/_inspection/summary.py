"""A network's layers, the shapes of their products, and where the parameters are."""

from dataclasses import dataclass

from .._architecture import Architecture, count_parameters
from .._data import Scaling
from .._text import format_table

_HEADER = ("layer", "A Wᵀ = Z", "then", "weights", "share", "biases", "share")


def _describe(scaling: Scaling) -> str:
    if scaling.offset.any():
        return "shifted and scaled column by column"
    if (scaling.scale == scaling.scale[0]).all():
        return f"divided by {1 / scaling.scale[0]:.6g}"
    return "scaled column by column"


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a table."""

    architecture: Architecture
    input_scaling: Scaling | None = None
    target_scaling: Scaling | None = None

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.architecture.sizes)

    def _title(self) -> str:
        sizes = "-".join(map(str, self.architecture.sizes))
        return f"MLP {sizes}: {self.n_parameters:,} parameters, {self.architecture.dtype}"

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for layer, op in enumerate(ops := self.architecture.ops()):
            step = f"leaky_relu({op.leak:g})" if op.activation == "leaky_relu" else op.activation
            step = (
                self.architecture.output
                if op is ops[-1]
                else step + f", dropout {op.dropout:g}" * bool(op.dropout)
            )
            row = [str(layer), f"(n, {op.inputs}) ({op.inputs}, {op.outputs}) = (n, {op.outputs})", step]
            for count in op.inputs * op.outputs, op.outputs:
                row += f"{count:,}", f"{100 * count / self.n_parameters:.1f} %"
            rows.append(tuple(row))
        return rows

    def _notes(self) -> list[str]:
        scalings = {"inputs": self.input_scaling, "targets": self.target_scaling}
        return [f"Scaling: {name} are {_describe(scaling)}." for name, scaling in scalings.items() if scaling]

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
