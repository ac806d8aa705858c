import importlib
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("call", "extra"),
    [("from_torch", "torch"), ("from_sklearn", "sklearn"), ("from_onnx", "onnx"), ("to_onnx", "onnx")],
)
def test_files_and_c_need_none_and_the_rest_name_their_extra(tmp_path, call, extra):
    code = f"""
import sys
sys.modules.update(torch=None, sklearn=None, onnx=None)
from mlpfast import MLP
MLP([2, 2]).save(sys.argv[1])
MLP.load(sys.argv[1]).to_c(sys.argv[1])
MLP([2, 2]).{call}(sys.argv[1])
"""
    command = [sys.executable, "-c", code, tmp_path / "net"]
    error = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stderr
    assert f'pip install ".[{extra}]"' in error.splitlines()[-1]
    assert "mlp_predict" in (tmp_path / "net").read_text()


@pytest.mark.parametrize("package", ["sklearn", "tabular"])
@pytest.mark.parametrize(
    ("version", "refused"), [("1.9.1", True), ("1.10.0rc1", False), ("1.11.dev0", False)]
)
def test_an_old_scikit_learn_is_refused_at_import(package, version, refused, monkeypatch):
    module = importlib.import_module(f"mlpfast.{package}")
    monkeypatch.setattr("sklearn.__version__", version)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path[:])
    if refused:
        with pytest.raises(ImportError, match=r"1\.10 or later, got 1\.9\.1"):
            importlib.reload(module)
    else:
        assert importlib.reload(module) is module


def test_a_first_fit_and_prediction_import_nothing():
    code = """
import sys, mlpfast
nets = mlpfast.MLP([2, 3]), mlpfast.MLP([2, 1], output="identity")
before = set(sys.modules)
for net in nets:
    net.fit([[1, 2], [3, 40], [5, 6]], [0, 1, 2], epochs=1)
    net.predict([[1, 2]])
print(sorted(set(sys.modules) - before))
"""
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert run.stdout.strip() == "[]", run.stderr
