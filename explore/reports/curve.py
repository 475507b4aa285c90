"""Accuracy against N, as tables and as a plot."""

import base64
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from explore.core.errors import ExploreError
from explore.infer.aggregation import RULES
from explore.reports.blocks import Block, Column, Grid, Note, Picture
from explore.reports.charts import saved
from explore.reports.formatting import counted, percent, points
from explore.system.files import check_writable
from explore.system.outputs import write_output
from explore.verifier.curve import CEILING, MAJORITY, Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
_COLOURS = {"avg": "#0072b2", "last": "#e69f00", "min": "#009e73", "prod": "#d55e00"}


def curve_findings(curve: Curve, chosen: str | None = None) -> Iterator[Note]:
    size = curve.sizes[-1]
    majority, ceiling = curve.accuracy(MAJORITY, size), curve.accuracy(CEILING, size)
    chance = "" if curve.chance is None else f" Chance is {curve.chance:.1%}."
    yield Note(
        f"On {counted(majority.count, 'question')} with N={size}, majority vote gets {percent(majority)}, "
        f"and some trace is right for {percent(ceiling)}.{chance}"
    )
    if chosen:
        yield Note(
            f"The rule chosen on other questions is {chosen}. It gets "
            f"{percent(curve.accuracy(chosen, size))}, {points(curve.gain(chosen, size))} points against "
            "majority vote."
        )
    else:
        yield Note(
            "The best rule here owes something to luck. Choose one on other questions, with --choose-on."
        )


def curve_blocks(curve: Curve) -> Iterator[Block]:
    """Each N is a row, so that the table fits any screen."""
    columns = (
        Column("rule", "Rule"),
        Column("n", "N", "count"),
        Column("accuracy", "Accuracy (95%)", "share"),
    )
    grid = Grid("curve", (*columns, Column("gain", "Less majority (95%)", "points")), curve.chance)
    for rule in (*RULES, CEILING):
        for size in curve.sizes:
            grid.add(
                rule, size, curve.accuracy(rule, size), None if rule == MAJORITY else curve.gain(rule, size)
            )
    yield grid
    unit = "story" if curve.has_stories else "question, since the file does not name every story"
    yield Note(
        f"{curve.unparsable:,} of {counted(curve.traces, 'trace')} are unparsable and have no vote. A "
        f"question with no vote counts as wrong. Intervals are by {unit}.",
        "quiet",
    )


def curve_picture(curve: Curve) -> Picture:
    data = base64.b64encode(saved(_drawn(curve), "svg")).decode()
    description = "Accuracy against N. The table below has the figures."
    return Picture("curve_plot", f"data:image/svg+xml;base64,{data}", description, partial(_drawn, curve))


def check_plot(path: Path) -> None:
    if path.suffix[1:].lower() not in _FORMATS:
        raise ExploreError(f"--plot {path} should end in {', '.join('.' + each for each in _FORMATS)}.")
    check_writable(path)


def write_plot(curve: Curve, path: Path) -> None:
    write_output(path, saved(_drawn(curve), path.suffix[1:].lower()))


def _drawn(curve: Curve) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    panels = zip(
        figure.subplots(1, 2, sharey=True), ("", "weighted-"), ("Best trace", "Weighted vote"), strict=True
    )
    for axes, prefix, title in panels:
        lines = {
            CEILING: "#888888",
            **{prefix + name: each for name, each in _COLOURS.items()},
            MAJORITY: "black",
        }
        for rule, colour in lines.items():
            figures = [curve.accuracy(rule, size) for size in curve.sizes]
            style = "o--" if rule in (CEILING, MAJORITY) else "o-"
            axes.plot(
                curve.sizes, [each.mean for each in figures], style, color=colour, label=rule, markersize=3
            )
            low, high = zip(*(each.interval or (each.mean, each.mean) for each in figures), strict=True)
            axes.fill_between(curve.sizes, low, high, color=colour, alpha=0.07, linewidth=0)
        if curve.chance is not None:
            axes.axhline(curve.chance, color="#888888", linestyle=":", label="chance")
        axes.set(xscale="log", xlabel="Traces sampled (N)", title=title)
        axes.set_xticks(curve.sizes, list(map(str, curve.sizes)))
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(fontsize="small", ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)
    figure.axes[0].set_ylabel("Accuracy, with 95% bands")
    return figure
