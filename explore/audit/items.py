"""The items that an audit looks at, from a run or from a folder of trials."""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

from explore.core.errors import DataError, ExploreError
from explore.core.seeds import shuffled, stream
from explore.infer.answer_key import first_group, read_key
from explore.infer.stage import story_questions_in
from explore.prompts.render import Prompt, render_story
from explore.questions.composing import find_quoted_scenario
from explore.questions.features import Options, StoryWords
from explore.questions.types import ALL_TYPES
from explore.runs.records import Item
from explore.runs.run import Run
from explore.stories import corpus
from explore.stories.columns import ColumnNames
from explore.stories.story import ChoiceQuestion, Scenario, Story

_HEADING = re.compile(r"^Scenario \d+$", re.MULTILINE)


@dataclass(frozen=True)
class AuditItem:
    """An unlettered file gives the answer no letter. `story_hash` is that of the story's text.

    `anchor` is the number of the scenario that a composed question starts from, if that is known.
    """

    story: str
    id: str
    type: str
    prompt: Prompt
    answer: int
    words: StoryWords
    story_hash: str
    lettered: bool = True
    anchor: int | None = None

    @property
    def options(self) -> tuple[str, ...]:
        return self.prompt.options

    def without_story(self) -> "AuditItem":
        return replace(self, prompt=replace(self.prompt, context=""), words=StoryWords(frozenset(), ()))

    def unkeyed(self) -> Options:
        """All that a solver gets to see."""
        return Options(self.prompt.question, self.options, self.words, self.anchor)


class ItemName(NamedTuple):
    story: str
    id: str
    type: str


Typed = TypeVar("Typed", AuditItem, ItemName)


class ItemNames:
    """A run's accepted items, by name alone. The few that an audit draws are read again."""

    def __init__(self) -> None:
        self.names: list[ItemName] = []
        self._digest = hashlib.sha256()

    def add(self, story: str, items: Iterable[Item]) -> None:
        for item in items:
            self.names.append(ItemName(story, sys.intern(item.id), sys.intern(item.type)))
            composed = [item.question] if item.reference else []
            self._digest.update(_hashed(story, item.id, item.answer, [*item.texts, *composed]))

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()


def read_named(run: Run, names: Iterable[ItemName]) -> Iterator[AuditItem]:
    for story, group in groupby(names, lambda name: name.story):
        result, wanted = run.results[story], {name.id for name in group}
        items = (each.item for each in run.verdicts(result) if each.item.id in wanted)
        yield from audit_items_of(result.story, items)


def audit_items_of(story: Story, items: Iterable[Item]) -> list[AuditItem]:
    context, words, story_hash = render_story(story), StoryWords.of(story), story.text_hash()
    return [
        AuditItem(
            story.id,
            item.id,
            item.type,
            Prompt(context, item.question, item.texts),
            item.answer,
            words,
            story_hash,
            anchor=item.reference.anchor.scenario if item.reference else None,
        )
        for item in items
    ]


def audit_items_in(
    folder: Path, skipped: list[DataError], columns: ColumnNames | None = None
) -> list[AuditItem]:
    items = [
        each
        for story, questions in story_questions_in(folder, skipped, columns)
        for each in _in_question_file(story, questions)
    ]
    if not items:
        raise corpus.nothing_usable_error(folder, skipped)
    return _answered(items, folder, columns) if any(each.answer < 0 for each in items) else items


def by_type(items: Iterable[Typed]) -> dict[str, list[Typed]]:
    groups: dict[str, list[Typed]] = defaultdict(list)
    for item in items:
        groups[item.type].append(item)
    known: list[str] = [name for name in ALL_TYPES if name in groups]
    return {name: groups[name] for name in (*known, *groups)}


def sampled(items: Sequence[Typed], each_type: int, seed: int) -> list[Typed]:
    """In their first order, which keeps a story's items together."""
    rng = stream(seed, "audit")
    drawn = {
        each for group in by_type(items).values() for each in rng.sample(group, min(each_type, len(group)))
    }
    return [each for each in items if each in drawn]


def sampled_like(chosen: Sequence[AuditItem], items: Sequence[AuditItem], seed: int) -> list[AuditItem]:
    """As many of `items` as were chosen of each type and number of options, so that chance is the same."""
    rng, forms = stream(seed, "baseline"), defaultdict[tuple[str, int], list[AuditItem]](list)
    for item in shuffled(items, rng):
        forms[item.type, len(item.options)].append(item)
    return [forms[item.type, len(item.options)].pop() for item in chosen]


def fingerprint(items: Iterable[AuditItem]) -> str:
    digest = hashlib.sha256()
    for each in items:
        composed = [each.prompt.question] if each.anchor else []
        digest.update(_hashed(each.story, each.id, each.answer, [*each.options, *composed]))
    return digest.hexdigest()


def _hashed(story: str, name: str, answer: int, texts: Sequence[str]) -> bytes:
    """A plain question's text follows from its id. A composed one's does not, so it is among `texts`."""
    return "\0".join((story, name, str(answer), *texts, "")).encode()


def _in_question_file(story: Story, questions: Iterable[ChoiceQuestion]) -> Iterator[AuditItem]:
    """An answer that the file lacks is -1."""
    context, story_hash, rng = render_story(story), story.text_hash(), stream(0, story.id, "audit")
    story = _in_scenarios(story)
    words = StoryWords.of(story)
    for read in questions:
        entry = read if read.lettered else read.shuffled(rng)
        prompt, answer = Prompt(context, entry.question, entry.options), entry.answer
        yield AuditItem(
            story.id,
            entry.id,
            first_group(entry),
            prompt,
            -1 if answer is None else answer,
            words,
            story_hash,
            entry.lettered,
            find_quoted_scenario(entry.question, story),
        )


def _in_scenarios(story: Story) -> Story:
    """An export's rows have the story as one text, in which only headings mark the scenarios."""
    _, *parts = _HEADING.split(story.scenarios[0].background)
    if len(story.scenarios) > 1 or len(parts) < 2:
        return story
    return replace(story, scenarios=tuple(Scenario(part, ()) for part in parts))


def _answered(items: Sequence[AuditItem], folder: Path, columns: ColumnNames | None) -> list[AuditItem]:
    """From the key that lies beside a test/ folder."""
    key = read_key(folder, (), columns)
    for each in items:
        if (corpus.story_id(each.story), each.id) not in key or not each.lettered:
            raise ExploreError(
                f"{folder} has no lettered answer for {each.story} {each.id}. Add its 'true answer'."
            )
    return [replace(each, answer=key[corpus.story_id(each.story), each.id].key) for each in items]
