"""Fine-tunes the verifier on marked traces, or a writer on true ones."""

from collections.abc import Iterator
from pathlib import Path

from explore.errors import ExploreError
from explore.models.origin import read_origin
from explore.progress import Progress
from explore.prompts import as_text, render_turn
from explore.settings import Settings, changed
from explore.traces import render_steps, trace_task
from explore.train.base import base_name
from explore.train.rows import Conversation
from explore.train.stage import tune_on
from explore.verifier.store import SAMPLES, Store
from explore.verifier.truth import Case


async def train_verifier(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    if SAMPLES in store.run.manifest().stages and not store.run.status(SAMPLES).finished:
        raise ExploreError(
            f"The sampling in {store.run.path} has not finished. Rerun its `explore verifier data` command; "
            "a lower --limit ends it sooner."
        )
    conversations = [
        Conversation(
            case.story.id, case.story.text_hash(), each.question, each.source, each.conversation(case.story)
        )
        for case, marked in store.marked(store.cases("train")[: settings.limit])
        for each in marked
    ]
    prompted = changed(settings, "target", scoring="letter", system_prompt=settings.verifier.system_prompt)
    await tune_on(
        store.run, conversations, changed(prompted, "train", model=_base(settings)), afresh, progress
    )


async def train_writer(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    conversations = [each for case in store.cases("train")[: settings.limit] for each in _written(case)]
    await tune_on(
        store.writer, conversations, changed(settings, "train", model=_base(settings)), afresh, progress
    )


def _written(case: Case) -> Iterator[Conversation]:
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
    while not settings.train.model and name not in seen and (origin := read_origin(name)):
        seen.add(name)
        name = origin.base
    if seen and Path(name).is_absolute() and not Path(name).exists():
        raise ExploreError(
            f"The target was tuned from {name}, which is gone. Name its base model with --model."
        )
    return name
