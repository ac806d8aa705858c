"""Each allocation of a call fails in turn: the call raises MemoryError and the network is as it was."""

import ctypes
import itertools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from networks import blobs, parameters, same_bits

import mlpfast
from mlpfast._data import Inputs

X, y = blobs(300, 40)
X = X * 50 + 100  # so that a first fit scales it


def fit(net):
    net.fit(X, y, epochs=1, batch_size=128)


CALLS = {
    "predict": lambda net: net.predict_proba(X),
    "jacobian": lambda net: net.jacobian(X),
    "gradients": lambda net: net.gradients(X, y),
    "tape": lambda net: net.forward(X).backward(X[:, :3], inputs=True),
    "fit": fit,
    "new_optimizer": lambda net: net.fit(X, y, epochs=1, optimizer=mlpfast.SGD(1e-4, 0.9, clip_norm=1)),
    "validation": lambda net: net.fit(X, y, epochs=1, validation=0.2, patience=1),
}


def network(fitted):
    net = mlpfast.MLP([40, 300, 3], seed=0, threads=2)
    if fitted:
        fit(net)
    return net


def state(net):
    """A further fit brings out the moments, the scaling and the counters."""
    before = parameters(net)
    fit(net)
    return before + parameters(net) + [np.array(net.history["loss"])]


def spared(function, countdown):
    def call(*arguments):
        left, countdown.value = countdown.value, 0
        result = function(*arguments)
        countdown.value = left
        return result

    return call


def refuse_each_allocation():
    countdown = ctypes.c_long.in_dll(ctypes.CDLL(None), "requests_until_refusal")
    errors = 0
    np.setbufsize(16)  # NumPy crashes if it is refused a ufunc's buffer, so keep those too small to refuse
    Inputs.block = spared(Inputs.block, countdown)  # likewise for indexing's buffers, whose size is fixed
    for (name, call), fitted in itertools.product(CALLS.items(), (False, True)):
        for request in itertools.count(1):
            net = network(fitted)
            countdown.value = request
            try:
                call(net)
            except MemoryError:
                errors += 1
                assert same_bits(state(net), state(network(fitted))), (name, fitted, request)
            if countdown.value:
                countdown.value = 0
                break
    print(errors, ctypes.c_long.in_dll(ctypes.CDLL(None), "engine_refusals").value)


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or not shutil.which("cc"), reason="wraps glibc's malloc"
)
def test_each_allocation_may_fail(tmp_path):
    library, source = (
        tmp_path / "failing_malloc.so",
        Path(__file__).parents[1] / "support" / "failing_malloc.c",
    )
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    environment = os.environ | {"LD_PRELOAD": str(library), "OPENBLAS_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    environment["PYTHONPATH"] = os.pathsep.join([str(source.parent), str(source.parents[2])])
    errors, in_engine = map(int, subprocess.check_output([sys.executable, __file__], env=environment).split())
    print(f"{errors} refusals, {in_engine} of them in the engine")
    assert errors > in_engine > 0


if __name__ == "__main__":
    refuse_each_allocation()
