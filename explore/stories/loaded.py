"""A story and its questions, as every reader but DynToM's yields them."""

import hashlib
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from explore.stories.dyntom import write_story
from explore.stories.json_fields import Field, plain_text
from explore.stories.story import ChoiceQuestion, Story

HASH_MARK = "@"


@dataclass(frozen=True)
class LoadedTrial:
    """A story of a table, a benchmark or a run. `source` names a table's set in `CHOICE_SETS`.

    `name` is the story's name in a file of answers. It has a hash of what is asked, so that answers to one
    file or run never pass for another's.
    """

    id: str
    name: str
    file: str
    content: tuple[Story, list[ChoiceQuestion]]
    source: str | None = None

    @classmethod
    def of(
        cls, story: Story, questions: Sequence[ChoiceQuestion], file: str, *, is_numbered: bool
    ) -> "LoadedTrial":
        """A story that is only numbered has its text in the hash. A run and its exports share their ids."""
        name = f"{story.id}{HASH_MARK}{_hash(story if is_numbered else None, questions)}"
        return cls(story.id, name, file, (story, list(map(_on_lines, questions))))

    def story(self) -> Field:
        """The content of a `story.json` for it."""
        return Field(write_story(self.content[0]), self.file, self.id)


def _on_lines(asked: ChoiceQuestion) -> ChoiceQuestion:
    question, *options = (" ".join(plain_text(text).split()) for text in (asked.question, *asked.options))
    return replace(asked, question=question, options=tuple(options))


def _hash(story: Story | None, questions: Sequence[ChoiceQuestion]) -> str:
    """Stored answers are matched by it, so the shape of what is hashed must never change."""
    told: object = ""
    if story:
        [scenario] = story.scenarios
        text = {"background": scenario.background, "dialogue": [turn.line for turn in scenario.dialogue]}
        told = {"main character": story.main_character, "story": [text]}
    asked = [
        (own.question, [f"{string.ascii_lowercase[at]}. {text}" for at, text in enumerate(own.options)])
        for own in questions
    ]
    return hashlib.sha256(" ".join(msgspec.json.encode([told, asked]).decode().split()).encode()).hexdigest()[
        :8
    ]
