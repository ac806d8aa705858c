"""An ONNX graph, translated node by node. The graph is read, never run."""

import json
import math
import reprlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..._architecture import MOST_UNITS
from ..._checks import Array
from ..._extras import needs_extra
from ..graph import Flow, Network, importing, kept
from ..model_file import path_text

with needs_extra("onnx"):
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    from .operators import ANY_ROWS, ON_CONSTANTS, ON_FLOWS, ON_LABELS

OLDEST_OPSET = 7  # broadcasting had other rules before
MOST_NODES = 20_000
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


def _input(port: onnx.ValueInfoProto) -> Flow | ValueError:
    sizes = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
    example = sizes[1:] or sizes
    if not (example and min(example) > 0 and math.prod(example) <= MOST_UNITS):
        return ValueError(
            f"cannot import the input {reprlib.repr(port.name)}: each example must have a fixed shape "
            f"of 1 to {MOST_UNITS:,} values"
        )
    if len(sizes) == 1:
        return Flow.input(example).reshaped(example)
    return Flow.input(example, sizes[0] if sizes[0] > 0 else ANY_ROWS)


def _picks_widths(shape: Array, axes: Array) -> bool:
    """Whether these sizes of a shape are the same for any batch, like the one that `chunk` divides."""
    return bool((axes % len(shape)).all() and (abs(shape[axes]) <= MOST_UNITS).all())


def _evaluate(node: onnx.NodeProto, name: str, values: dict[str, Any], from_shapes: set[str]) -> list[Any]:
    operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    inputs: list[Any] = [values[key] if key else None for key in node.input]
    if refused := [value for value in inputs if isinstance(value, ValueError)]:
        return refused[:1] * len(node.output)
    attributes = {
        field.name: _tensor(field.t) if field.HasField("t") else onnx.helper.get_attribute_value(field)
        for field in node.attribute
    }
    flows = [value for value in inputs if isinstance(value, Flow)]
    if operator == "Split":
        attributes["num_outputs"] = len(node.output)
    if operator == "Shape" and not any(flow.is_label for flow in flows):
        from_shapes.add(node.output[0])
        return [np.array(inputs[0].shape[attributes.get("start") : attributes.get("end")], np.int64)]
    if from_shapes.intersection(node.input) and operator != "ConstantOfShape":
        if flows and operator not in ("Reshape", "Expand"):
            raise ValueError("it computes with the size of the batch")
        if not (flows or (operator == "Gather" and _picks_widths(*inputs))):
            from_shapes.add(node.output[0])
    table = ON_LABELS if any(flow.is_label for flow in flows) else ON_FLOWS if flows else ON_CONSTANTS
    if operator not in table or (operator == "BatchNormalization" and any(node.output[1:])):
        raise ValueError("mlpfast has no exact counterpart of this operator here")
    result = table[operator](
        attributes, *(replace(x, node=name) if isinstance(x, Flow) else x for x in inputs)
    )
    return result if isinstance(result, list) else [result if flows else np.asarray(result)]


def _outputs(graph: onnx.GraphProto) -> dict[str, Any]:
    """Each output that is more than a copy of an input: its value, or the refusal that it met."""
    values: dict[str, Any] = {}
    for tensor in graph.initializer:
        with importing(f"the constant {reprlib.repr(tensor.name)}"):
            values[tensor.name] = _tensor(tensor)
    inputs = {port.name: _input(port) for port in graph.input if port.name not in values}
    values |= inputs
    from_shapes: set[str] = set()
    for number, node in enumerate(graph.node):
        name = f"node {node.name[:200] or number!r} ({node.op_type[:80]})"
        try:
            with importing(name):
                try:
                    results = _evaluate(node, name, values, from_shapes)
                except _MALFORMED as error:
                    raise ValueError(f"its inputs or attributes are malformed ({error!r})") from None
        except ValueError as refusal:
            results = [refusal] * len(node.output)
        values.update(zip(node.output, results, strict=False))
    copies = set(inputs)
    for node in graph.node:
        if node.op_type == "Identity" and copies.issuperset(node.input):
            copies.update(node.output)
    return {port.name: values.get(port.name) for port in graph.output if port.name not in copies}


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


def read(source: Any, keep: Any) -> Network:
    model = _load(source)
    if len(model.graph.node) > MOST_NODES:
        raise ValueError(
            f"cannot import a graph of {len(model.graph.node):,} nodes; the limit is {MOST_NODES:,}"
        )
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version < OLDEST_OPSET:
            raise ValueError(f"cannot import opset {opset.version}; export with {OLDEST_OPSET} or later")
    outputs = kept(_outputs(model.graph), keep)
    is_multilabel = any(flow.step.applies("sigmoid") and flow.width > 1 for flow in outputs)
    named = [flow.classes for flow in outputs if flow.classes is not None and not is_multilabel]
    classes = named[0] if named else _names(model, "mlpfast.classes", {str, int, float, bool})
    columns = _names(model, "mlpfast.columns", {str, int})
    return Network(outputs, classes, None if columns is None else tuple(columns))
