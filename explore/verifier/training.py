"""Fine-tunes the verifier on marked traces, or a writer on true ones.

How well a verifier marks the steps of stories that it was not trained on.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.core.stats import ClusteredMean, Estimate
from explore.infer.best_of_n import StoryTraces, score_steps
from explore.models.identity import read_provenance
from explore.prompts.render import RIGHT, escape_control_tokens, render_turn
from explore.prompts.traces import render_steps, render_trace_task
from explore.runs.manifest import ModelPaths
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.system.files import read_record, write_record
from explore.train.base_model import base_name
from explore.train.dataset import TrainingData
from explore.train.rows import Conversation
from explore.train.stage import fine_tune
from explore.verifier.gold_traces import TracedStory
from explore.verifier.labels import LabelledTrace, contrast
from explore.verifier.stage import SAMPLES, Store


async def train_verifier(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    if SAMPLES in store.run.manifest().stages and not store.run.status(SAMPLES).finished:
        raise ExploreError(
            f"The sampling in {store.run.path} has not finished. Rerun its `explore verifier data` command; "
            "a lower --limit ends it sooner."
        )
    marked = store.marked(store.cases("train")[: settings.limit])
    await _tune_marks(store.run, marked, settings, afresh, progress)


async def train_contrasts(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    """In whole traces, the step that decides the answer is too rare for a small model to learn it."""
    marked = ((case, _contrasts(case, settings.seed)) for case in store.cases("train")[: settings.limit])
    await _tune_marks(store.contrasts, marked, settings, afresh, progress)


def _contrasts(case: TracedStory, seed: int) -> list[LabelledTrace]:
    rng = stream(seed, case.story.id, "contrasts")
    return [each for problem in case.problems for each in contrast(problem, rng)]


async def _tune_marks(
    run: Run,
    marked: Iterable[tuple[TracedStory, list[LabelledTrace]]],
    settings: Settings,
    afresh: bool,
    progress: Progress,
) -> None:
    conversations = [
        Conversation(
            case.story.id, case.story.text_hash(), each.question, each.source, each.conversation(case.story)
        )
        for case, traces in marked
        for each in traces
    ]
    prompted = settings.replace_in("target", scoring="letter", system_prompt=settings.verifier.system_prompt)
    await _tune(run, conversations, prompted, afresh, progress)


async def train_writer(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    conversations = [each for case in store.cases("train")[: settings.limit] for each in _written(case)]
    await _tune(store.writer, conversations, settings, afresh, progress)


async def _tune(
    run: Run, rows: list[Conversation], settings: Settings, afresh: bool, progress: Progress
) -> None:
    from_base = settings.replace_in("train", model=_base(settings))
    await fine_tune(run, TrainingData(conversations=rows), from_base, progress, afresh)


def _written(case: TracedStory) -> Iterator[Conversation]:
    story = case.story
    for problem in case.problems:
        entry = problem.entry
        asked = render_turn(render_steps(story), render_trace_task(story, entry.question, entry.options))
        yield Conversation(
            story.id,
            story.text_hash(),
            entry.id,
            "true",
            ((asked, escape_control_tokens(problem.trace.text())),),
        )


def _base(settings: Settings) -> str:
    """What the target was first tuned from, if it is a fine-tune of ours."""
    name, seen = base_name(settings), set[str]()
    while not settings.train.model and name not in seen and (provenance := read_provenance(name)):
        seen.add(name)
        paths = ModelPaths.of(Path(name).parent.parent)
        name = paths.locate(provenance.base) if paths else provenance.base
    if seen and Path(name).is_absolute() and not Path(name).exists():
        raise ExploreError(
            f"The target was tuned from {name}, which is gone. Name its base model with --model."
        )
    return name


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
            run.store(STAGE, StoryTraces)[case.story.id] = traces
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
    return store.run.training / "markings.json"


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
