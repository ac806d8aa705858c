"""A network's layers, the shapes of their products, and where the parameters are."""

from dataclasses import dataclass
from itertools import pairwise

from ._architecture import Architecture, count_parameters
from ._scaling import Scaling
from ._settings import LeakyReLU

_HEADER = ("layer", "A Wᵀ = Z", "then", "weights", "share", "biases", "share")
_TEXT_COLUMNS = 3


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
        shape = self.architecture
        steps = [
            (f"leaky_relu({f.slope:g})" if isinstance(f, LeakyReLU) else f)
            + (f", dropout {p:g}" if p else "")
            for f, p in zip(shape.activations, shape.dropouts, strict=True)
        ]
        rows = []
        for layer, ((inputs, outputs), step) in enumerate(
            zip(pairwise(shape.sizes), [*steps, shape.output], strict=True)
        ):
            product = f"(n, {inputs}) ({inputs}, {outputs}) = (n, {outputs})"
            counts = [
                (f"{count:,}", f"{100 * count / self.n_parameters:.1f} %")
                for count in (inputs * outputs, outputs)
            ]
            rows.append((str(layer), product, step, *counts[0], *counts[1]))
        return list(rows)

    def _notes(self) -> list[str]:
        scalings = {"inputs": self.input_scaling, "targets": self.target_scaling}
        return [f"Scaling: {name} are {_describe(scaling)}." for name, scaling in scalings.items() if scaling]

    def __repr__(self) -> str:
        rows = [_HEADER, *self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(widths[i]) if i < _TEXT_COLUMNS else cell.rjust(widths[i])
                for i, cell in enumerate(row)
            )
            for row in rows
        ]
        return "\n".join([self._title(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        rows = [("th", _HEADER), *(("td", row) for row in self._rows())]
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in row) + "</tr>" for tag, row in rows
        )
        notes = "".join(f"<p>{note}</p>" for note in self._notes())
        return f"<table><caption>{self._title()}</caption>{body}</table>{notes}"
