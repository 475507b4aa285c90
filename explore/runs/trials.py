"""The trials to answer or to score against: those of any corpus, or a run's accepted items."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from explore.questions.question_file import ChoiceQuestion, write_question_file
from explore.runs.records import Item
from explore.runs.run import Run
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.stories.dyntom import write_story
from explore.stories.json_fields import Field
from explore.stories.story import Story


@dataclass(frozen=True)
class RunTrial:
    id: str
    run: Run

    def story(self) -> Field:
        return Field(write_story(self.run.result(self.id).story), str(self.run.path), self.id)

    def questions(self) -> Field:
        return Field(write_question_file(self.accepted), str(self.run.path), self.id)

    @cached_property
    def accepted(self) -> list[ChoiceQuestion]:
        result = self.run.result(self.id)
        return [as_question(result.story, each.item) for each in self.run.verdicts(result) if each.accepted]


def as_question(story: Story, item: Item) -> ChoiceQuestion:
    return ChoiceQuestion(item.id, item.question, item.texts, item.answer, groups=item.groups(story))


def is_searched(path: Path) -> bool:
    """Such a run has a train/ of its own, and so looks like a workspace."""
    return path.is_dir() and (run := Run(path)).exists() and "search" in run.manifest().stages


def find_test_trials(path: Path, columns: ColumnNames) -> list[corpus.Trial]:
    """Of a workspace, only `test/`."""
    if not is_searched(path):
        return corpus.find_trials(path, ["test"], columns)
    (run := Run(path)).search_settings()
    return [trial for name in run.story_ids() if (trial := RunTrial(name, run)).accepted]
