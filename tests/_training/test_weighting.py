"""Sample and class weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
from networks import assert_close, blobs, parameters, random_network

import mlpfast

X = blobs()[0]
y = (np.arange(200) % 20 == 0).astype(int)  # 95 to 5


def trained(labels=y, outputs=2, **options):
    net = random_network([4, 8, outputs], output="softmax" if outputs == 2 else "sigmoid", dtype="float64")
    return parameters(net.fit(X, labels, epochs=3, optimizer=mlpfast.SGD(0.1), **options))


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize(
    "class_weight", ["balanced", {1: 19}, [1, 19], np.array([2, 38]), pd.Series({1: 19, 0: 1})]
)
def test_class_weights_equal_the_matching_sample_weights(class_weight, outputs):
    expected = trained(outputs=outputs, sample_weight=1 + 18 * y)
    assert_close(trained(outputs=outputs, class_weight=class_weight), expected, 1e-12)


def test_class_weights_go_by_label_and_multiply_sample_weights():
    weights = np.linspace(0, 1, 200)
    both = trained(np.array(["a", "b"])[y], class_weight={"b": 3}, sample_weight=weights)
    assert_close(both, trained(sample_weight=weights * (1 + 2 * y)), 1e-12)


def test_soft_targets_mix_the_class_weights():
    soft = 0.1 + 0.7 * y
    for labels, outputs in ((soft, 1), (np.column_stack([1 - soft, soft]), 2)):
        expected = trained(labels, outputs, sample_weight=1 + 2 * soft)
        assert_close(trained(labels, outputs, class_weight=[1, 3]), expected, 1e-12)


@pytest.mark.parametrize("factor", [1e-6, 1e307])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_only_the_ratios_matter(factor, class_weight):
    weights = np.linspace(0, 1, 200)
    expected = trained(sample_weight=weights, class_weight=class_weight)
    assert_close(trained(sample_weight=weights * factor, class_weight=class_weight), expected, 1e-12)


def test_a_weight_counts_as_that_many_copies():
    net, counts = random_network([4, 8, 2], dtype="float64"), np.arange(200) % 4
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    assert_close(net.gradients(X, y, sample_weight=counts).weights, net.gradients(*repeated).weights, 1e-12)
    assert net.score(X, y, counts) == pytest.approx(net.score(*repeated))


def test_a_batch_that_weighs_nothing_gives_no_nan():
    net = mlpfast.MLP([4, 8, 2], seed=0).fit(
        X, y, epochs=2, shuffle=False, sample_weight=np.arange(200) >= 128
    )
    assert all(np.isfinite(values).all() for values in [*parameters(net), net.history["loss"]])


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named_by_its_row(bad):
    with pytest.raises(ValueError, match=r"sample_weight .* at row 17"):
        trained(sample_weight=np.where(np.arange(200) == 17, bad, 1))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_weights_that_are_all_zero_are_refused(class_weight):
    with pytest.raises(ValueError, match="all are 0"):
        trained(sample_weight=np.zeros(200), class_weight=class_weight)


def test_a_stream_s_chunks_are_weighed_against_each_other():
    X = np.ones((1, 2))
    net = mlpfast.MLP([2, 1], output="identity", standardize=False, dtype="float64", seed=0)
    for _ in range(400):
        net.partial_fit(X, [1.0], sample_weight=[9e-6], optimizer=mlpfast.SGD(0.002))
        net = pickle.loads(pickle.dumps(net))
        net.partial_fit(X, [0.0], sample_weight=[1e-6])
        net.partial_fit(X, [5.0], sample_weight=[0.0])
    assert net.predict(X[0]) == pytest.approx(0.9, abs=0.01)
