"""Running a tabular model's exports on a pandas frame."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]


class Cell(ctypes.Structure):
    _fields_ = [("number", ctypes.c_double), ("text", ctypes.c_char_p)]


def plain_columns(model, frame):
    """Numbers, seconds since 1970 and strings."""
    for name, kind in model.column_kinds_.items():
        cells = frame[name]
        if kind == "date":
            cells = (pd.to_datetime(cells) - pd.Timestamp(0)) / pd.Timedelta(1, "s")
        if kind == "category":
            yield str(name), np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)
        else:
            yield str(name), cells.to_numpy(np.float64)


def through_onnx(path, model, frame):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx").checker.check_model(str(path), full_check=True)
    inputs = {name: cells[:, None] for name, cells in plain_columns(model, frame)}
    return runtime.InferenceSession(str(path)).run(None, inputs)[0]


def through_c(path, model, frame, compiler=("gcc", "-std=c99")):
    if shutil.which(compiler[0]) is None:
        pytest.skip(f"{compiler[0]} is not installed")
    built = Path(path).resolve().with_suffix(f".{compiler[0]}.so")
    subprocess.run([*compiler, *STRICT, "-shared", "-fPIC", path, "-o", built, "-lm"], check=True)
    library, classes = ctypes.CDLL(str(built)), getattr(model, "classes_", None)
    out = np.empty((len(frame), 1 if classes is None else len(classes)))
    for y, row in zip(out, zip(*dict(plain_columns(model, frame)).values(), strict=True), strict=True):
        x = (Cell * len(row))(
            *(Cell(text=c.encode() or None) if isinstance(c, str) else Cell(c) for c in row)
        )
        library.mlp_predict(x, y.ctypes)
        assert classes is None or library.mlp_classify(x) == y.argmax()
    return out[:, 0] if classes is None else out
