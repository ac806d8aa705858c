"""Network headers of earlier format versions, rewritten as the present one. Their tensors need no change."""

from collections.abc import Mapping
from typing import Any

from .entries import Entries


def upgraded(version: int, header: Mapping[str, Any]) -> Mapping[str, Any]:
    if version > 1:
        return header
    old = Entries("the header", header)
    drawn = old.take("random_start")
    # Version 1 does not say whether the user chose the optimizer, so a trained network keeps it.
    new = {"random_start": [drawn, drawn], "drew_weights": drawn, "default_recipe": header.get("steps") == 0}
    return old.take_prefixed("") | new
