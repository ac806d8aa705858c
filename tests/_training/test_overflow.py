"""NaN, infinity, overflow and divergence end in an error that names the cause, not in a plausible answer."""

import numpy as np
import pytest
from networks import blobs, parameters, same_bits
from scipy import sparse

import mlpfast

X, y = blobs()


def spoiled(values, place, bad):
    values = np.array(values, np.float64)
    values[place] = bad
    return values


def regressor(outputs=1):
    return mlpfast.MLP([4, 16, outputs], output="identity", seed=0)


@pytest.mark.parametrize(("bad", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")])
@pytest.mark.parametrize("container", [np.asarray, np.float16, sparse.csr_array])
@pytest.mark.parametrize("epochs_before", [0, 1])
def test_a_value_that_is_not_finite_is_named_and_changes_nothing(bad, word, container, epochs_before):
    net, twin = (regressor(4).fit(X, X, epochs=epochs_before) for _ in range(2))
    view, data = net.weights[0], container(spoiled(X, (150, 2), bad))
    for name, call in [
        ("X", lambda: net.predict(data)),
        ("X", lambda: net.activations(data)),
        ("X", lambda: net.score(data, X)),
        ("X", lambda: net.gradients(data, X)),
        ("X", lambda: net.fit(data, 100 * X, optimizer=mlpfast.SGD(0.01))),
        ("X", lambda: net.fit(data, X, sample_weight=np.arange(200) != 150)),
        ("y", lambda: net.fit(X, data)),
        ("validation X", lambda: net.fit(X, X, validation=(data, X))),
        ("validation y", lambda: net.fit(100 * X, X, validation=(X, data))),
    ]:
        with pytest.raises(ValueError, match=f"^{name} has {word} at row 150, column 2"):
            call()
    assert same_bits(parameters(net.fit(X, X, epochs=1)), parameters(twin.fit(X, X, epochs=1)))
    assert net.history == twin.history
    assert np.array_equal(view, net.weights[0])


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "logits", "jacobian"])
@pytest.mark.parametrize("huge", [3e38, -3e38, 1e300])
def test_a_finite_row_that_overflows_is_named(method, huge):
    with pytest.raises(ValueError, match="row 9 of X overflows float32"):
        getattr(mlpfast.MLP.from_weights([np.full((3, 4), 2)], [np.zeros(3)]), method)(spoiled(X, 9, huge))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("epochs_before", "huge", "standardize"), [(0, 3e38, "auto"), (1, 3e38, "auto"), (1, 1e25, False)]
)
def test_a_huge_training_row_is_blamed_and_not_the_rate(container, epochs_before, huge, standardize):
    net = mlpfast.MLP([4, 16, 3], seed=0, standardize=standardize).fit(X, y, epochs=epochs_before)
    with pytest.raises(ValueError, match=r"row 9\b"):
        net.fit(container(spoiled(X, 9, huge)), y)


def test_a_huge_target_or_count_is_named():
    with pytest.raises(ValueError, match="loss of row 9 overflows"):
        regressor().gradients(X, spoiled(X[:, 0], 9, 1e25))
    with pytest.raises(ValueError, match="row 1 of X overflows"):
        mlpfast.MLP.from_weights([[[1]]], [[0]], output="exp").predict([1, 100])


@pytest.mark.parametrize(("output", "outputs"), [("softmax", 3), ("sigmoid", 1)])
def test_extreme_logits_give_finite_answers(output, outputs):
    weights = np.array([[1e4], [-1e4], [0]])[:outputs]
    net, inputs = mlpfast.MLP.from_weights([weights], [np.zeros(outputs)], output=output), [[1], [-1]]
    assert net.predict_proba(inputs).sum(axis=1).tolist() == [1, 1]
    assert net.predict_log_proba(inputs).min() == (-2e4 if outputs == 3 else -1e4)
    wrong = 1 - net.predict(inputs)
    assert net.partial_fit(inputs, wrong).history["loss"] == [2e4 if outputs == 3 else 1e4]


@pytest.mark.parametrize(("rate", "batch"), [(1e30, 64), (3, 64), (3, 200)])
@pytest.mark.parametrize("validation", [None, (X, X[:, 0])])
def test_divergence_names_the_rate_and_epoch_and_keeps_the_last_finite_one(rate, batch, validation):
    net, options = regressor(), {"optimizer": mlpfast.SGD(rate), "batch_size": batch}
    with pytest.raises(mlpfast.DivergenceError) as error:
        net.fit(X, X[:, 0], validation=validation, **options)
    finished = len(net.history["loss"])
    assert f"epoch {finished + 1} with a learning rate of {rate:g}" in str(error.value)
    assert all(np.isfinite(values).all() for values in parameters(net))
    assert same_bits(parameters(net), parameters(regressor().fit(X, X[:, 0], epochs=finished, **options)))


def test_a_network_that_blew_up_does_not_blame_the_data():
    net = regressor()
    with pytest.raises(mlpfast.DivergenceError):
        net.fit(X, X[:, 0], optimizer=mlpfast.SGD(3), batch_size=200)
    with pytest.raises(ValueError, match="network's weights are as large as"):
        net.fit(X, X[:, 0], optimizer=mlpfast.SGD(0.01))


def test_a_weight_edited_to_nan_is_named():
    net = regressor()
    net.weights[0][5, 2] = np.nan
    for call in (lambda: net.predict(X), lambda: net.fit(X, X[:, 0])):
        with pytest.raises(ValueError, match=r"weights\[0\] has nan at \[5, 2\]"):
            call()
