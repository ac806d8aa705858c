"""OpenVINO at the task's precision, tuned for latency, with fixed shapes and no copy of the data."""

import sys

from benchmarks.peers import BFLOAT16, Predict, Task
from benchmarks.peers.onnx_graph import onnx_model


def predictor(task: Task, threads: int) -> Predict:
    # Importing OpenVINO sends a usage event, unless it finds its telemetry package missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32" if task.precision == "float32" or not BFLOAT16 else "bf16",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = core.compile_model(core.read_model(onnx_model(task)), "CPU", settings).create_infer_request()
    return lambda X: request.infer(X, share_inputs=True, share_outputs=True)[0]
