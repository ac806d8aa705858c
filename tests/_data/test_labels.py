"""Labels and targets as users have them."""

import numpy as np
import pandas as pd
import pytest
from networks import assert_close, blobs, parameters, same_bits
from scipy import sparse

import mlpfast

X, y = blobs()
NAMES = np.array(["ant", "bee", "cat"])


def trained(labels, outputs=3, **options):
    net = mlpfast.MLP([4, 8, outputs], seed=0, **options)
    return net.fit(X, labels, epochs=20, optimizer=mlpfast.Adam(0.02))


@pytest.mark.parametrize(
    "labels",
    [
        y.tolist(),
        y[:, None],
        y.astype(">u2"),
        y.astype(float),
        y + 1,
        y - 1,
        10.0 * y,
        NAMES[y],
        NAMES[y].tolist(),
        NAMES[y].astype(bytes),
        NAMES[y].astype(object),
        pd.Series(NAMES[y]),
        pd.Series(NAMES[y], dtype="category"),
        pd.Series(y, dtype="Int64"),
        pd.DataFrame({"label": NAMES[y]}),
    ],
)
def test_any_labels_train_alike_and_come_back_as_given(labels):
    net = trained(labels)
    assert same_bits(parameters(net), parameters(trained(y)))
    assert net.predict(X).tolist() == np.ravel(np.asarray(labels)).tolist()
    assert net.predict(X[1]) == net.classes[1]
    assert net.score(X, labels) == 1


@pytest.mark.parametrize("container", [np.asarray, np.bool_, sparse.csr_array, pd.DataFrame])
def test_one_hot_rows_equal_labels(container):
    net = trained(container(np.eye(3)[y]))
    assert_close(parameters(net), parameters(trained(y)), 1e-6)
    assert np.array_equal(net.predict(X), y)


@pytest.mark.parametrize("pair", [(0, 1), (False, True), (-1, 1), (1.0, 2.0), ("no", "yes")])
def test_one_sigmoid_output_tells_two_labels_apart(pair):
    labels = np.array(pair)[(y == 1).astype(int)]
    net = trained(labels, 1, output="sigmoid")
    assert net.predict(X).dtype == labels.dtype
    assert np.array_equal(net.predict(X), labels)
    assert np.array_equal(net.classes[net.predict_proba(X).argmax(axis=1)], labels)
    np.testing.assert_allclose(np.exp(net.predict_log_proba(X)), net.predict_proba(X), atol=1e-6)


def test_multilabel_rows_count_only_when_wholly_right():
    labels = np.column_stack([y == 0, y != 1])
    net = trained(labels, 2, output="sigmoid")
    assert np.array_equal(net.predict(X), labels)
    labels[:50, 0] ^= True
    assert net.score(X, labels) == 0.75


def test_classes_fix_the_order_of_the_outputs():
    net = trained(NAMES[y], classes=["cat", "ant", "bee"])
    assert np.array_equal(net.predict_proba(X).argmax(axis=1), (y + 1) % 3)
    assert np.array_equal(net.predict(X), NAMES[y])


@pytest.mark.parametrize(("labels", "classes"), [(y, None), (NAMES[y], NAMES)])
def test_a_streams_chunks_may_lack_classes(labels, classes):
    net = mlpfast.MLP([4, 8, 3], seed=0, classes=classes)
    for chunk in [y == 0, y == 1, y == 2] * 30:
        net.partial_fit(X[chunk], labels[chunk], optimizer=mlpfast.Adam(0.01))
    assert net.score(X, labels) > 0.95


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (NAMES[y % 2], r"2 different labels, \['ant', 'bee'\].*`classes`"),
        (np.arange(200) % 4, "4 different labels.*tells 3 classes apart"),
        (y + 0.5, 'row 0 is 0.5; for regression.*output="identity"'),
        ([*NAMES[y[1:]], np.nan], "row 199 is nan"),
        ([*y[1:].tolist(), None], "row 199 is None"),
        ([*y[1:], np.nan], "NaN at row 199"),
        (np.ones((200, 3)), 'row 0 sums to 3.*output="sigmoid"'),
        (2 * np.eye(3)[y], r"probabilities in \[0, 1\], got 2.0 at row 0, column 0"),
        (np.eye(4)[y], r"shape \(200, 3\)"),
        (y[1:], "X has 200 examples but y has 199"),
        ("label", "y must be an array with a target for each example of X, got 'label'"),
        (y.astype("datetime64[D]"), "integers or text as labels"),
    ],
)
def test_unusable_labels_are_explained(labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        trained(labels)


@pytest.mark.parametrize(("first", "later"), [(y, y + 1), (NAMES[y], y), (y + 1, y), (y, y.astype(str))])
def test_a_later_unknown_label_is_an_error(first, later):
    with pytest.raises(ValueError, match=r"the label .* at row \d, which is not among"):
        trained(first).fit(X, later)


def test_one_sigmoid_output_gives_exact_logarithms_for_either_class():
    net, z = (
        mlpfast.MLP.from_weights([[[1.0]]], [[0.0]], output="sigmoid"),
        np.array([[-30.0], [-10], [0], [20]]),
    )
    np.testing.assert_allclose(net.predict_log_proba(z), -np.log1p(np.exp(np.hstack([z, -z]))), rtol=1e-5)
