"""Explanations of one neuron, and the summary as a notebook shows it."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from graphs import random_graph

from mlpfast import MLP
from mlpfast.layers import Concat, Dense, Dropout, LayerNorm, Residual, Scale, flattened


def trained(standardize, **options):
    random = np.random.default_rng(0)
    X = random.normal([0, 50, -3, 1e4, 0], [1, 10, 0.01, 100, 2], (64, 5))
    X = X if standardize else random.normal(size=(64, 5))
    net = MLP([5, 7, 6, 3], standardize=standardize, seed=0, **options)
    return net.fit(X, random.integers(3, size=64), epochs=20), X


def engine_scores(net, X, layer, activation):
    """A layer's Z as the engine computes it: the logits of the network cut off there."""
    kept = range(layer + 1)
    front = MLP.from_weights(
        [net.weights[i] for i in kept], [net.biases[i] for i in kept], activation=activation, dtype=net.dtype
    )
    front._model.set_schema(type(net._model.schema)(input_scaling=net.input_scaling))
    return front.logits(X)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_the_parts_add_up_to_the_engine_s_score(standardize, activation, dtype, tolerance):
    net, X = trained(standardize, activation=activation, dtype=dtype, dropout=0.2)
    assert (net.input_scaling is not None) == standardize
    assert net.explain(X[0], -1, 2).score == pytest.approx(net.logits(X[0])[2], abs=tolerance)
    for layer in range(3):
        for (row, unit), score in np.ndenumerate(engine_scores(net, X[:4], layer, activation)):
            parts = net.explain(X[row], layer, unit)
            assert parts.contributions.shape == (net.sizes[layer],)
            assert parts.negative <= 0 <= parts.positive
            for total in (parts.contributions.sum(), parts.positive + parts.negative):
                assert total + parts.bias == pytest.approx(score, abs=tolerance)
            assert parts.score == pytest.approx(score, abs=tolerance)


def test_a_neuron_set_by_hand():
    net = MLP.from_weights([[[2, -1, 5, -0.5]]], [[-1.25]])
    parts = net.explain([1, 3, 0, -1])
    net.weights[0][0] = 0  # the explanation keeps its own copy
    assert parts.contributions.tolist() == [2, -3, 0, 0.5]
    assert (parts.positive, parts.negative, parts.bias, parts.score) == (2.5, -3, -1.25, -1.75)
    assert str(parts).splitlines() == [
        "Layer 0, unit 0",
        "  positive    +2.5000  from 2 of 4 inputs",
        "  negative    -3.0000  from 1",
        "  bias        -1.2500",
        "  score       -1.7500",
        "Largest contributions (input * weight)",
        "  input 1   3.0000 * -1.0000 = -3.0000",
        "  input 0   1.0000 * +2.0000 = +2.0000",
        "  input 3  -1.0000 * -0.5000 = +0.5000",
    ]
    assert str(net.explain([0, 0, 0, 0])).endswith("score       -1.2500")


def test_columns_go_by_name():
    frame = pd.DataFrame({"age": [20, 40, 60], "income": [1e4, 5e4, 2e4]})
    net = MLP([2, 2], seed=0).fit(frame, [0, 1, 0], epochs=1)
    for x in (frame.iloc[1], frame.iloc[[1], ::-1], frame.iloc[1, ::-1]):
        assert net.explain(x).score == pytest.approx(net.logits(frame)[1, 0], abs=1e-5)
        assert "income" in str(net.explain(x))


def test_images_of_bytes_are_scaled_and_named_by_pixel():
    images = np.zeros((2, 4, 6), np.uint8)
    images[0, 3, 5] = 255
    net = MLP([24, 2], seed=0).fit(images, [0, 1], epochs=1)
    parts = net.explain(images[0])
    assert parts.inputs.max() == 1
    assert "pixel [3, 5]" in str(parts)


@pytest.mark.parametrize(
    ("x", "layer", "unit", "cause"),
    [
        (np.ones((2, 3)), 0, 0, "one example.*got 2"),
        (np.ones(4), 0, 0, "x must have 3 values"),
        ([1, np.nan, 1], 0, 0, "x has NaN"),
        (np.ones(3), 2, 0, "layer must be an integer from -2 to 1"),
        (np.ones(3), 1, 2, "unit, in layer 1, must be an integer from 0 to 1"),
        (np.ones(3), 0, 1.0, "unit"),
    ],
)
def test_bad_arguments(x, layer, unit, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        MLP([3, 4, 2], seed=0).explain(x, layer, unit)


def test_the_summary_is_a_table_in_notebooks():
    net = MLP([784, 128, 10], seed=0).fit(np.eye(2, 784, dtype=np.uint8) * 255, [0, 1], epochs=1)
    page = ElementTree.fromstring(f"<div>{net.summary()._repr_html_()}</div>")
    header, *rows = ([cell.text for cell in row] for row in page.iter("tr"))
    assert "101,770" in page.find("table/caption").text
    assert [row[header.index("weights")] for row in rows] == ["100,352", "1,280"]
    assert [row[header.index("biases")] for row in rows] == ["128", "10"]
    assert "98.6 %" in rows[0]
    assert page.find("p").text in str(net.summary())


@pytest.mark.parametrize("seed", range(30))
def test_any_graph_shows_what_its_dense_layers_read_and_give(seed):
    net, X = random_graph(seed, dropout=True, dtype="float64")
    hidden, number = net.activations(X), -1
    assert [values.shape[1] for values in hidden] == [weights.shape[1] for weights in net.weights[1:]]
    for place, layer in enumerate(net.layers):
        number += sum(isinstance(inner, Dense) for inner in flattened([layer]))
        if isinstance(layer, Dense):
            parts = net.explain(X[0], number, 1)
            assert parts.score == pytest.approx(net[: place + 1].logits(X[0])[1])
            if number:
                np.testing.assert_allclose(hidden[number - 1], net[:place].logits(X))


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ([Dropout(0.5)], "input 1"),
        *(([layer], "unit 1") for layer in (LayerNorm(), Scale(2), "relu", Residual(), Concat())),
    ],
)
def test_only_the_inputs_themselves_are_called_inputs(start, name):
    assert MLP.from_layers(3, [*start, Dense(2)]).explain([1, 2, 4]).names([1]) == [name]


def test_a_network_without_a_dense_layer():
    net = MLP.from_layers(3, [Concat("tanh")])
    assert str(net.summary()).startswith("MLP 3 in, 6 out: 0 parameters")
    with pytest.raises(ValueError, match="no dense layer"):
        net.explain([1, 2, 4])
