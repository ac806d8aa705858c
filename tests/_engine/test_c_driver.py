"""The C layer with no Python around it, against the oracle.

tools/check_cpus.sh sets DRIVER_CC and DRIVER_EMULATOR to run the same on aarch64.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from networks import TOLERANCES, assert_close, parameters, random_data, random_network
from oracle import ACTIVATIONS, OBJECTIVES, Oracle

import mlpfast
from mlpfast import _engine

ROOT = Path(__file__).parents[2]
COMPILE = [
    os.environ.get("DRIVER_CC", "cc"),
    "-std=gnu11",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-pthread",
]
# The engine's name and parameter for each of the oracle's objectives.
LOSSES = [
    *(("cross_entropy", 0), ("binary_cross_entropy", 0), ("squared", 0), ("absolute", 0)),
    *(("huber", 0.7), ("quantile", 0.8), ("poisson", 0)),
]
# Each optimizer with its mlp_optimizer_kind, betas and epsilon.
OPTIMIZERS = [
    (mlpfast.SGD(0.02, 0.5), [1, 0.5, 0, 0]),
    (mlpfast.Adam(0.01, eps=1e-2, weight_decay=0), [2, 0.9, 0.999, 1e-2]),
]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder, kernels = tmp_path_factory.mktemp("driver"), ROOT / "csrc/kernels/kernels.c"
    emulator = os.environ.get("DRIVER_EMULATOR", "").split()
    command, aliases = [*COMPILE, "-O3" if emulator else "-O0"], []
    for bits in (32, 64):
        macros = ['-DMLP_ISA_HEADER="portable.h"', f"-DMLP_BITS={bits}", f"-DMLP_KERNELS=mlp_portable_{bits}"]
        subprocess.run([*command, *macros, "-c", kernels, "-o", folder / f"{bits}.o"], check=True)
        # The driver uses the portable kernels only, so no others need compiling.
        aliases += [f"-Dmlp_{isa}_{bits}=mlp_portable_{bits}" for isa in ("avx2", "avx512")]
    sources = [
        ROOT / "tests/support/driver.c",
        *set(ROOT.glob("csrc/*/*.c")) - {kernels},
        *folder.glob("*.o"),
    ]
    subprocess.run([*command, *aliases, *sources, "-lm", "-ldl", "-o", folder / "driver"], check=True)
    return [*emulator, folder / "driver"]


def flat(*arrays):
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(len(ACTIVATIONS) * len(OBJECTIVES)))
def test_random_networks(driver, seed, dtype):
    random = np.random.default_rng(seed)
    objective, function = divmod(seed, len(ACTIVATIONS))
    (output, loss), (loss_name, parameter) = OBJECTIVES[objective], LOSSES[objective]
    activation, threads, (optimizer, settings) = (
        ACTIVATIONS[function],
        [1, 2, 5][seed % 3],
        OPTIMIZERS[seed % 2],
    )
    batch, *sizes = (round(largest ** random.uniform(0.3, 1)) for largest in (80, 400, 200, 100, 20))
    net = random_network(sizes, seed, activation=activation, output=output, dtype=dtype)
    X, y = random_data(net, 2 * batch + 1, random.choice([1, 0.05]), seed)
    X /= 4
    targets = np.eye(sizes[-1])[y] if output == "softmax" else y

    functions = [_engine.ACTIVATIONS[name] for name in (activation, activation, "identity")]
    layers = [[*sizes[index : index + 2], code, 0.01, 0] for index, code in enumerate(functions)]
    network = [X.itemsize, threads, _engine.OUTPUT_FUNCTIONS[output], len(layers)], layers, *parameters(net)
    config = [batch, optimizer.lr, parameter, _engine.LOSSES[loss_name], *settings]
    given = flat(*network, len(X), X, targets, config).tobytes()
    written = np.frombuffer(subprocess.check_output(driver, input=given, timeout=120))

    oracle, tolerance, start = Oracle(net, activation), TOLERANCES[dtype], flat(*parameters(net))
    expected = [oracle.outputs(X), oracle.jacobian(X[:1]), oracle.fit(X, y, 1, batch, optimizer, loss=loss)]
    *parts, trained = np.split(written, np.cumsum([np.size(part) for part in expected]))
    assert_close(parts, [np.ravel(part) for part in expected], tolerance)
    assert_close(trained - start, flat(*oracle.parameters) - start, 10 * tolerance)
