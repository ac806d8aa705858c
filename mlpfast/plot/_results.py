"""How a network does: its learning curves, what it confuses, and where it is sure and wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._architecture import count_classes
from .._checks import Array, whole
from .._data import Inputs, read_inputs, read_targets
from .._inspection import image_shape_of, input_names, scaled_example
from .._network import MLP
from . import _drawing as draw

MOST_CLASSES = 1000
_MOST_NAMED, _MOST_COUNTED = 50, 20


def learning_curves(net: MLP, *, fig: Figure | None = None) -> Figure:
    """The loss by epoch and, if the fit had validation data, its loss and score too."""
    history = net.history
    if not history["loss"]:
        raise ValueError("the network has no history to draw: fit it first")
    epochs = np.arange(1, len(history["loss"]) + 1)
    validated = "val_score" in history
    fig = draw.figure(fig, 9 if validated else 5.5, 3.4)
    panels = fig.subplots(1, 1 + validated, squeeze=False)[0]
    style: dict[str, Any] = {"marker": "o" if len(epochs) <= 40 else "", "markersize": 3}
    panels[0].plot(epochs, history["loss"], color=draw.BLUE, label="training", **style)
    panels[0].set_ylabel("loss")
    losses = np.array(history["loss"] + history.get("val_loss", []))
    if 0 < 30 * np.nanmin(losses) < np.nanmax(losses):
        panels[0].set_yscale("log")
    if validated:
        panels[0].plot(epochs, history["val_loss"], color=draw.RED, label="validation", **style)
        panels[1].plot(epochs, history["val_score"], color=draw.RED, **style)
        panels[1].set_ylabel(
            "validation accuracy" if net.output in ("softmax", "sigmoid") else "validation R²"
        )
    for ax in panels:
        if net.best_epoch:
            ax.axvline(net.best_epoch, color=draw.GREY, linestyle=":", label=f"best epoch ({net.best_epoch})")
        ax.set_xlabel("epoch")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        ax.grid(color="0.92")
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    fig.suptitle("Learning curves")
    return fig


def _read(net: MLP, X: Any) -> Inputs:
    return read_inputs("X", X, net.sizes[0], net.columns, net.example_shape)


def _classify(net: MLP, X: Any, y: Any) -> tuple[list[str], Array, Array]:
    """The classes' names, each example's true class, and its log-probabilities."""
    count = count_classes(net.output, net.n_outputs)
    if not count:
        raise ValueError(f"this plot needs a network that picks one class for each example, got {net!r}")
    classes = np.arange(count) if net.classes is None else net.classes
    true = read_targets("y", y, _read(net, X), net.output, net.n_outputs, classes).class_indices()
    return list(map(draw.short, classes)), true, net.predict_log_proba(X).reshape(len(true), count)


def confusion_matrix(net: MLP, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Counts by true class (rows) and predicted class (columns). Only the errors are coloured."""
    if count_classes(net.output, net.n_outputs) > MOST_CLASSES:
        raise ValueError(f"a confusion matrix shows up to {MOST_CLASSES:,} classes, got {net.n_outputs:,}")
    names, true, log_proba = _classify(net, X, y)
    size = len(names)
    counts = np.zeros((size, size), np.int64)
    np.add.at(counts, (true, log_proba.argmax(axis=1)), 1)
    diagonal = np.eye(size, dtype=bool)
    worst = int(counts[~diagonal].max(initial=1))
    side = min(3.2 + 0.24 * size, 10) + 0.05 * max(map(len, names))
    ax = draw.axes(ax, side + 0.7, side)
    ax.set_facecolor("0.88")
    image = ax.imshow(np.ma.array(counts, mask=diagonal), cmap="Reds", vmin=0, vmax=worst)
    ax.figure.colorbar(image, ax=ax, label="errors", shrink=0.8, ticks=MaxNLocator(integer=True))
    if size <= _MOST_NAMED:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        ax.set_xticks(range(size), names, parse_math=False, **slant)
        ax.set_yticks(range(size), names, parse_math=False)
    if size <= _MOST_COUNTED:
        for row, column in np.argwhere(counts):
            count = counts[row, column]
            colour = "white" if row != column and count > 0.6 * worst else "black"
            ax.text(column, row, str(count), ha="center", va="center", fontsize=8, color=colour)
    ax.set(xlabel="predicted class", ylabel="true class")
    ax.set_title(f"{len(true) - counts.trace():,} errors in {len(true):,}")
    return ax


def mistakes(
    net: MLP,
    X: Any,
    y: Any,
    count: int | None = None,
    *,
    shape: Sequence[int] | None = None,
    fig: Figure | None = None,
) -> Figure:
    """The wrong answers that got the highest probability: by default 16, or 8 for bars."""
    picture = draw.choose_shape(shape, image_shape_of(net), net.sizes[0])
    count = (16 if picture else 8) if count is None else whole("count", count, 1, draw.MOST_PANELS)
    names, true, log_proba = _classify(net, X, y)
    predicted, confidence = log_proba.argmax(axis=1), log_proba.max(axis=1)
    wrong = np.flatnonzero(predicted != true)
    # Among answers that round to certainty, the one that gives the truth least comes first.
    rows = wrong[np.lexsort((log_proba[wrong, true[wrong]], -confidence[wrong]))][:count]
    if not len(rows):
        fig = draw.figure(fig, 4.5, 0.6)
        fig.suptitle(f"No mistakes in {len(true):,} examples")
        return fig
    examples = _read(net, X)
    fig, panels = draw.grid(fig, len(rows), picture, net.sizes[0])
    for ax, row in zip(panels, rows, strict=True):
        answer = f"said {names[predicted[row]]} ({100 * np.exp(confidence[row]):.1f} %)"
        ax.set_title(f"row {row} is {names[true[row]]}\n{answer}", fontsize=8, pad=3, parse_math=False)
        if picture:
            draw.example_image(ax, examples.row(row), picture)
        else:
            values = scaled_example(examples.row(row), net.input_scaling, net.dtype)
            shown = draw.strongest(values)
            draw.bars(ax, values[shown], input_names(shown, net.columns, None), draw.reach(values))
    note = "" if picture or not net.input_scaling else ", as scaled inputs"
    note += "" if picture else draw.bars_note(net.sizes[0])
    fig.suptitle(f"The {len(rows)} most confident of {len(wrong):,} mistakes{note}")
    return fig
