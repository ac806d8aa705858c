"""What a network holds: templates, one neuron's sum, and where the parameters are."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .._architecture import Architecture
from .._checks import mismatch, whole
from .._inspection import Explanation, describe_widths, image_shape_of, input_names, reads_inputs
from .._network import MLP
from . import _drawing as draw

_DEFAULT_IMAGES, _DEFAULT_BAR_PANELS = 32, 8


def _chosen_units(units: Iterable[int] | None, width: int, default: int) -> list[int]:
    if units is None:
        return list(range(min(width, default)))
    expected = f"a list of 1 to {draw.MOST_PANELS} units, such as range(16)"
    if not isinstance(units, Iterable):
        raise TypeError(mismatch("units", expected, units))
    chosen = [whole("each of units", unit, 0, width - 1) for unit in islice(units, draw.MOST_PANELS + 1)]
    if not 1 <= len(chosen) <= draw.MOST_PANELS:
        raise ValueError(mismatch("units", expected, units))
    return chosen


def templates(
    net: MLP,
    units: Iterable[int] | None = None,
    *,
    shape: Sequence[int] | None = None,
    fig: Figure | None = None,
) -> Figure:
    """The first layer's weights, a panel for each unit, on one scale centred on zero.

    `units` defaults to the first 32, or the first 8 for bars. `shape` overrides the image shape; a shape
    with one length asks for bars.
    """
    architecture = net.summary().architecture
    if not reads_inputs(architecture):
        raise ValueError(
            "templates are the weights of a dense layer that reads the inputs as they are, and this network "
            "does not start with one; see net.summary()"
        )
    first = architecture.dense_ops[0]
    n_inputs, width = first.inputs, first.outputs
    picture = draw.choose_shape(shape, image_shape_of(net), n_inputs)
    chosen = _chosen_units(units, width, _DEFAULT_IMAGES if picture else _DEFAULT_BAR_PANELS)
    weights = net.weights[0][chosen]
    limit = draw.reach(weights)
    if picture:  # a few extreme weights would leave every picture pale
        limit = float(np.quantile(abs(weights), 0.995)) or limit
    gives_logits = first is architecture.ops[-1] and first.skip < 0
    classes = net.classes if gives_logits and net.output == "softmax" else None
    fig, panels = draw.grid(fig, len(chosen), picture, n_inputs)
    for ax, unit, row in zip(panels, chosen, weights, strict=True):
        title = f"unit {unit}" if classes is None else f"class {draw.short(classes[unit])}"
        ax.set_title(title, fontsize=9, pad=3, parse_math=False)
        if picture:
            image = draw.signed_image(ax, row, picture, limit)
        else:
            shown = draw.strongest(row)
            draw.bars(ax, row[shown], input_names(shown, net.columns, None), limit)
    if picture:
        extend = "both" if limit < abs(weights).max() else "neither"
        fig.colorbar(image, ax=panels, label="weight", shrink=0.85, pad=0.02, aspect=25, extend=extend)
    part = f"{len(chosen)} of its {width:,} units" if len(chosen) < width else "every unit"
    heading = "Templates" if picture else "Weights" + draw.bars_note(n_inputs)
    fig.suptitle(f"{heading} of the first layer: {part}")
    return fig


def explanation(
    parts: Explanation, *, shape: Sequence[int] | None = None, fig: Figure | None = None
) -> Figure:
    """What `net.explain` returned, as three panels: the input, the weights and their product."""
    if not isinstance(parts, Explanation):
        raise TypeError(mismatch("parts", "what net.explain(x) returns", parts))
    terms = parts.contributions
    picture = draw.choose_shape(shape, parts.shape, len(terms))
    shown = draw.strongest(terms)
    fig = draw.figure(fig, 9, 3.5 if picture else 1.6 + 0.22 * len(shown))
    panels = fig.subplots(1, 3)
    titles = ("input $x$", "template $w$" if picture else "weight $w$", r"contribution $w_i \, x_i$")
    for column, values in enumerate((parts.inputs, parts.weights, terms)):
        ax = panels[column]
        ax.set_title(titles[column], fontsize=11)
        if not picture:
            draw.bars(ax, values[shown], [] if column else parts.names(shown), draw.reach(values[shown]))
        elif column:
            fig.colorbar(draw.signed_image(ax, values, picture, draw.reach(values)), ax=ax, shrink=0.7)
        else:
            image = draw.example_image(ax, values, picture)
            if np.ndim(image.get_array()) == 2:  # type: ignore[arg-type]
                fig.colorbar(image, ax=ax, shrink=0.7)
    fig.suptitle(f"Layer {parts.layer}, unit {parts.unit}{'' if picture else draw.bars_note(len(terms))}")
    sign = "-" if parts.bias < 0 else "+"
    total = (
        f"{parts.positive:.4f} (positive) - {abs(parts.negative):.4f} (negative) "
        f"{sign} {abs(parts.bias):.4f} (bias) = {parts.score:.4f} (score)"
    )
    fig.supxlabel(total.replace("-", "\N{MINUS SIGN}"), fontsize=11)
    return fig


def parameter_shares(net: MLP | Sequence[int], *, ax: Axes | None = None) -> Axes:
    """A bar for each array of parameters in a network, or in a chain of bare layer sizes."""
    shape = (
        net.summary().architecture
        if isinstance(net, MLP)
        else Architecture.checked(net, "relu", 0.0, "identity", "float32")
    )
    if not shape.n_parameters:
        raise ValueError("the network has no parameters to draw")
    counts = {}
    for layer, op in enumerate(shape.dense_ops):
        counts[f"weights[{layer}]: {op.outputs} \N{MULTIPLICATION SIGN} {op.inputs}"] = op.inputs * op.outputs
        counts[f"biases[{layer}]: {op.outputs}"] = op.outputs
    for layer, op in enumerate(op for op in shape.ops if op.kind == "norm"):
        counts |= {f"norm {layer} {part}: {op.outputs}": op.outputs for part in ("gains", "biases")}
    total = sum(counts.values())
    shares = [100 * count / total for count in counts.values()]
    ax = draw.axes(ax, 7, min(1.1 + 0.32 * len(counts), 40))
    drawn = ax.barh(list(counts), shares, color=[draw.BLUE, draw.GREY])
    labels = [f"{count:,} ({share:.1f} %)" for count, share in zip(counts.values(), shares, strict=True)]
    ax.bar_label(drawn, labels, padding=4, fontsize=9)
    ax.set(xlim=(0, 130), xticks=range(0, 101, 25), ylim=(len(counts) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(PercentFormatter(symbol=" %"))
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines["bottom"].set_bounds(0, 100)
    ax.set_title(f"The {total:,} parameters of {draw.short(describe_widths(shape))}")
    return ax
