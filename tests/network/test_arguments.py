"""Any argument either works or gets an error that names it, and a refused call changes nothing."""

import inspect
import re

import numpy as np
import pytest
from networks import blobs, parameters, same_bits

import mlpfast

X, y = blobs(12)
ODD = [
    *(None, True, -1, 0, 2, 0.5, -0.5, 1.5, np.nan, np.inf, 10**400, 2j, np.float32(0.25), np.int8(1)),
    *("", "wrong", "f8", "i4,", b"x", [], [[]], [1], [0.1, 0.2], [[1], 2, 3], ["a", "b", "c"], (None, None)),
    *({}, {"a": 1}, {0: "a"}, {1, 2, 3}, object(), int, mlpfast.Adam, mlpfast.Huber(), mlpfast.Cosine()),
    *(np.array(1.0), np.ones(3), np.ones(12), np.ones((12, 4, 1)), np.ones((0, 4)), np.full(12, "a"), X, X.T),
]


def works(name, call, value):
    try:
        call(value)
    except (ValueError, TypeError) as error:
        assert re.search(rf"\b{name}\b", str(error)), (value, error)  # noqa: PT017
        return False
    return True


def names_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_every_method_has_a_signature_that_editors_can_read():
    methods = dict(inspect.getmembers(mlpfast.MLP, inspect.isroutine))
    signatures = {name: names_of(method) for name, method in methods.items() if name[0] != "_"}
    assert signatures["save"][0] == "path"


@pytest.mark.parametrize("name", names_of(mlpfast.MLP))
def test_the_constructor(name):
    def use(value):
        assert np.isfinite(mlpfast.MLP(**{"sizes": [4, 5, 3], name: value}).logits(X)).all()

    assert sum(works(name, use, value) for value in ODD) < 8


@pytest.mark.parametrize(
    ("method", "name"),
    [
        (method, name)
        for method in ("fit", "partial_fit", "gradients", "score", "predict", "activations", "jacobian")
        for name in names_of(getattr(mlpfast.MLP, method))
        if name != "callback"
    ],
)
@pytest.mark.parametrize("output", ["softmax", "identity"])
def test_the_methods(method, name, output):
    usual = {"X": 100 * X, "y": y if output == "softmax" else 100 * X[:, :3], "epochs": 2}
    usual = {key: value for key, value in usual.items() if key in names_of(getattr(mlpfast.MLP, method))}

    def network():
        return mlpfast.MLP([4, 5, 3], output=output, seed=0)

    def next_step(net):
        return parameters(net.partial_fit(X, np.eye(3)[y]))

    expected = next_step(network())
    for value in ODD:
        net = network()
        if not works(name, lambda value, net=net: getattr(net, method)(**{**usual, name: value}), value):
            assert same_bits(next_step(net), expected), value
            assert len(net.history["loss"]) == 1


@pytest.mark.parametrize(
    "kind",
    [
        mlpfast.SGD,
        mlpfast.Adam,
        mlpfast.Cosine,
        mlpfast.Step,
        mlpfast.LeakyReLU,
        mlpfast.Huber,
        mlpfast.Quantile,
    ],
)
def test_the_settings(kind):
    required = {mlpfast.SGD: {"lr": 0.1}, mlpfast.Step: {"every": 1}}.get(kind, {})
    for name in names_of(kind):
        accepted = [works(name, lambda value, name=name: kind(**{**required, name: value}), v) for v in ODD]
        assert sum(accepted) < 9


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([10**6, 10**6], "the limit is 2,147,483,648"),
        ([2**40, 2], r"sizes\[0\] must be an integer from 1 to 16,777,216"),
        ([2] * 2000, "2 to 1,001 layer sizes"),
        ([4, 1], 'output="identity" for regression'),
    ],
)
def test_absurd_sizes_are_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        mlpfast.MLP(sizes)


@pytest.mark.parametrize("dtype", ["float64", "f8", float, np.float64, np.dtype("float64")])
def test_any_spelling_of_a_dtype(dtype):
    assert mlpfast.MLP([4, 3], dtype=dtype).logits(X).dtype == np.float64


def test_arguments_that_do_not_go_together():
    net = mlpfast.MLP([4, 1], output="identity")
    for call, message in [
        (lambda: net.predict_proba(X), "use predict"),
        (lambda: net.fit(X, y, patience=2), "pass validation="),
        (lambda: net.fit(X, y, callback="stop"), "callback must be a function"),
        (lambda: net.fit(X[:1], y[:1], validation=0.5), "needs more rows"),
        (lambda: net.fit(X, y, loss="poisson"), """output="identity", must be one of 'squared'"""),
        (lambda: net.fit(X, y, loss=mlpfast.Huber), "got the class Huber itself"),
        (lambda: mlpfast.MLP([4, 2], output="identity", classes=[0, 1]), "classes needs a softmax"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
