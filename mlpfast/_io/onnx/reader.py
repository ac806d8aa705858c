"""An ONNX graph that is one chain of dense layers. The graph is read, never run."""

import json
import math
import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..._architecture import MOST_UNITS
from ..._checks import Array
from ..._extras import needs_extra
from ..chain import Chain, importing
from ..model_file import path_text
from .flow import Flow, Step

with needs_extra("onnx"):
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    from .operators import ON_CONSTANTS, ON_FLOWS, ON_LABELS

OLDEST_OPSET = 7  # broadcasting had other rules before
MOST_NODES = 20_000
# Stands for a dynamic batch. It is a prime above any width, so no other size can be mistaken for it.
_ANY_ROWS = 2**31 - 1
_MALFORMED = (LookupError, TypeError, AttributeError, ArithmeticError)


def _load(source: Any) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    name = path_text(source)
    try:
        model = onnx.load(name, format="protobuf")
    except DecodeError:
        raise ValueError(f"{name} is not an ONNX file, or it is truncated or damaged") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ValueError(f"{name} keeps its weights in a side file that cannot be read: {error}") from None
    if not model.HasField("graph"):
        raise ValueError(f"{name} is not an ONNX model: it holds no graph")
    return model


def _tensor(tensor: onnx.TensorProto) -> Array:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ValueError("its values are in a side file; pass the model's path")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except _MALFORMED as error:
        raise ValueError(f"it is malformed ({error!r})") from None


def _input(graph: onnx.GraphProto, constants: dict[str, Any]) -> tuple[str, Flow]:
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1:
        raise ValueError(f"it must have one input, got {reprlib.repr([value.name for value in inputs])}")
    sizes = [axis.dim_value for axis in inputs[0].type.tensor_type.shape.dim]
    example = sizes[1:] or sizes
    if not (example and min(example) > 0 and math.prod(example) <= MOST_UNITS):
        raise ValueError(f"each example of its input must have a fixed shape of 1 to {MOST_UNITS:,} values")
    start = Step(None, "the input", "input", tuple(example))
    if len(sizes) == 1:
        return inputs[0].name, Flow(start, 1, tuple(sizes))
    rows = sizes[0] if sizes[0] > 0 else _ANY_ROWS
    return inputs[0].name, Flow(start, rows, (rows, *example))


def _evaluate(node: onnx.NodeProto, name: str, values: dict[str, Any], from_shapes: set[str]) -> Any:
    operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    inputs: list[Any] = [values[key] if key else None for key in node.input]
    attributes = {
        field.name: _tensor(field.t) if field.HasField("t") else onnx.helper.get_attribute_value(field)
        for field in node.attribute
    }
    flows = [value for value in inputs if isinstance(value, Flow)]
    if operator == "Shape" and not any(flow.is_label for flow in flows):
        from_shapes.add(node.output[0])
        return np.array(inputs[0].shape[attributes.get("start") : attributes.get("end")], np.int64)
    if from_shapes.intersection(node.input):
        if not flows:
            from_shapes.add(node.output[0])
        elif operator != "Reshape":
            raise ValueError("it computes with the size of the batch")
    table = ON_LABELS if any(flow.is_label for flow in flows) else ON_FLOWS if flows else ON_CONSTANTS
    if operator not in table or (operator == "BatchNormalization" and any(node.output[1:])):
        raise ValueError("mlpfast has no exact counterpart of this operator here")
    result = table[operator](
        attributes, *(replace(x, node=name) if isinstance(x, Flow) else x for x in inputs)
    )
    return result if flows else np.asarray(result)


def _outputs(graph: onnx.GraphProto) -> list[Flow]:
    values: dict[str, Any] = {}
    for tensor in graph.initializer:
        with importing(f"the constant {reprlib.repr(tensor.name)}"):
            values[tensor.name] = _tensor(tensor)
    with importing("this graph"):
        key, start = _input(graph, values)
    values[key] = start
    from_shapes: set[str] = set()
    for number, node in enumerate(graph.node):
        name = f"node {node.name[:200] or number!r} ({node.op_type[:80]})"
        with importing(name):
            try:
                values[node.output[0]] = _evaluate(node, name, values, from_shapes)
            except _MALFORMED as error:
                raise ValueError(f"its inputs or attributes are malformed ({error!r})") from None
    outputs: list[Any] = [values.get(value.name) for value in graph.output]
    if not outputs or not all(isinstance(value, Flow) for value in outputs):
        raise ValueError("cannot import this graph: every output must be computed from its input")
    return outputs


def _only_chain(outputs: list[Flow]) -> list[Step]:
    """The steps from the input on. Several outputs can only be logits, probabilities and labels."""
    steps = max((flow.step.history() for flow in outputs), key=len)
    ends = 1 + (steps[0].kind == "both_classes")
    ends += any(map(steps[ends - 1].applies, ("softmax", "sigmoid")))
    for flow in outputs:
        # The largest of the logits is the label under a softmax, but not under a sigmoid.
        is_other_label = flow.is_label and flow.step is steps[0].before and steps[0].applies("sigmoid")
        if flow.step not in steps[:ends] or is_other_label:
            raise ValueError(f"cannot import {flow.step.node}: it is a second output, and a network has one")
    if any(step.kind == "both_classes" for step in steps[1:]):
        raise ValueError(f"cannot import {steps[0].node}: it comes after the probabilities of both classes")
    return steps[::-1]


def _replay(chain: Chain, step: Step) -> None:
    match step.kind, step.values:
        case "input", example if len(example) > 1:
            chain.example_shape = example
        case "linear", (weights,):
            chain.linear(weights)
        case "affine", (width, *parts):
            chain.affine(width, *map(np.ravel, parts))
        case "activate", (activation,):
            chain.activate(activation)
        case "widen", _:
            chain.widen()
        case "erf", _:
            raise ValueError("it is not part of a GELU")


def _names(model: onnx.ModelProto, key: str, kinds: set[type]) -> list[Any] | None:
    """What `to_onnx` noted under this key."""
    for entry in model.metadata_props:
        if entry.key == key:
            with importing(f"the metadata {key!r}"):
                try:
                    names = json.loads(entry.value)
                except RecursionError:
                    names = None
                if not (isinstance(names, list) and set(map(type, names)) <= kinds):
                    raise ValueError("it is not a list of names")
            return names
    return None


def read(source: Any) -> Chain:
    model = _load(source)
    if len(model.graph.node) > MOST_NODES:
        raise ValueError(
            f"cannot import a graph of {len(model.graph.node):,} nodes; the limit is {MOST_NODES:,}"
        )
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < OLDEST_OPSET:
            raise ValueError(f"cannot import opset {opset.version}; export with {OLDEST_OPSET} or later")
    outputs = _outputs(model.graph)
    steps, chain = _only_chain(outputs), Chain()
    if not any(step.kind == "linear" for step in steps):
        raise ValueError("cannot import this graph: it has no linear layer")
    for step in steps:
        with importing(step.node):
            _replay(chain, step)
    if chain.ending == "identity" and any(flow.is_label for flow in outputs):
        chain.activate("softmax")  # which picks the same label
    named = [flow.classes for flow in outputs if flow.classes is not None]
    is_multilabel = steps[-1].applies("sigmoid") and outputs[0].width > 1
    if named and not is_multilabel:
        chain.classes = named[0]
    else:
        chain.classes = _names(model, "mlpfast.classes", {str, int, float, bool})
    columns = _names(model, "mlpfast.columns", {str, int})
    chain.columns = None if columns is None else tuple(columns)
    return chain
