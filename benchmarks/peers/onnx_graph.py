"""The task's network as an ONNX model of fixed shapes, for the two runtimes that read one."""

from __future__ import annotations

from onnx import TensorProto, helper, numpy_helper

from benchmarks.peers import Task


def onnx_model(task: Task) -> bytes:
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
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
