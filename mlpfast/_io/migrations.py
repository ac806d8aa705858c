"""Network headers of earlier format versions, rewritten as the present one. Their tensors need no change."""

from collections.abc import Mapping
from typing import Any

from .._architecture import check_sizes
from .entries import Entries


def _layers(sizes: list[Any], old: Entries) -> list[Any]:
    """Version 1 has chains alone, with an activation and a dropout rate for each hidden layer."""
    activations, rates, units = (
        old.take_list("activations"),
        old.take_list("dropouts"),
        check_sizes(sizes)[1:],
    )
    if not len(activations) == len(rates) == len(units) - 1:
        raise ValueError(
            f"activations and dropouts must each have one entry for each of {len(units) - 1} hidden layers"
        )
    layers = [{"name": "dense", "units": units[0]}]
    for activation, rate, width in zip(activations, rates, units[1:], strict=True):
        dropout = [{"name": "dropout", "rate": rate}] * (rate != 0)
        layers += [activation, *dropout, {"name": "dense", "units": width}]
    return layers


def upgraded(version: int, header: Mapping[str, Any]) -> Mapping[str, Any]:
    if version > 1:
        return header
    old = Entries("the header", header)
    drawn = old.take("random_start")
    # Version 1 does not say whether the user chose the optimizer, so a trained network keeps it.
    new = {"random_start": [drawn, drawn], "drew_weights": drawn, "default_recipe": header.get("steps") == 0}
    optimizer = Entries("the optimizer", old.take("optimizer")).take_prefixed("")
    optimizer |= {"clip_norm": None} | ({"lazy": False} if optimizer.get("name") == "adam" else {})
    new |= {"optimizer": optimizer, "sizes": (sizes := old.take_list("sizes")), "layers": _layers(sizes, old)}
    return old.take_prefixed("") | new
