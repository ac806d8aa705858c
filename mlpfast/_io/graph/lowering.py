"""From a graph of steps to a list of parts, in which branches that meet again are residuals and joins."""

import numpy as np

from ..._ops import MOST_NESTING, MOST_OPS
from ...layers import Concat, Dense, Dropout, LayerNorm, Residual
from .flow import Step, importing
from .folding import ELEMENTWISE, Affine, Part, Pick, dense, folded

_MOST_STEPS = 8 * MOST_OPS  # branches that cross are computed once each, which can multiply them
_REFUSALS = {
    "erf": "it is not part of a GELU",
    "power": "it is not part of a layer norm or a GELU",
    "product": "it multiplies two branches that form no SiLU, Mish, GELU or layer norm",
    **dict.fromkeys(("above", "abs", "log"), "it is not part of a softplus"),
}


def _side_by_side(branches: list[list[Part]], widths: list[int], width: int) -> list[Part]:
    """Each branch's result in order, from the same `width` values."""
    heads = [folded(branch) for branch in branches if not all(isinstance(part, Pick) for part in branch)]
    firsts = [head[0] for head in heads if head and isinstance(head[0], Dense) and head[1:] == heads[0][1:]]
    if len(firsts) == len(branches) and all(isinstance(layer, ELEMENTWISE) for layer in heads[0][1:]):
        stacked = dense(np.vstack([d.weight for d in firsts]), np.hstack([d.bias for d in firsts]))
        return [stacked, *heads[0][1:]]
    # Each Concat puts its result in front, so columns are counted from the end.
    parts: list[Part] = []
    places, total = [], width
    for branch, size in zip(branches[::-1], widths[::-1], strict=True):
        match branch:
            case []:
                places.append(np.arange(-width, 0))
            case [Pick(columns)] if columns.ndim == 1:
                places.append(columns - width)
            case _:
                parts.append(Concat(*folded([Pick(np.arange(total - width, total), total), *branch])))
                total += size
                places.append(np.arange(size) - total)
    return [*parts, Pick(np.hstack(places[::-1]) + total, total)]


def _merged(step: Step, branches: list[list[Part]]) -> list[Part]:
    widths = [source.width for source in step.sources]
    if step.kind == "join":
        return _side_by_side(branches, widths, step.fork.width)
    if not all(branches) and widths[0] == widths[1]:
        return [Residual(*folded(branches[0] or branches[1]))]
    columns = np.arange(step.width)
    summands = np.stack([columns % widths[0], widths[0] + columns % widths[1]])
    return [*_side_by_side(branches, widths, step.fork.width), Pick(summands, sum(widths))]


class Lowering:
    def __init__(self) -> None:
        self.dtype: np.dtype[np.generic] | None = None  # the widest of the matrices
        self._steps = 0

    def parts(self, steps: list[Step], depth: int = 0) -> list[Part]:
        parts = []
        for step in steps:
            self._steps += 1
            if depth > MOST_NESTING or self._steps > _MOST_STEPS:
                raise ValueError(f"cannot import {step.node}: the graph's branches are too many or too deep")
            merges = step.kind in ("add", "join")
            branches = [self.parts(path(end, step.fork), depth + 1) for end in step.sources if merges]
            with importing(step.node):
                parts += _merged(step, branches) if merges else self._single(step)
        return parts

    def _single(self, step: Step) -> list[Part]:
        match step.kind, step.values:
            case "linear", (weights,):
                self.dtype = np.promote_types(self.dtype or weights.dtype, weights.dtype)
                return [dense(weights.astype(np.float64))]
            case "mean", _:
                return [dense(np.full((1, step.fork.width), 1 / step.fork.width))]
            case "affine", values:
                return [Affine(*(np.broadcast_to(np.ravel(each), step.width) for each in values))]
            case "activate", ("softmax" | "exp" as name,):
                raise ValueError(f"{name} can only end a network, and only as its one output")
            case "activate", (activation,):
                return [activation]
            case "norm", (epsilon,):
                return [LayerNorm(epsilon, gain=np.ones(step.width), bias=np.zeros(step.width))]
            case "dropout", (rate,):
                return [Dropout(rate)] if rate else []
            case "pick", (columns,):
                return [Pick(columns, step.fork.width)]
            case "widen", _:
                return []
        raise ValueError(_REFUSALS[step.kind])


def path(end: Step, start: Step | None = None) -> list[Step]:
    """The steps after `start`, or after the input, that every path to `end` goes through."""
    steps = []
    while end is not start and end.sources:
        steps.append(end)
        end = end.fork
    return steps[::-1]
