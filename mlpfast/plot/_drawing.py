"""What the plots share: figures, grids, images and bars."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from .._checks import Array, mismatch, whole
from .._text import printable

Shape = tuple[int, ...]

RED, BLUE, GREY = "#b2182b", "#2166ac", "#8c8c8c"
MOST_PANELS = 256
MOST_BARS = 16
_LONGEST_LABEL = 28
_DIVERGING = colormaps["RdBu_r"].with_extremes(bad=GREY)


def figure(fig: Figure | None, width: float, height: float) -> Figure:
    if fig is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=(width, height), layout="constrained")
    if not hasattr(fig, "subplots"):
        raise TypeError(mismatch("fig", "a matplotlib Figure", fig))
    return fig


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    if not isinstance(ax, Axes | None):
        raise TypeError(mismatch("ax", "a matplotlib Axes", ax))
    return ax or figure(None, width, height).add_subplot()


def grid(fig: Figure | None, count: int, shape: Shape | None, n_bars: int) -> tuple[Figure, list[Axes]]:
    """`count` panels, for images of `shape` or else for `n_bars` bars each."""
    if shape:
        rows, columns = _plane(np.zeros(math.prod(shape)), shape).shape
        aspect = min(max(columns / rows, 0.25), 4)
        width, height = 1.15 * aspect**0.5, 1.1 / aspect**0.5 + 0.3
        most_across = max(round(9.2 / width), math.isqrt(count))
    else:
        width, height, most_across = 2.9, 0.8 + 0.19 * min(n_bars, MOST_BARS), 4
    down = math.ceil(count / most_across)
    across = math.ceil(count / down)
    zoom = 2 if shape and count <= 3 else 1
    fig = figure(fig, max(zoom * across * width + 0.8, 4.5), zoom * down * height + 0.4)
    cells = fig.add_gridspec(down, across)
    return fig, [fig.add_subplot(cells[index]) for index in range(count)]


def choose_shape(shape: Any, known: Shape | None, count: int) -> Shape | None:
    """The image shape to draw `count` inputs in: the user's, else the known one. None means bars."""
    if shape is None:
        return known
    expected = f"a tuple of lengths whose product is {count}, the number of inputs"
    if not isinstance(shape, tuple | list):
        raise TypeError(mismatch("shape", expected, shape))
    lengths = tuple(whole("each length in shape", length, 1) for length in shape)
    if math.prod(lengths) != count:
        raise ValueError(mismatch("shape", expected, shape))
    return lengths if len(lengths) > 1 else None


def _channels(values: Array, shape: Shape) -> Array:
    """(channels, rows, columns). A last axis of up to 4 holds the channels; else the leading axes do."""
    image = values.reshape(shape)
    if image.ndim > 2 and shape[-1] <= 4:
        image = np.moveaxis(image, -1, 0)
    return image.reshape(-1, *image.shape[-2:])


def _plane(values: Array, shape: Shape) -> Array:
    """The channels side by side, with a line of NaN between them."""
    padded = np.pad(_channels(values, shape).astype(float), ((0, 0), (0, 0), (0, 1)), constant_values=np.nan)
    return np.hstack(list(padded))[:, :-1]


def _show(ax: Axes, pixels: Array, **style: Any) -> AxesImage:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set(color="0.75", linewidth=0.6)
    slender = max(pixels.shape[:2]) > 6 * min(pixels.shape[:2])
    return ax.imshow(pixels, interpolation="nearest", aspect="auto" if slender else "equal", **style)


def reach(values: Array) -> float:
    """The half-width of a scale centred on zero."""
    return float(abs(values).max()) or 1.0


def signed_image(ax: Axes, values: Array, shape: Shape, limit: float) -> AxesImage:
    return _show(ax, _plane(values, shape), cmap=_DIVERGING, vmin=-limit, vmax=limit)


def example_image(ax: Axes, values: Array, shape: Shape) -> AxesImage:
    """Ink on white, or in colour if there are three channels."""
    channels = _channels(values.astype(float), shape)
    low, high = min(channels.min(), 0), channels.max()
    high = high if high > low else low + 1
    if len(channels) == 3:
        return _show(ax, (np.moveaxis(channels, 0, -1) - low) / (high - low))
    return _show(ax, _plane(values, shape), cmap="gray_r", vmin=low, vmax=high)


def strongest(values: Array) -> Array:
    """The indices to draw as bars: all in their order if they fit, else the largest first."""
    if len(values) <= MOST_BARS:
        return np.arange(len(values))
    return np.argsort(-abs(values), kind="stable")[:MOST_BARS]


def bars_note(count: int) -> str:
    return f" (the {MOST_BARS} largest of {count:,})" if count > MOST_BARS else ""


def short(label: object) -> str:
    text = printable(label)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def bars(ax: Axes, values: Array, names: Sequence[str], limit: float) -> None:
    places = np.arange(len(values))
    ax.barh(places, values, color=[RED if value > 0 else BLUE for value in values])
    # A name such as "$ spent per $" is text, not a formula.
    ax.set_yticks(places[: len(names)], map(short, names), fontsize=8, parse_math=False)
    ax.set(xlim=(-1.05 * limit, 1.05 * limit), ylim=(len(values) - 0.4, -0.6))
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.tick_params(axis="x", labelsize=8)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
