"""The C layer with no Python around it, against the oracle."""

import c_driver
import numpy as np
import pytest
from c_driver import flat
from networks import TOLERANCES, assert_close, parameters, random_data, random_network
from oracle import ACTIVATIONS, OBJECTIVES, Oracle

import mlpfast
from mlpfast import _engine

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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("floats", c_driver.FLOATS)
@pytest.mark.parametrize("seed", range(len(ACTIVATIONS) * len(OBJECTIVES)))
def test_random_networks(seed, floats, dtype):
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

    config = [batch, optimizer.lr, parameter, _engine.LOSSES[loss_name], *settings]
    written = c_driver.run(
        c_driver.build(floats=floats), net, activation, threads, len(X), X, targets, config
    )

    oracle, tolerance, start = Oracle(net, activation), TOLERANCES[dtype], flat(*parameters(net))
    expected = [oracle.outputs(X), oracle.jacobian(X[:1]), oracle.fit(X, y, 1, batch, optimizer, loss=loss)]
    *parts, trained = np.split(written, np.cumsum([np.size(part) for part in expected]))
    assert_close(parts, [np.ravel(part) for part in expected], tolerance)
    assert_close(trained - start, flat(*oracle.parameters) - start, 10 * tolerance)


@pytest.mark.parametrize(
    "kernels", [name for name, (_, *flags) in c_driver.BFLOAT16.items() if c_driver.DOT in flags]
)
@pytest.mark.parametrize(
    ("sizes", "batch", "threads"),
    [
        ([64, 64, 64], 64, 1),
        ([67, 131, 65], 71, 1),
        ([300, 129, 97], 131, 2),
        ([75, 70, 66, 3], 531, 1),
        ([530, 200, 64], 65, 3),
    ],
)
def test_training_in_bfloat16(kernels, sizes, batch, threads):
    """All three GEMMs, at odd sizes. The weights change as in float32, to bfloat16's precision."""
    net = random_network(sizes, activation="tanh", output="identity")
    X, y = random_data(net, 2 * batch)
    config = [batch, 0.02, 0, _engine.LOSSES["squared"], *OPTIMIZERS[0][1]]
    command, start = [*c_driver.build(bfloat16=kernels), "bfloat16"], flat(*parameters(net))
    change = c_driver.run(command, net, "tanh", threads, len(X), X, y, config)[-len(start) :] - start
    oracle = Oracle(net, "tanh")
    oracle.fit(X, y, 1, batch, OPTIMIZERS[0][0])
    expected = flat(*oracle.parameters) - start
    assert 3e-4 < np.linalg.norm(change - expected) / np.linalg.norm(expected) < 1e-2
    assert abs(change - expected).max() < 0.01 * abs(expected).max()
