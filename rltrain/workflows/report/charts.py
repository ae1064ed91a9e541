"""Curves as inline SVG.

No name enters a chart, where matplotlib would read `$` as maths and lack most scripts. The titles
and the legend are the page's own.
"""

import io
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rltrain.specs import Array
from rltrain.workflows.report.configs import Config
from rltrain.workflows.report.estimates import aligned, line_of
from rltrain.workflows.report.runs import LESSON

COLOURS = ("#3b76e0", "#ec7a22", "#14a085", "#d6457f", "#8e63d9", "#b59a00", "#2aa9d2", "#808893")
DASHES = ("solid", "dashed", "dotted")  # as both matplotlib and CSS name them
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.02,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.markersize": 4,
}


def colour_of(config: Config) -> str:
    return COLOURS[config.number % len(COLOURS)]


def dashes_of(config: Config) -> str:
    return DASHES[config.number // len(COLOURS) % len(DASHES)]


def draw(configs: Sequence[Config], behavior: str, tag: str, axis: str) -> Markup:
    """Draw one tag against `step` or `seconds`, with a line for each config."""
    lines = [[line_of(curve, axis) for curve in each.curves(behavior, tag)] for each in configs]
    label, unit = "steps", 1
    if axis == "seconds":
        longest = max(x[-1] for seeds in lines for x, _ in seeds)
        units = [("hours", 3600), ("minutes", 60)]
        name, unit = next((each for each in units if longest > 3 * each[1]), ("seconds", 1))
        label = f"{name} of training"

    with style.context(["default", STYLE]):
        figure = Figure(figsize=(5.2, 3.2), layout="constrained")
        axes = figure.subplots()
        for config, seeds in zip(configs, lines, strict=True):
            if seeds:
                _plot(axes, config, [line / [[unit], [1]] for line in seeds])
        axes.set(xlabel=label, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "step" else "{x:g}")
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        whole = tag.startswith(LESSON)
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole))
        file = io.StringIO()
        figure.savefig(file, format="svg", transparent=True)
    drawing = file.getvalue()
    box = " ".join(f"{points:g}" for points in (0, 0, *figure.get_size_inches() * 72))
    # Without its header, and with classes for ids, which would repeat from chart to chart.
    body = drawing.partition("</metadata>")[2].replace('<g id="', '<g class="')
    return Markup(f'<svg viewBox="{box}" aria-hidden="true">{body}')


def _plot(axes: Axes, config: Config, seeds: Sequence[Array]) -> None:
    look: dict[str, Any] = {"color": colour_of(config), "gid": f"series config-{config.number}"}

    def line(x: Array, y: Array, **more: Any) -> None:
        axes.plot(x, y, marker="o" if len(x) == 1 else "", ls=dashes_of(config), **look, **more)

    x, values = aligned(seeds)
    if len(seeds) > 1:
        axes.fill_between(x, values.min(0), values.max(0), alpha=0.16, linewidth=0, **look)
        for seed in seeds:
            line(*seed, linewidth=0.6, alpha=0.4)
    line(x, values.mean(0), linewidth=1.9, zorder=3)
