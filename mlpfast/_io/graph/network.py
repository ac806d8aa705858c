"""A model from a graph's outputs: which are kept, the output function, the scalings and the names."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ... import _engine
from ..._architecture import Architecture
from ..._checks import choice, mismatch
from ..._composition import take_values
from ..._data import Columns, Scaling, Schema, check_classes
from ..._model import Model
from ...layers import Dropout
from .flow import Flow, Step, importing
from .folding import Affine, Part, folded
from .formulas import without_complement
from .lowering import Lowering, path


def kept(outputs: Mapping[Any, Any], keep: Any) -> list[Flow]:
    """An output may be the error that it met on its way, which only matters if it is kept."""
    names = list(outputs) if keep is None else list(keep) if isinstance(keep, list | tuple) else [keep]
    known = reprlib.repr(list(outputs))
    if keep is not None and not (names and all(name in list(outputs) for name in names)):
        raise ValueError(mismatch("keep", f"one or more of the outputs {known}", keep))
    if not names:
        raise ValueError("cannot import this graph: it computes no output from its input")
    for name in names:
        if not isinstance(value := outputs[name], Flow):
            constant = f"cannot import the output {name!r}: it is not computed from the input"
            hint = f"; keep= chooses among the outputs {known}" * (len(names) > 1)
            raise ValueError(f"{value if isinstance(value, ValueError) else constant}{hint}")
    return [outputs[name] for name in names]


def _result(outputs: Sequence[Flow]) -> Step:
    """Logits, probabilities and labels of one classifier are one result. Other outputs are joined."""
    steps = [without_complement(flow.step.narrow) for flow in outputs]
    last = max(steps, key=lambda step: step.depth)
    labels = [step for flow, step in zip(outputs, steps, strict=True) if flow.is_label]
    # The largest of the logits is the label under a softmax, but not under a sigmoid.
    has_logits = last.applies("softmax") or (last.applies("sigmoid") and last.fork not in labels)
    if all(step is last or (has_logits and step is last.fork) for step in steps):
        if labels and not (last.applies("softmax") or last.applies("sigmoid")):
            return Step("activate", last.node, last.width, [last], "softmax")  # which picks the same label
        return last
    with importing("these outputs together"):
        if labels:
            raise ValueError("one is a label, and another is not its probability; choose with keep=")
        rows = [replace(flow.reshaped([flow.rows, -1]), node="the outputs") for flow in outputs]
        return Flow.join(rows, 1).step


def _take_ending(steps: list[Step], output: str | None) -> str:
    """The output function. If the source applies it itself, that step is taken off the list."""
    last = steps[-1] if steps else None
    ending = next((name for name in _engine.OUTPUT_FUNCTIONS if last and last.applies(name)), "identity")
    output = ending if output is None else choice("output", output, _engine.OUTPUT_FUNCTIONS)
    # A sigmoid can also be a layer, which lets a regression end in one.
    if ending not in ("identity", output) and (ending, output) != ("sigmoid", "identity"):
        raise ValueError(
            f'the model ends in {ending}, which output="{output}" would drop; leave `output` out, and '
            "call `logits` for the values before it"
        )
    if output == ending != "identity":
        steps.pop()
    return output


def _take_input_scaling(parts: list[Part]) -> Scaling | None:
    leading = []
    while isinstance(parts[0], Affine | Dropout):
        leading.append(parts.pop(0))
    if not (affines := [part for part in leading if isinstance(part, Affine)]):
        return None
    first = reduce(Affine.then, affines)
    live = first.scale != 0
    parts.insert(0, Affine(np.zeros(len(live)), np.ones(len(live)), np.where(live, 0, first.shift)))
    return Scaling(first.offset - np.where(live, first.shift / first.scale, 0), first.scale)


def _take_target_scaling(steps: list[Step], parts: list[Part]) -> Scaling | None:
    """A last scaling that the source does in float64 must not be rounded into the weights."""
    count = next(n for n, step in enumerate(reversed(steps)) if step.kind != "affine")
    if not count or steps[-1 - count].kind != "widen":
        return None
    last = reduce(Affine.then, [part for part in parts[-count:] if isinstance(part, Affine)])
    if not last.scale.all():
        return None
    del parts[-count:]
    return Scaling(last.intercept, 1 / last.scale)


@dataclass
class Network:
    outputs: Sequence[Flow]
    classes: Any = None
    columns: Columns | None = None

    def build(
        self,
        output: str | None,
        *,
        classes: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
    ) -> Model:
        steps, lowering = path(_result(self.outputs)), Lowering()
        while steps and steps[-1].kind == "dropout":
            steps.pop()
        with importing("this model"):
            output = _take_ending(steps, output)
        parts = lowering.parts(steps)
        with importing("this model"):
            if lowering.dtype is None:
                raise ValueError("it has no linear layer")
            source = steps[0].fork
            target_scaling = _take_target_scaling(steps, parts) if output == "identity" else None
            input_scaling = _take_input_scaling(parts)
            for scaling in filter(None, (input_scaling, target_scaling)):
                if not np.isfinite([scaling.offset, scaling.scale]).all():
                    raise ValueError("its scaling has NaN or infinity")
            layers = folded(parts)
            shape = Architecture.of_layers(
                source.width, layers, output, lowering.dtype if dtype is None else dtype
            )
            if self.columns is not None and len(self.columns) != shape.inputs:
                raise ValueError(f"it names {len(self.columns)} columns but takes {shape.inputs}")
            classes = self.classes if classes is None else classes
            labels = None if classes is None else check_classes(classes, shape.n_classes)
            model = Model(shape, seed, threads, backend)
            take_values(model, layers)
        example = source.values if len(source.values) > 1 else None
        model.set_schema(Schema(labels, self.columns, example, input_scaling, target_scaling))
        return model
