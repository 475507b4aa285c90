"""Fine-tunes the verifier on marked traces, or a writer on true ones."""

from collections.abc import Iterator
from pathlib import Path

from explore.errors import ExploreError
from explore.models.origin import read_origin
from explore.progress import Progress
from explore.prompts import as_text, render_turn
from explore.runs.run import Run
from explore.settings import Settings, changed
from explore.traces import render_steps, trace_task
from explore.train.base import base_name
from explore.train.dataset import Dataset, conversation_dataset
from explore.train.rows import Conversation, Ruler
from explore.train.stage import fine_tune
from explore.verifier.store import Store
from explore.verifier.truth import Case


async def train_verifier(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    conversations = [
        Conversation(
            case.story.id, case.story.text_hash(), each.question, each.source, each.conversation(case.story)
        )
        for case, marked in store.marked(store.cases("train")[: settings.limit])
        for each in marked
    ]
    prompted = changed(settings, "target", scoring="letter", system_prompt=settings.verifier.system_prompt)
    await _tune(store.run, conversations, prompted, afresh, progress)


async def train_writer(store: Store, settings: Settings, afresh: bool, progress: Progress) -> None:
    conversations = [each for case in store.cases("train")[: settings.limit] for each in _written(case)]
    await _tune(store.writer, conversations, settings, afresh, progress)


def _written(case: Case) -> Iterator[Conversation]:
    story = case.story
    for problem in case.problems:
        entry = problem.entry
        asked = render_turn(render_steps(story), trace_task(story, entry.question, entry.options))
        yield Conversation(
            story.id, story.text_hash(), entry.id, "true", ((asked, as_text(problem.trace.text())),)
        )


async def _tune(
    run: Run, conversations: list[Conversation], settings: Settings, afresh: bool, progress: Progress
) -> None:
    async def build(settings: Settings, ruler: Ruler) -> Dataset:
        return await conversation_dataset(conversations, settings, ruler)

    await fine_tune(run, build, changed(settings, "train", model=_base(settings)), afresh, progress)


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
