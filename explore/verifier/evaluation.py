"""How well a verifier marks the steps of stories that it was not trained on."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from explore.core.progress import Progress
from explore.core.stats import ClusteredMean, Estimate
from explore.infer.step_scoring import StoryTraces, score_steps
from explore.prompts.render import RIGHT
from explore.prompts.traces import render_steps
from explore.runs.training import TrainingFiles
from explore.settings.schema import Settings
from explore.system.files import read_record, write_record
from explore.verifier.store import Store

STAGE = "quality"
_BINS = 10


@dataclass(frozen=True)
class StepPrediction:
    """One turn. `p_right` is the verifier's probability of `+`."""

    story: str
    source: str
    is_final: bool
    is_right: bool
    p_right: float

    @property
    def is_hit(self) -> bool:
        return (self.p_right >= 0.5) == self.is_right


@dataclass(frozen=True)
class Bin:
    low: float
    high: float
    predicted: float
    observed: Estimate


async def measure_quality(store: Store, settings: Settings, progress: Progress) -> list[StepPrediction]:
    """On the valid stories. A turn that several traces share counts once, for the first of them."""
    run, cases = store.run, list(store.marked(store.cases("valid")[: settings.limit]))
    with run.locked():
        for case, marked in cases:
            traces = StoryTraces(render_steps(case.story), tuple(each.turns for each in marked))
            run.save_story_record(STAGE, case.story.id, traces)
        scored = await score_steps(run, STAGE, [case.story.id for case, _ in cases], settings, progress)
        predictions: dict[object, StepPrediction] = {}
        for case, marked in cases:
            name = case.story.id
            for each, scores in zip(marked, scored[name].scores, strict=True):
                for at, (mark, score) in enumerate(zip(each.marks, scores, strict=True)):
                    is_final = each.turns[at].startswith("Final Answer")
                    prediction = StepPrediction(name, each.source, is_final, mark == RIGHT, score)
                    predictions.setdefault((name, each.turns[: at + 1]), prediction)
        write_record(_predictions_file(store), found := list(predictions.values()))
    return found


def stored_predictions(store: Store) -> list[StepPrediction]:
    path = _predictions_file(store)
    return read_record(path, list[StepPrediction]) if path.exists() else []


def _predictions_file(store: Store) -> Path:
    """Beside the model, so that they are set aside with it."""
    return TrainingFiles(store.run) / "markings.json"


def accuracy(predictions: list[StepPrediction]) -> Estimate:
    return ClusteredMean((each.story, each.is_hit) for each in predictions).share()


def balanced_accuracy(predictions: list[StepPrediction]) -> Estimate | None:
    sides = [
        ClusteredMean((each.story, each.is_hit) for each in predictions if each.is_right == side)
        for side in (True, False)
    ]
    return (
        ClusteredMean.jointly(lambda right, wrong: (right + wrong) / 2, *sides).within(0, 1)
        if all(sides)
        else None
    )


def brier_score(predictions: list[StepPrediction]) -> Estimate:
    return (
        ClusteredMean((each.story, (each.p_right - each.is_right) ** 2) for each in predictions)
        .mean()
        .within(0, 1)
    )


def calibration(predictions: list[StepPrediction]) -> list[Bin]:
    bins: dict[int, list[StepPrediction]] = defaultdict(list)
    for each in predictions:
        bins[min(_BINS - 1, int(each.p_right * _BINS))].append(each)
    return [
        Bin(
            at / _BINS,
            (at + 1) / _BINS,
            sum(each.p_right for each in members) / len(members),
            ClusteredMean((each.story, each.is_right) for each in members).share(),
        )
        for at, members in sorted(bins.items())
    ]


def calibration_error(bins: list[Bin]) -> float:
    """The mean gap between what was predicted and what was observed."""
    gaps = sum(abs(each.predicted - each.observed.mean) * each.observed.count for each in bins)
    return gaps / sum(each.observed.count for each in bins)
