"""ONNX Runtime in int8, with scales that each call finds."""

from functools import partial

from benchmarks.peers import with_onnxruntime

predictor = partial(with_onnxruntime.predictor, dynamic=True)
