"""ONNX Runtime with all graph optimizations, its default, and fixed shapes."""

from benchmarks.peers import Predict, Task
from benchmarks.peers.onnx_graph import onnx_model


def predictor(task: Task, threads: int, dynamic: bool = False) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        onnx_model(task, dynamic), options, providers=["CPUExecutionProvider"]
    )
    outputs = [session.get_outputs()[0].name]
    return lambda X: session.run(outputs, {"X": X})[0]
