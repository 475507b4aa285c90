"""A verifier's data, and how well it marks unseen steps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from explore.reports.blocks import ACCURACY, COUNT, Block, Column, Grid, Note
from explore.reports.formatting import counted, percent, probability_range
from explore.verifier import evaluation
from explore.verifier.evaluation import StepPrediction
from explore.verifier.store import Split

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
    overall, balanced = evaluation.accuracy(predictions), evaluation.balanced_accuracy(predictions)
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
        f"Its Brier score is {probability_range(evaluation.brier_score(predictions))}, against "
        f"{base * (1 - base):.3f} for always giving the base rate. Its expected calibration error is "
        f"{evaluation.calibration_error(evaluation.calibration(predictions)):.3f}."
    )


def quality_blocks(predictions: list[StepPrediction]) -> Iterator[Block]:
    grid = Grid(
        "steps", (Column("steps", "Steps"), COUNT, Column("baseline", "Always +", "chance"), ACCURACY)
    )
    for name, belongs in _GROUPS.items():
        if members := list(filter(belongs, predictions)):
            always = fmean(each.is_right for each in members)
            grid.add(name, len(members), always, evaluation.accuracy(members), strong=name == "all")
    yield grid
    columns = (Column("predicted", "Predicted", "chance"), Column("observed", "Right (95%)", "share"))
    grid = Grid("calibration", (Column("score", "Score"), COUNT, *columns))
    for each in evaluation.calibration(predictions):
        grid.add(f"{each.low:.1f}-{each.high:.1f}", each.observed.count, each.predicted, each.observed)
    yield grid
