"""What the plots show."""

import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

from mlpfast import MLP, plot
from mlpfast.layers import Concat, Dense, Dropout, LayerNorm, Residual


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def fitted(shape, **options):
    random = np.random.default_rng(0)
    X, y = random.random((40, *shape)), random.integers(3, size=40)
    return MLP([X[0].size, 4, 3], seed=0).fit(X, y, epochs=3, **options), X, y


def images(fig):
    return [image for ax in fig.axes for image in ax.images]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_templates_are_the_weights_on_one_scale_centred_on_zero():
    net = MLP([784, 40, 10], seed=0)
    assert len(images(plot.templates(net))) == 32
    first, second = images(plot.templates(net, [39, 2]))
    np.testing.assert_array_equal(first.get_array(), net.weights[0][39].reshape(28, 28))
    assert first.get_clim() == second.get_clim()
    assert -first.norm.vmin == first.norm.vmax > 0


@pytest.mark.parametrize(
    ("shape", "plane"), [((5, 9), (5, 9)), ((6, 5, 1), (6, 5)), ((6, 5, 3), (6, 17)), ((2, 6, 5), (6, 11))]
)
def test_any_image_shape(shape, plane):
    net, X, y = fitted(shape)
    assert images(plot.templates(net, [0]))[0].get_array().shape == plane
    assert images(plot.explanation(net.explain(X[0])))[2].get_array().shape == plane
    (example,) = images(plot.mistakes(net, X, y, 1))
    assert example.get_array().shape == (shape if shape[-1] == 3 else plane)


def test_shape_overrides_the_guess():
    net = MLP([100, 2], seed=0)
    assert images(plot.templates(net, shape=(4, 25)))[0].get_array().shape == (4, 25)
    bars = plot.templates(net, [1], shape=(100,)).axes[0]
    assert widths(bars) == sorted(net.weights[0][1], key=abs, reverse=True)[:16]


def test_an_explanation_is_input_template_and_product():
    net, X, _ = fitted((8, 8))
    parts = net.explain(X[3], unit=2)
    fig = plot.explanation(parts)
    fig.canvas.draw()
    x, w, product = (image.get_array() for image in images(fig))
    np.testing.assert_allclose(x, X[3], rtol=1e-6)
    np.testing.assert_array_equal(w.ravel(), net.weights[0][2])
    np.testing.assert_array_equal(product, x * w)
    assert f"{abs(parts.score):.4f} (score)" in fig.get_supxlabel()
    assert labels(plot.explanation(net.explain(X[3], layer=1)).axes[0]) == [f"unit {i}" for i in range(4)]


def test_tables_get_bars_and_names_stay_text():
    names = ["age", r"$\nonsense{$", "_x"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (30, 3)), columns=names)
    y = np.resize([r"$\bad$", "ok"], 30)
    net = MLP([3, 2], seed=0).fit(frame, y, epochs=1)
    parts = net.explain(frame.iloc[0])
    figures = plot.templates(net), plot.explanation(parts), plot.mistakes(net, frame, y, 1)
    for fig in figures:
        fig.canvas.draw()
        assert labels(fig.axes[0]) == names
    assert widths(figures[1].axes[2]) == list(parts.contributions)
    matrix = plot.confusion_matrix(net, frame, y)
    matrix.figure.canvas.draw()
    assert labels(matrix) == [r"$\bad$", "ok"]


def test_learning_curves_follow_the_history():
    net, *_ = fitted((3,), validation=0.25, patience=2)
    loss, score = plot.learning_curves(net).axes
    for line, key in zip([*loss.lines[:2], score.lines[0]], ["loss", "val_loss", "val_score"], strict=True):
        assert line.get_xydata().tolist() == [[i + 1, value] for i, value in enumerate(net.history[key])]
    assert loss.lines[2].get_xdata()[0] == net.best_epoch
    assert len(plot.learning_curves(fitted((3,))[0]).axes) == 1


