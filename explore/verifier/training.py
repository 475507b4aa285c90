"""Fine-tunes the verifier on marked traces, or a writer on true ones."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.models.provenance import read_provenance
from explore.prompts.render import as_text, render_turn
from explore.prompts.traces import render_steps, trace_task
from explore.runs.moved_games import model_paths
from explore.runs.run import Run
from explore.settings.schema import Settings, changed
from explore.train.base_model import base_name
from explore.train.rows import Conversation
from explore.train.stage import tune_on
from explore.verifier.gold_traces import TracedStory
from explore.verifier.labels import LabelledTrace, contrast
from explore.verifier.store import SAMPLES, Store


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
    prompted = changed(settings, "target", scoring="letter", system_prompt=settings.verifier.system_prompt)
    await tune_on(run, conversations, changed(prompted, "train", model=_base(settings)), afresh, progress)


async def train_writer(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    conversations = [each for case in store.cases("train")[: settings.limit] for each in _written(case)]
    await tune_on(
        store.writer, conversations, changed(settings, "train", model=_base(settings)), afresh, progress
    )


def _written(case: TracedStory) -> Iterator[Conversation]:
    story = case.story
    for problem in case.problems:
        entry = problem.entry
        asked = render_turn(render_steps(story), trace_task(story, entry.question, entry.options))
        yield Conversation(
            story.id, story.text_hash(), entry.id, "true", ((asked, as_text(problem.trace.text())),)
        )


def _base(settings: Settings) -> str:
    """What the target was first tuned from, if it is a fine-tune of ours."""
    name, seen = base_name(settings), set[str]()
    while not settings.train.model and name not in seen and (provenance := read_provenance(name)):
        seen.add(name)
        paths = model_paths(Path(name).parent.parent)
        name = paths.now(provenance.base) if paths else provenance.base
    if seen and Path(name).is_absolute() and not Path(name).exists():
        raise ExploreError(
            f"The target was tuned from {name}, which is gone. Name its base model with --model."
        )
    return name
