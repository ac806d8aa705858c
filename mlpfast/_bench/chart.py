"""Bar charts of speeds. Needs matplotlib: the `plot` extra."""

from pathlib import Path
from typing import TYPE_CHECKING

from .._extras import needs_extra
from .report import Run, shared_workloads

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Panel = dict[str, dict[str, float]]  # group of bars -> series -> relative speed
_COLOURS = ("#e4572e", "#3d6a99", "#76a5c9", "#5b9a8b", "#a5c4a0", "#8a7fae", "#b4b9c1")


def draw_bars(path: Path, title: str, note: str, panels: dict[str, Panel], series: list[str]) -> None:
    """Draw panels side by side. A series keeps its colour in all of them, and the first stands out."""
    with needs_extra("plot"):
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

    colours = {name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(series)}
    bars = max(sum(len(group) + 1 for group in panel.values()) for panel in panels.values())
    figure = Figure(figsize=(max(9, 5.5 * len(panels)), 2 + 0.125 * bars), layout="constrained")
    figure.suptitle(title, fontsize=14, fontweight="bold")
    figure.supxlabel(note, fontsize=8.5, color="#555555")
    grid = figure.add_gridspec(2, 1, height_ratios=[0.3, 1 + 0.125 * bars])
    legend, body = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    legend.legend(handles=handles, loc="center", ncols=len(series), frameon=False, handlelength=1)
    for i, (heading, panel) in enumerate(panels.items(), start=1):
        _draw_panel(body.add_subplot(1, len(panels), i), heading, panel, colours)
    figure.savefig(path, dpi=150)


def _draw_panel(axes: Axes, heading: str, panel: Panel, colours: dict[str, str]) -> None:
    for row, group in enumerate(panel.values()):
        height = 0.8 / len(group)
        for i, (name, speed) in enumerate(group.items()):
            bar = axes.barh(row - 0.4 + (i + 0.5) * height, speed, 0.9 * height, color=colours[name])
            weight = "bold" if colours[name] == _COLOURS[0] else "normal"
            label = f"{speed:.{2 if speed < 2 else 1}f}\N{MULTIPLICATION SIGN}"
            axes.bar_label(bar, [label], padding=3, fontsize=7.5, fontweight=weight, color="#333333")
    axes.set_yticks(range(len(panel)), list(panel), fontsize=9)
    axes.set_title(heading, loc="left", fontsize=11, fontweight="bold")
    axes.set(xticks=[], ylim=(len(panel) - 0.5, -0.5))
    axes.margins(x=0.12)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_runs(path: Path, runs: list[Run]) -> None:
    names = [f"{i}: {run['name']}" for i, run in enumerate(runs, start=1)]
    panels: dict[str, Panel] = {}
    for mode, workload in shared_workloads(runs):
        rates = [run["rates"][mode, workload] for run in runs]
        speeds = {name: rate / rates[0] for name, rate in zip(names, rates, strict=True)}
        panels.setdefault(mode.capitalize(), {})[workload] = speeds
    note = "\n".join(
        f"{i}: {run['cpu']}, {run['isa']}, threads: {run['threads']}" for i, run in enumerate(runs, start=1)
    )
    draw_bars(path, "mlpfast's speed, relative to the first run", note, panels, names)