def test_the_confusion_matrix_has_true_classes_as_rows():
    net = MLP.from_weights([np.eye(3)], [np.zeros(3)], classes=["c", "a", "b"])
    ax = Figure().add_subplot()
    assert plot.confusion_matrix(net, np.eye(3)[[0, 0, 0, 1, 2]], ["c", "a", "a", "a", "c"], ax=ax) is ax
    assert ax.images[0].get_array().data.tolist() == [[1, 0, 1], [2, 1, 0], [0, 0, 0]]
    assert (labels(ax), ax.get_title()) == (["c", "a", "b"], "3 errors in 5")
    assert not pyplot.get_fignums()


def test_mistakes_come_most_confident_first():
    net = MLP.from_weights([[[1.0, 0]]], [[0.0]], output="sigmoid")
    X, fig = np.array([[1, 0], [9, 0], [-3, 0], [2, 0]]), Figure()
    assert plot.mistakes(net, X, [0, 1, 1, 0], 2, fig=fig) is fig
    assert [ax.get_title() for ax in fig.axes] == [
        "row 2 is 1\nsaid 0 (95.3 %)",
        "row 3 is 0\nsaid 1 (88.1 %)",
    ]
    assert plot.mistakes(net, X, [1, 1, 0, 1]).get_suptitle() == "No mistakes in 4 examples"


def test_parameter_shares():
    for source in ([784, 128, 10], MLP([784, 128, 10])):
        assert widths(plot.parameter_shares(source)) == pytest.approx(
            np.array([100_352, 128, 1280, 10]) / 1017.7
        )


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda net: plot.templates(net, shape=(2, 2)), "product is 3"),
        (lambda net: plot.templates(net, [4]), "from 0 to 3"),
        (lambda net: plot.templates(net, 2), "such as range"),
        (lambda net: plot.templates(net, [0] * 300), "1 to 256"),
        (lambda net: plot.explanation(net), "net.explain"),
        (lambda net: plot.learning_curves(net), "fit it first"),
        (lambda net: plot.confusion_matrix(net, np.eye(3), [0, 1, 5]), "label 5"),
        (lambda net: plot.mistakes(MLP([3, 1], output="identity"), np.eye(3), [0, 1, 1]), "one class"),
    ],
)
def test_bad_arguments_leave_no_figure_behind(draw, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        draw(MLP([3, 4, 2], seed=0))
    assert not pyplot.get_fignums()


def test_control_characters_in_names_stay_text():
    names = ["a\x1b[2J", "b\t\n\x01\uffff"]
    X = pd.DataFrame(np.eye(2), columns=names)
    net = MLP([2, 2], seed=0).fit(X, names, epochs=100)
    wrong = net.classes[net.predict_proba(X).argmin(axis=1)]
    parts = net.explain(X[:1])
    assert r"a\x1b[2J" in repr(parts)
    for drawn in (
        plot.templates(net),
        plot.explanation(parts),
        plot.confusion_matrix(net, X, names),
        plot.mistakes(net, X, wrong),
    ):
        with rc_context({"svg.fonttype": "none"}):
            drawn.figure.savefig(svg := io.BytesIO(), format="svg")
        assert r"b\t\n\x01\uffff" in "".join(ElementTree.fromstring(svg.getvalue()).itertext())


@pytest.mark.parametrize("layers", [["tanh"], [LayerNorm(), Dense(3)], [Concat("relu"), Dense(3)]])
def test_templates_need_a_dense_layer_that_reads_the_inputs(layers):
    with pytest.raises(ValueError, match="reads the inputs"):
        plot.templates(MLP.from_layers(3, layers))


@pytest.mark.parametrize(
    ("layers", "title"),
    [
        ([Dropout(0.1), Dense(3)], "class a"),
        ([Residual(Dense(3))], "unit 0"),
        ([Dense(3), LayerNorm()], "unit 0"),
    ],
)
def test_a_template_is_a_class_only_if_it_gives_the_logit(layers, title):
    net = MLP.from_layers(3, layers, classes=["a", "b", "c"])
    assert plot.templates(net).axes[0].get_title() == title


def test_shares_count_norms_and_joined_inputs():
    net = MLP.from_layers(3, [Concat(Dense(2)), LayerNorm(), Dense(4)])
    np.testing.assert_allclose(widths(plot.parameter_shares(net)), np.array([6, 2, 20, 4, 5, 5]) / 0.42)
    with pytest.raises(ValueError, match="no parameters"):
        plot.parameter_shares(MLP.from_layers(3, ["relu"]))
