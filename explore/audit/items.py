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
from explore.core.seeds import stream
from explore.infer.answer_key import first_group, read_key
from explore.infer.stage import read_test_set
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

    @property
    def chance(self) -> float:
        return 1 / len(self.options)

    def without_story(self) -> "AuditItem":
        return replace(self, prompt=replace(self.prompt, context=""), words=StoryWords(frozenset(), ()))

    def unkeyed(self) -> Options:
        """Returns all that a solver gets to see."""
        return Options(self.prompt.question, self.options, self.words, self.anchor)


ItemAccuracies = dict[AuditItem, float]


class TargetMarks(NamedTuple):
    """The target's accuracy on a run's items, where it counts."""

    kept: ItemAccuracies
    unsearched: ItemAccuracies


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
            self._digest.update(_encode_item(story, item.id, item.answer, [*item.texts, *composed]))

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()


def read_run(run: Run) -> tuple[list[AuditItem], TargetMarks]:
    accepted, marks = list[AuditItem](), TargetMarks({}, {})
    for result in run.results.values():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        accepted += make_audit_items(result.story, kept)
        if not result.exclusion:
            measured = [item for item in kept if item.is_measured]
            marks.kept.update(_mark_items(result.story, measured))
            baseline = result.unsearched_beside(measured)
            marks.unsearched.update(_mark_items(result.ordinary_story or result.story, baseline))
    if not accepted:
        raise ExploreError(f"No kept item of {run.path} is left to audit. `explore report` shows why.")
    return list(dict.fromkeys(accepted)), marks


def read_named(run: Run, names: Iterable[ItemName]) -> Iterator[AuditItem]:
    for story, group in groupby(names, lambda name: name.story):
        result, wanted = run.results[story], {name.id for name in group}
        items = (verdict.item for verdict in run.verdicts(result) if verdict.item.id in wanted)
        yield from make_audit_items(result.story, items)


def make_audit_items(story: Story, items: Iterable[Item]) -> list[AuditItem]:
    context, words, story_hash = render_story(story), StoryWords.of(story), story.text_hash()

    def convert(item: Item) -> AuditItem:
        prompt = Prompt(context, item.question, item.texts)
        anchor = item.reference.anchor.scenario if item.reference else None
        return AuditItem(story.id, item.id, item.type, prompt, item.answer, words, story_hash, anchor=anchor)

    return list(map(convert, items))


def read_folder(
    folder: Path, skipped: list[DataError], columns: ColumnNames | None = None
) -> list[AuditItem]:
    """If the folder lacks answers, they come from the key that lies beside a test/ folder."""
    items: list[AuditItem] = []
    for story, questions in read_test_set(folder, skipped, columns):
        items += _convert_questions(story, questions)
    if not items:
        raise corpus.nothing_usable_error(folder, skipped)
    if all(item.answer >= 0 for item in items):
        return items
    key = read_key(folder, (), columns)
    for item in items:
        if (corpus.story_id(item.story), item.id) not in key or not item.lettered:
            raise ExploreError(
                f"{folder} has no lettered answer for {item.story} {item.id}. Add its 'true answer'."
            )
    return [replace(item, answer=key[corpus.story_id(item.story), item.id].key) for item in items]


def group_by_type(items: Iterable[Typed]) -> dict[str, list[Typed]]:
    groups: dict[str, list[Typed]] = defaultdict(list)
    for item in items:
        groups[item.type].append(item)
    known: list[str] = [name for name in ALL_TYPES if name in groups]
    return {name: groups[name] for name in (*known, *groups)}


def draw_sample(items: Sequence[Typed], each_type: int, seed: int) -> list[Typed]:
    """The items keep their order, which holds a story's items together."""
    rng, types = stream(seed, "audit"), group_by_type(items).values()
    drawn = {item for group in types for item in rng.sample(group, min(each_type, len(group)))}
    return [item for item in items if item in drawn]


def hash_items(items: Iterable[AuditItem]) -> str:
    digest = hashlib.sha256()
    for item in items:
        composed = [item.prompt.question] if item.anchor else []
        digest.update(_encode_item(item.story, item.id, item.answer, [*item.options, *composed]))
    return digest.hexdigest()


def _mark_items(story: Story, items: Sequence[Item]) -> ItemAccuracies:
    return dict(zip(make_audit_items(story, items), (item.accuracy for item in items), strict=True))


def _encode_item(story: str, name: str, answer: int, texts: Sequence[str]) -> bytes:
    """A plain question's text follows from its id. A composed one's does not, so it is among `texts`."""
    return "\0".join((story, name, str(answer), *texts, "")).encode()


def _convert_questions(story: Story, questions: Iterable[ChoiceQuestion]) -> Iterator[AuditItem]:
    """An answer that the file lacks is -1."""
    context, story_hash, rng = render_story(story), story.text_hash(), stream(0, story.id, "audit")
    # An export's rows have the story as one text, in which only headings mark the scenarios.
    _, *parts = _HEADING.split(story.scenarios[0].background)
    if len(story.scenarios) == 1 and len(parts) > 1:
        story = replace(story, scenarios=tuple(Scenario(part, ()) for part in parts))
    words = StoryWords.of(story)
    for question in questions:
        asked = question if question.lettered else question.shuffled(rng)
        prompt = Prompt(context, asked.question, asked.options)
        answer = -1 if asked.answer is None else asked.answer
        kind, anchor = first_group(asked), find_quoted_scenario(asked.question, story)
        yield AuditItem(story.id, asked.id, kind, prompt, answer, words, story_hash, asked.lettered, anchor)
