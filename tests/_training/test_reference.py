"""The published figures of the reference networks: parameter counts, their shares and MNIST accuracies."""

import re
import statistics

import pytest

import mlpfast


@pytest.mark.parametrize(
    ("sizes", "count"),
    [
        ([784, 10], 7_850),
        ([784, 128, 10], 101_770),
        ([784, 16, 16, 10], 13_002),
        ([784, 32, 32, 32, 10], 27_562),
    ],
)
def test_parameter_counts(sizes, count):
    net = mlpfast.MLP(sizes, seed=0)
    assert net.n_parameters == count
    assert f"{count:,}" in str(net.summary())


@pytest.mark.parametrize(
    ("sizes", "share"),
    [([784, 128, 10], "98.6"), ([784, 16, 16, 10], "96.5"), ([784, 32, 32, 32, 10], "91.0")],
)
def test_the_summary_gives_the_first_matrix_its_share(sizes, share):
    summary = str(mlpfast.MLP(sizes, seed=0).summary())
    assert re.search(rf"{784 * sizes[1]:,}\b.*\b{re.escape(share)} ?%", summary)


def test_the_four_blocks_of_the_reference_network():
    net = mlpfast.MLP([784, 128, 10], seed=0)
    blocks = [block.size for layer in zip(net.weights, net.biases, strict=True) for block in layer]
    assert blocks == [100_352, 128, 1_280, 10]


# The published accuracies are 0.9814 and 0.9193, each from one run; seeds differ by about 0.001.
@pytest.mark.parametrize(("sizes", "floor"), [([784, 128, 10], 0.9805), ([784, 10], 0.9193)])
def test_mean_accuracy_on_full_mnist(mnist, sizes, floor):
    train, test = mnist
    accuracies = [
        mlpfast.MLP(sizes, seed=seed)
        .fit(*train, epochs=30, batch_size=64, optimizer=mlpfast.SGD(lr=0.5))
        .score(*test)
        for seed in range(5)
    ]
    assert statistics.mean(accuracies) >= floor, accuracies
