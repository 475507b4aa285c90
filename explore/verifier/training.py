"""Trains the verifier or a writer of traces, and measures how well the verifier marks unseen stories."""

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
from explore.verifier.stage import SAMPLES, VerifierDirectory
from explore.verifier.traces import make_contrast

STAGE = "quality"
# It lies beside the model, so that it is set aside with it.
_PREDICTIONS_FILE = "markings.json"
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


async def train_verifier(
    store: VerifierDirectory, settings: Settings, afresh: bool, progress: Progress
) -> None:
    if SAMPLES in store.run.manifest().stages and not store.run.status(SAMPLES).finished:
        raise ExploreError(
            f"The sampling in {store.run.path} has not finished. Rerun its `explore verifier data` command; "
            "a lower --limit ends it sooner."
        )
    labelled = store.label(store.cases("train")[: settings.limit])
    rows = [trace.conversation(case.story) for case, traces in labelled for trace in traces]
    await _tune(store.run, rows, _prompt_as_verifier(settings), afresh, progress)


async def train_contrasts(
    store: VerifierDirectory, settings: Settings, afresh: bool, progress: Progress
) -> None:
    """In whole traces, the step that decides the answer is too rare for a small model to learn it."""
    rows: list[Conversation] = []
    for case in store.cases("train")[: settings.limit]:
        rng = stream(settings.seed, case.story.id, "contrasts")
        for problem in case.problems:
            rows += (trace.conversation(case.story) for trace in make_contrast(problem, rng))
    await _tune(store.contrasts, rows, _prompt_as_verifier(settings), afresh, progress)


async def train_writer(
    store: VerifierDirectory, settings: Settings, afresh: bool, progress: Progress
) -> None:
    rows = []
    for case in store.cases("train")[: settings.limit]:
        for problem in case.problems:
            story, entry = case.story, problem.entry
            asked = render_turn(render_steps(story), render_trace_task(story, entry.question, entry.options))
            answer = escape_control_tokens(problem.trace.text())
            rows.append(Conversation(story.id, story.text_hash(), entry.id, "true", ((asked, answer),)))
    await _tune(store.writer, rows, settings, afresh, progress)


async def measure_quality(
    store: VerifierDirectory, settings: Settings, progress: Progress
) -> list[StepPrediction]:
    """Scores the valid stories. A turn that several traces share counts once, for the first of them."""
    run, cases = store.run, list(store.label(store.cases("valid")[: settings.limit]))
    with run.locked():
        for case, traces in cases:
            turns = tuple(trace.turns for trace in traces)
            run.store(STAGE, StoryTraces)[case.story.id] = StoryTraces(render_steps(case.story), turns)
        scored = await score_steps(run, STAGE, [case.story.id for case, _ in cases], settings, progress)
        by_turn: dict[object, StepPrediction] = {}
        for case, traces in cases:
            for trace, scores in zip(traces, scored[case.story.id].scores, strict=True):
                for at, (mark, score) in enumerate(zip(trace.marks, scores, strict=True)):
                    is_final = trace.turns[at].startswith("Final Answer")
                    prediction = StepPrediction(case.story.id, trace.source, is_final, mark == RIGHT, score)
                    by_turn.setdefault((case.story.id, trace.turns[: at + 1]), prediction)
        write_record(run.training / _PREDICTIONS_FILE, predictions := list(by_turn.values()))
    return predictions


def read_step_predictions(store: VerifierDirectory) -> list[StepPrediction]:
    path = store.run.training / _PREDICTIONS_FILE
    return read_record(path, list[StepPrediction]) if path.exists() else []


def estimate_accuracy(steps: list[StepPrediction]) -> Estimate:
    return ClusteredMean((step.story, step.is_hit) for step in steps).share()


def estimate_balanced_accuracy(steps: list[StepPrediction]) -> Estimate | None:
    right = ClusteredMean((step.story, step.is_hit) for step in steps if step.is_right)
    wrong = ClusteredMean((step.story, step.is_hit) for step in steps if not step.is_right)
    if not (right and wrong):
        return None
    return ClusteredMean.jointly(lambda first, second: (first + second) / 2, right, wrong).within(0, 1)


def estimate_brier_score(steps: list[StepPrediction]) -> Estimate:
    errors = ClusteredMean((step.story, (step.p_right - step.is_right) ** 2) for step in steps)
    return errors.mean().within(0, 1)


def bin_predictions(steps: list[StepPrediction]) -> list[Bin]:
    bins = []
    for at in range(_BINS):
        if members := [step for step in steps if min(_BINS - 1, int(step.p_right * _BINS)) == at]:
            predicted = sum(step.p_right for step in members) / len(members)
            observed = ClusteredMean((step.story, step.is_right) for step in members).share()
            bins.append(Bin(at / _BINS, (at + 1) / _BINS, predicted, observed))
    return bins


def measure_calibration_error(bins: list[Bin]) -> float:
    """Returns the mean gap between what was predicted and what was observed."""
    gaps = sum(abs(band.predicted - band.observed.mean) * band.observed.count for band in bins)
    return gaps / sum(band.observed.count for band in bins)


def _prompt_as_verifier(settings: Settings) -> Settings:
    return settings.replace_in("target", scoring="letter", system_prompt=settings.verifier.system_prompt)


async def _tune(
    run: Run, rows: list[Conversation], settings: Settings, afresh: bool, progress: Progress
) -> None:
    from_base = settings.replace_in("train", model=_find_base(settings))
    await fine_tune(run, TrainingData(conversations=rows), from_base, progress, afresh)


def _find_base(settings: Settings) -> str:
    """Returns what the target was first tuned from, if it is a fine-tune of ours."""
    name, seen = base_name(settings), set[str]()
    while not settings.train.model and name not in seen and (provenance := read_provenance(name)):
        seen.add(name)
        paths = ModelPaths.of(Path(name).parent.parent)
        name = paths.locate(provenance.base) if paths else provenance.base
    if seen and Path(name).is_absolute() and not Path(name).exists():
        cure = "Name its base model with --model."
        raise ExploreError(f"The target was tuned from {name}, which is gone. {cure}")
    return name
