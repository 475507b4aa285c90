"""The trials to answer or to score against: those of any corpus, or a run's accepted items."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from msgspec import UNSET

from explore.questions.composing import Reference
from explore.runs.records import Item
from explore.runs.run import Run
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import ChoiceQuestion, Story


class ItemOrExample(Protocol):
    """An item, or a training example that was made of one."""

    @property
    def id(self) -> str: ...

    @property
    def reference(self) -> Reference | None: ...


def public_id(item: ItemOrExample) -> str:
    """Its id outside the run. A composed item must not pass for the published question that it stands for."""
    return f"{item.id}_composed" if item.reference else item.id


def as_question(story: Story, item: Item) -> ChoiceQuestion:
    return ChoiceQuestion(public_id(item), item.question, item.texts, item.answer, groups=item.groups(story))


def is_searched(path: Path) -> bool:
    """Such a run has a train/ of its own, and so looks like a workspace."""
    return path.is_dir() and (run := Run(path)).exists() and "search" in run.manifest().stages


def find_test_trials(path: Path, columns: ColumnNames) -> list[corpus.Trial]:
    """Of a workspace, only `test/` is read."""
    if not is_searched(path):
        return corpus.find_trials(path, ["test"], columns)
    (run := Run(path)).search_settings()
    return list(_accepted(run))


def _accepted(run: Run) -> Iterator[LoadedTrial]:
    for result in run.results.values():
        if items := [verdict.item for verdict in run.verdicts(result) if verdict.accepted]:
            story = replace(result.story, sketch=None, given=UNSET)
            questions = [as_question(result.story, item) for item in items]
            yield LoadedTrial.of(story, questions, str(run.path), is_numbered=False)
