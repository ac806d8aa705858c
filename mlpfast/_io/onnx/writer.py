"""A network as an ONNX graph with a dynamic batch."""

from typing import Any

import numpy as np

from ..._model import Model
from ..exports import input_type, ops_with_arrays, output_type, plain_classes
from ..model_file import FilePath
from .graph import Graph, require_room


def _compute(graph: Graph, model: Model, given: np.dtype[Any]) -> list[Any]:
    """Add the nodes from "X" on, and return the shape of the last one's result."""
    shape, schema, x = model.architecture, model.schema, "X"
    if scaling := schema.input_scaling:
        x, given = graph.cast(x, given, np.float64), np.dtype(np.float64)
        x = graph.apply("Sub", x, graph.constant("input_scaling.offset", scaling.offset, np.float64))
        x = graph.apply("Mul", x, graph.constant("input_scaling.scale", scaling.scale, np.float64))
    tensors = [graph.cast(x, given, shape.dtype)]
    for op, arrays in ops_with_arrays(model):
        tensors.append(graph.run(op, graph.parameters(arrays) if arrays else [], tensors))
    x = graph.activate(tensors[-1], shape.output)
    if not graph.nodes:  # dropout alone computes nothing, but some node must write the output
        x = graph.apply("Identity", x)
    if scaling := schema.target_scaling:
        x = graph.cast(x, shape.dtype, np.float64)
        x = graph.apply("Div", x, graph.constant("target_scaling.scale", scaling.scale, np.float64))
        x = graph.apply("Add", x, graph.constant("target_scaling.offset", scaling.offset, np.float64))
    if shape.outputs > 1:
        return ["batch", shape.outputs]
    if shape.output == "sigmoid":
        graph.apply("Concat", graph.apply("Sub", graph.number(1), x), x, axis=1)
        return ["batch", 2]
    graph.apply("Squeeze", x, graph.constant("last_axis", [1], np.int64))
    return ["batch"]


def write(model: Model, path: FilePath, input_dtype: Any) -> None:
    shape = model.architecture
    require_room(shape.n_parameters * shape.dtype.itemsize)
    graph = Graph(shape.dtype)
    with model.reading():
        model.require_finite_parameters()
        given = input_type(model, input_dtype)
        result = "output", output_type(model), _compute(graph, model, given)
        names = {
            "mlpfast.classes": plain_classes(model.schema.classes),
            "mlpfast.columns": model.schema.columns,
        }
    graph.save(path, [("X", given, ["batch", shape.inputs])], result, names)
