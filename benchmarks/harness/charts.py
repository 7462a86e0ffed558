"""Bar charts of ratios."""

from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from harness.results import RATIO, amount, duration
from harness.tool_rows import BEHIND, LOCAL, PLAIN, RUN

COLOURS = {"briskfs": "#1f6fb2", "others": "#a9b0b8", "the limit": "#e0a030"}
OURS, OTHERS, LIMIT = COLOURS
TOOL_COLOURS = {PLAIN: "#a9b0b8", RUN: "#7db3dd", BEHIND: "#1f6fb2", LOCAL: "#e0a030"}
INCHES_PER_BAR = 0.27
TARGET = {"color": "#c0392b", "marker": "^", "markersize": 5, "linestyle": "", "zorder": 3}


class Bar(NamedTuple):
    label: str
    ratio: float
    kind: str = OURS
    target: float | None = None


def _draw(axes, title, bars):
    places = range(len(bars))
    axes.barh(places, [b.ratio for b in bars], 0.72, color=[COLOURS[b.kind] for b in bars])
    axes.axvline(1, color="#444444", linewidth=0.8, linestyle=":")
    for place, bar in enumerate(bars):
        if bar.target:
            axes.plot(bar.target, place + 0.38, **TARGET)
        axes.annotate(
            amount(bar.ratio),
            (bar.ratio, place),
            (4, 0),
            textcoords="offset points",
            va="center",
            fontsize=9,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0},
            zorder=2.5,
        )
    axes.set_yticks(places, [bar.label.replace("`", "") for bar in bars], fontsize=9)
    axes.set_ylim(len(bars) - 0.4, -0.6)
    axes.set_title(title.replace("`", ""), loc="left", fontsize=10, fontweight="bold")
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def save(path, panels, one_scale):
    """Draws `panels`, a dict of bars by title, one below another."""
    heights = [len(bars) for bars in panels.values()]
    figure = Figure(
        (9, INCHES_PER_BAR * sum(heights) + 0.45 * len(panels) + 0.45), layout="constrained"
    )
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    every = [bar for bars in panels.values() for bar in bars]
    for axes, (title, bars) in zip(grid[:, 0], panels.items(), strict=True):
        _draw(axes, title, bars)
        ends = [max(1, bar.ratio, bar.target or 0) for bar in (every if one_scale else bars)]
        axes.set_xlim(0, 1.14 * max(ends))
    kinds = {bar.kind for bar in every}
    keys = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items() if kind in kinds]
    keys.append(
        Line2D([], [], color="#444444", linestyle=":", label=f"the baseline's speed, 1{RATIO}")
    )
    if any(bar.target for bar in every):
        keys.append(Line2D([], [], label="target", **TARGET))
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.savefig(path, dpi=120, metadata={"Software": None})


def save_tools(path, title, tools):
    """Draws the times of `tools`, which are `ToolRow`s, in two columns. Each has its own scale."""
    lines = -(-len(tools) // 2)
    figure = Figure((9, 1.05 * lines + 0.85), layout="constrained")
    grid = figure.subplots(lines, 2, squeeze=False).flatten()
    for axes in grid:
        axes.set_axis_off()
    for axes, tool in zip(grid, tools, strict=False):
        for place, (name, colour) in enumerate(TOOL_COLOURS.items()):
            seconds = tool.race.seconds[name]
            label = f"{seconds:.1f} s" if seconds >= 0.095 else duration(seconds)
            if name in (RUN, BEHIND):
                label += f"   {tool.gain(name):.1f}{RATIO}, {round(tool.removed(name) * 100)}%"
            axes.barh(place, seconds, 0.8, color=colour)
            axes.annotate(
                label, (seconds, place), (4, 0), textcoords="offset points", va="center", fontsize=9
            )
        axes.set_xlim(0, 1.45 * max(tool.race.seconds[name] for name in TOOL_COLOURS))
        axes.set_ylim(len(TOOL_COLOURS) - 0.4, -0.6)
        axes.set_title(tool.title, loc="left", fontsize=10, fontweight="bold", pad=2)
    note = "Each label gives the time, the speed-up, and the share of the network's cost removed."
    figure.suptitle(f"{title}\n{note}", fontsize=10)
    keys = [Patch(color=colour, label=name) for name, colour in TOOL_COLOURS.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    figure.savefig(path, dpi=120, metadata={"Software": None})
