"""A verifier's data, and how well it marks unseen steps.

Accuracy against N, as tables and as a plot.
"""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from explore.core.errors import ExploreError
from explore.infer.best_of_n import RULES
from explore.reports.blocks import (
    ACCURACY,
    COUNT,
    Block,
    Column,
    Grid,
    Note,
    Picture,
    counted,
    percent,
    points,
    probability_range,
)
from explore.reports.table_files import saved
from explore.system.files import check_writable, write_output
from explore.verifier.curve import CEILING, MAJORITY, Curve
from explore.verifier.stage import Split
from explore.verifier.training import (
    StepPrediction,
    accuracy,
    balanced_accuracy,
    brier_score,
    calibration,
    calibration_error,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_COUNTED = {
    "stories": "Stories",
    "questions": "Questions",
    "true": "True",
    "planted": "Planted",
    "sampled": "Sampled",
    "steps": "Marks",
    "wrong": "Of them -",
}
_GROUPS: dict[str, Callable[[StepPrediction], bool]] = {
    "all": lambda _: True,
    "right steps": lambda each: each.is_right and not each.is_final,
    "wrong steps": lambda each: not each.is_right and not each.is_final,
    "right final answers": lambda each: each.is_right and each.is_final,
    "wrong final answers": lambda each: not each.is_right and each.is_final,
    "wrong, planted": lambda each: not each.is_right and each.source == "planted",
    "wrong, sampled": lambda each: not each.is_right and each.source == "sampled",
}


def data_blocks(counts: Mapping[Split, Counter[str]]) -> Iterator[Block]:
    grid = Grid("traces", (Column("split", "Split"), *(Column(*each, "count") for each in _COUNTED.items())))
    for split, each in counts.items():
        grid.add(split, *(each.get(name, None if split == "test" else 0) for name in _COUNTED))
    yield grid
    if samples := sum(each["samples"] for each in counts.values()):
        unparsable = sum(each["unparsable"] for each in counts.values())
        yield Note(
            f"Of {counted(samples, 'sample')}, {unparsable:,} were unparsable. Sampled conversations leave "
            "out those, and any that repeat another.",
            "warning" if 2 * unparsable > samples else "plain",
        )


def quality_findings(predictions: list[StepPrediction]) -> Iterator[Note]:
    overall, balanced = accuracy(predictions), balanced_accuracy(predictions)
    base = fmean(each.is_right for each in predictions)
    yield Note(
        f"On {counted(overall.count, 'step')} of {counted(overall.stories, 'unseen story')}, the verifier's "
        f"mark is right for {percent(overall)}. Always saying + is right for {base:.1%}."
    )
    if balanced:
        doubt = "" if balanced.is_above(0.5) else " That is not clearly better."
        yield Note(
            f"Balanced over right and wrong steps, it scores {percent(balanced)}, and chance is 50%.{doubt}",
            "warning" if doubt else "plain",
        )
    yield Note(
        f"Its Brier score is {probability_range(brier_score(predictions))}, against "
        f"{base * (1 - base):.3f} for always giving the base rate. Its expected calibration error is "
        f"{calibration_error(calibration(predictions)):.3f}."
    )


def quality_blocks(predictions: list[StepPrediction]) -> Iterator[Block]:
    grid = Grid(
        "steps", (Column("steps", "Steps"), COUNT, Column("baseline", "Always +", "chance"), ACCURACY)
    )
    for name, belongs in _GROUPS.items():
        if members := list(filter(belongs, predictions)):
            always = fmean(each.is_right for each in members)
            grid.add(name, len(members), always, accuracy(members), strong=name == "all")
    yield grid
    columns = (Column("predicted", "Predicted", "chance"), Column("observed", "Right (95%)", "share"))
    grid = Grid("calibration", (Column("score", "Score"), COUNT, *columns))
    for each in calibration(predictions):
        grid.add(f"{each.low:.1f}-{each.high:.1f}", each.observed.count, each.predicted, each.observed)
    yield grid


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
