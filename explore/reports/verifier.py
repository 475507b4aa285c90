"""A verifier's data, how well it marks unseen steps, and the accuracy of the best of N traces."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from explore.core.errors import ExploreError
from explore.infer.best_of_n import RULES
from explore.reports.blocks import Block, Column, Grid, Note, counted, percent, points, probability_range
from explore.reports.files import render_figure
from explore.system.files import check_writable, write_output
from explore.verifier.curve import CEILING, MAJORITY, Curve
from explore.verifier.stage import Split
from explore.verifier.training import (
    StepPrediction,
    bin_predictions,
    estimate_accuracy,
    estimate_balanced_accuracy,
    estimate_brier_score,
    measure_calibration_error,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COUNTED = ("stories", "questions", "true", "planted", "sampled", "steps", "wrong")
_HEADINGS = {"steps": "Marks", "wrong": "Of them -"}
_GROUPS: dict[str, Callable[[StepPrediction], bool]] = {
    "all": lambda _: True,
    "right steps": lambda step: step.is_right and not step.is_final,
    "wrong steps": lambda step: not step.is_right and not step.is_final,
    "right final answers": lambda step: step.is_right and step.is_final,
    "wrong final answers": lambda step: not step.is_right and step.is_final,
    "wrong, planted": lambda step: not step.is_right and step.source == "planted",
    "wrong, sampled": lambda step: not step.is_right and step.source == "sampled",
}
_FORMATS = ("png", "svg", "pdf")
_COLOURS = {"avg": "#0072b2", "last": "#e69f00", "min": "#009e73", "prod": "#d55e00"}


def present_traces(counts: Mapping[Split, Counter[str]]) -> Iterator[Block]:
    grid = Grid("traces", ("split", *(Column(key, "count", _HEADINGS.get(key, "")) for key in _COUNTED)))
    for split, tally in counts.items():
        grid.add(split, *(tally.get(name, None if split == "test" else 0) for name in _COUNTED))
    yield grid
    if samples := sum(tally["samples"] for tally in counts.values()):
        unparsable = sum(tally["unparsable"] for tally in counts.values())
        yield Note(
            f"Of {counted(samples, 'sample')}, {unparsable:,} were unparsable. Sampled conversations leave "
            "out those, and any that repeat another.",
            "warning" if 2 * unparsable > samples else "plain",
        )


def assess_quality(predictions: list[StepPrediction]) -> Iterator[Note]:
    overall, balanced = estimate_accuracy(predictions), estimate_balanced_accuracy(predictions)
    base = fmean(step.is_right for step in predictions)
    yield Note(
        f"On {counted(overall.count, 'step')} of {counted(overall.stories, 'unseen story')}, the verifier's "
        f"mark is right for {percent(overall)}. Always saying + is right for {base:.1%}."
    )
    if balanced:
        text = f"Balanced over right and wrong steps, it scores {percent(balanced)}, and chance is 50%."
        yield Note(text) if balanced.is_above(0.5) else Note.warning(f"{text} That is not clearly better.")
    yield Note(
        f"Its Brier score is {probability_range(estimate_brier_score(predictions))}, against "
        f"{base * (1 - base):.3f} for always giving the base rate. Its expected calibration error is "
        f"{measure_calibration_error(bin_predictions(predictions)):.3f}."
    )


def present_quality(predictions: list[StepPrediction]) -> Iterator[Block]:
    grid = Grid("steps", ("steps", "count", Column("baseline", "chance", "Always +"), "accuracy"))
    for name, belongs in _GROUPS.items():
        if members := list(filter(belongs, predictions)):
            always = fmean(step.is_right for step in members)
            grid.add(name, len(members), always, estimate_accuracy(members), strong=name == "all")
    yield grid
    columns = (Column("predicted", "chance"), Column("observed", "share", "Right (95%)"))
    grid = Grid("calibration", ("score", "count", *columns))
    for band in bin_predictions(predictions):
        grid.add(f"{band.low:.1f}-{band.high:.1f}", band.observed.count, band.predicted, band.observed)
    yield grid


def assess_curve(curve: Curve, chosen: str | None = None) -> Iterator[Note]:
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


def present_curve(curve: Curve) -> Iterator[Block]:
    """Each N is a row, so that the table fits any screen."""
    columns = ("rule", Column("n", "count"), "accuracy", Column("gain", "points", "Less majority (95%)"))
    rows = (
        (rule, size, curve.accuracy(rule, size), None if rule == MAJORITY else curve.gain(rule, size))
        for rule in (*RULES, CEILING)
        for size in curve.sizes
    )
    yield Grid("curve", columns, rows, chance=curve.chance)
    unit = "story" if curve.has_stories else "question, since the file does not name every story"
    yield Note.quiet(
        f"{curve.unparsable:,} of {counted(curve.traces, 'trace')} are unparsable and have no vote. A "
        f"question with no vote counts as wrong. Intervals are by {unit}."
    )


def check_plot(path: Path) -> None:
    if path.suffix[1:].lower() not in _FORMATS:
        raise ExploreError(f"--plot {path} should end in {', '.join('.' + form for form in _FORMATS)}.")
    check_writable(path)


def write_plot(curve: Curve, path: Path) -> None:
    write_output(path, render_figure(draw_curve(curve), path.suffix[1:].lower()))


def draw_curve(curve: Curve) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(10, 4.4), layout="constrained")
    titles = {"": "Best trace", "weighted-": "Weighted vote"}
    for axes, (prefix, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        colours = {prefix + name: colour for name, colour in _COLOURS.items()}
        for rule, colour in {CEILING: "#888888", **colours, MAJORITY: "black"}.items():
            shares = [curve.accuracy(rule, size) for size in curve.sizes]
            means = [share.mean for share in shares]
            style = "o--" if rule in (CEILING, MAJORITY) else "o-"
            axes.plot(curve.sizes, means, style, color=colour, label=rule, markersize=3)
            low, high = zip(*(share.interval or (share.mean, share.mean) for share in shares), strict=True)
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
