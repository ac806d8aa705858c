"""The task's network as an ONNX model of fixed shapes, for the two runtimes that read one."""

import logging
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.peers import Task

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library starts


def _float_model(task: Task) -> onnx.ModelProto:
    work, nodes, constants, value = task.workload, [], [], "X"
    for i, (W, b) in enumerate(task.layers, start=1):
        constants += [numpy_helper.from_array(W, f"W{i}"), numpy_helper.from_array(b, f"b{i}")]
        nodes.append(helper.make_node("Gemm", [value, f"W{i}", f"b{i}"], [value := f"Z{i}"], transB=1))
        if i < len(task.layers) or work.output == "softmax":
            operation = "Relu" if i < len(task.layers) else "Softmax"
            nodes.append(helper.make_node(operation, [value], [value := f"A{i}"]))
    source = helper.make_tensor_value_info("X", TensorProto.FLOAT, [work.batch, work.sizes[0]])
    result = helper.make_tensor_value_info(value, TensorProto.FLOAT, [work.batch, work.sizes[-1]])
    graph = helper.make_graph(nodes, "mlp", [source], [result], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def onnx_model(task: Task, dynamic: bool = False) -> bytes:
    """For int8, ONNX Runtime's tools quantize it, with scales from the task's own rows or `dynamic` ones.

    Weights take 7 bits, since the peers' 8 saturate on a CPU without VNNI. That changes no time.
    """
    model = _float_model(task)
    if task.precision != "int8":
        return bytes(model.SerializeToString())
    from onnxruntime import quantization

    logging.disable(logging.WARNING)  # its advice to simplify the graph first
    settings = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder:
        path, batches = Path(folder, "int8.onnx"), ({"X": X} for X in task.workload.batches(task.X))
        if dynamic:
            quantization.quantize_dynamic(model, path, **settings)
        else:
            reader, unsigned = (
                SimpleNamespace(get_next=lambda: next(batches, None)),
                quantization.QuantType.QUInt8,
            )
            quantization.quantize_static(
                model,
                path,
                reader,
                op_types_to_quantize=["Gemm", "Relu"],
                activation_type=unsigned,
                **settings,
            )
        return path.read_bytes()
