"""Whatever a file holds, loading gives the saved network or an error that names the cause."""

import copy
import gzip
import json
import pickle
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from mlpfast import MLP
from mlpfast._io import model_file, to_state

VALID = Path(__file__).parents[1] / "data" / "version_1.safetensors"
WHOLE = VALID.read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        MLP.load(path)
    assert str(path) in str(caught.value)


def rewrite(path, entries=(), tensors=()):
    """With a checksum that matches, so that the other checks are reached."""
    header, arrays = to_state(MLP.load(VALID)._model)
    arrays = {name: values for name, values in (arrays | dict(tensors)).items() if values is not None}
    model_file.write_model_file(path, "mlp", header | dict(entries), arrays)


def with_index(change):
    """The valid file with its safetensors index changed."""
    end = 8 + int.from_bytes(WHOLE[:8], "little")
    index = json.loads(WHOLE[8:end])
    change(index)
    text = json.dumps(index).encode()
    return len(text).to_bytes(8, "little") + text + WHOLE[end:]


def test_every_truncation_and_trailing_bytes(path):
    for data in [*(WHOLE[:length] for length in range(len(WHOLE))), WHOLE + b"\n"]:
        path.write_bytes(data)
        assert_refused(path, "truncated")


def test_a_bit_flip_in_every_byte(path):
    draw = random.Random(0)
    for place in range(len(WHOLE)):
        data = bytearray(WHOLE)
        data[place] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
        assert_refused(path, "damaged|not an mlpfast model|format version")


def test_foreign_files_are_named(path):
    for data, cause in [
        (pickle.dumps({"weights": [1.0]}), "pickle"),
        (gzip.compress(WHOLE), "gzip"),
        (b"\x08\x08\x12\x07pytorch", "from_onnx"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"a,b,c\n1,2,3\n", "not an mlpfast model"),
        (safetensors.numpy.save({"weight": np.eye(2)}), "safetensors without"),
    ]:
        path.write_bytes(data)
        assert_refused(path, cause)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "")
    assert_refused(path, "zip")
    model_file.write_model_file(path, "tabular_classifier", {}, {})
    assert_refused(path, "TabularClassifier.load")


def test_newer_files_and_pickles_ask_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        model_file.write_model_file(path, "mlp", {}, {})
    assert_refused(path, "format version.*upgrade")
    state = MLP([2, 2]).__getstate__()
    with pytest.raises(ValueError, match="upgrade"):
        MLP([2, 2]).__setstate__({"_model": (99, *state["_model"][1:])})


@pytest.mark.parametrize(
    ("entries", "tensors", "cause"),
    [
        ({"sizes": [2, 5, 3, 3]}, {}, "sizes must be those of the layers"),
        ({"sizes": [3, 4, 3, 3]}, {}, r"layers.0.weight is float32 of shape \(4, 2\)"),
        ({"layers": [{"name": "residual"}]}, {}, "layers"),
        ({"layers": [{"name": "conv"}]}, {}, "got 'conv'"),
        ({"dtype": "float64"}, {}, "must be float64"),
        ({"columns": ["a"]}, {}, "columns"),
        ({"example_shape": [3, 3]}, {}, "example_shape"),
        ({"best_epoch": 99}, {}, "best_epoch"),
        ({"seed": None}, {}, "seed"),
        ({"steps": 2**63}, {}, "steps"),
        ({"surprise": 1}, {}, "surprise"),
        ({}, {"layers.2.bias": None}, "layers.2.bias.*missing"),
        ({}, {"layers.2.bias": np.float32([0, np.inf, 0])}, "layers.2.bias has inf"),
        ({}, {"input_scaling.scale": np.ones(1)}, "input_scaling.scale"),
        ({}, {"classes": np.uint32([[97], [97], [98]])}, "different labels"),
        ({}, {"classes": np.uint32([[97], [2**31], [98]])}, "character codes"),
    ],
)
def test_headers_that_disagree_with_their_tensors(path, entries, tensors, cause):
    rewrite(path, entries, tensors)
    assert_refused(path, cause)


ODD_VALUES = [None, True, -1, 0, 3, 2**24, 10**400, 0.5, 1e308, "", "decimal", "numbers", "sgd", [], [[]], {}]
ODD_TENSORS = [None, np.zeros(0), np.array(1.0), np.ones(3, bool), np.ones((3, 0), np.uint32), np.eye(3)]


def mutations(value):
    """The value with one odd part, however deep."""
    if not (isinstance(value, list | dict) and value):
        return st.sampled_from(ODD_VALUES)

    def with_part(key, part):
        changed = copy.copy(value)
        changed[key] = part
        return changed

    keys = list(value) if isinstance(value, dict) else range(len(value))
    return st.one_of(mutations(None), *(st.builds(with_part, st.just(k), mutations(value[k])) for k in keys))


def test_mutated_contents_are_refused_or_work(path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    (header, arrays), errors = to_state(MLP.load(VALID)._model), []
    entries = st.one_of(*(st.fixed_dictionaries({key: mutations(value)}) for key, value in header.items()))
    tensors = st.dictionaries(
        st.sampled_from(sorted(arrays)), st.sampled_from(ODD_TENSORS), min_size=1, max_size=1
    )

    @given(st.tuples(entries, st.just({})) | st.tuples(st.just({}), tensors))
    @settings(max_examples=1000)
    def check(change):
        rewrite(path, *change)
        try:
            net = MLP.load(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert copy.copy(net).weights[0].shape == (4, 2)

    check()
    assert len(errors) > 500
    assert all(error.startswith(f"{path} is damaged: ") for error in errors)


def test_an_unknown_entry_in_the_description_is_refused(path):
    path.write_bytes(
        with_index(
            lambda index: index["__metadata__"].update(
                mlpfast='{"extra":1,' + index["__metadata__"]["mlpfast"][1:]
            )
        )
    )
    assert_refused(path, "'extra'.* is unknown")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_huge_claims_are_refused_under_a_memory_cap(tmp_path):
    rewrite(tmp_path / "wide", {"sizes": [40_000, 40_000, 3, 3]})
    rewrite(tmp_path / "endless", {"sizes": [2, 2**60, 3, 3]})
    rewrite(tmp_path / "moments", {"moments": 2**40})
    for name, data in {
        "header": (2**62).to_bytes(8, "little") + WHOLE[8:],
        "shape": with_index(lambda index: index["classes"].update(shape=[2**20, 2**20])),
        "offsets": with_index(lambda index: index["classes"].update(data_offsets=[0, 2**40])),
        "nested": with_index(lambda index: index["__metadata__"].update(mlpfast="[" * 100_000)),
    }.items():
        (tmp_path / name).write_bytes(data)
    with open(tmp_path / "zeros", "wb") as file:
        file.truncate(2**33)
    code = """
import pathlib, resource, sys, mlpfast._io
cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**26
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        mlpfast.MLP.load(path)
    except ValueError as error:
        print(error)
"""
    command = [sys.executable, "-c", code, tmp_path]
    errors = subprocess.check_output(command, cwd=VALID.parents[1], text=True, timeout=60).splitlines()
    assert len(errors) == 8
    assert all("damaged" in error for error in errors)
