"""The items that an audit looks at, from a run or from a folder of trials."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.errors import DataError, ExploreError
from explore.infer.key import read_key, type_of
from explore.infer.stage import papers_in
from explore.prompts import Prompt, render_story
from explore.questions.cast import cast_of
from explore.questions.question import ALL_TYPES
from explore.questions.sheet import Entry
from explore.questions.similarity import roots
from explore.runs.records import Item
from explore.seeds import stream
from explore.stories import corpus
from explore.stories.story import Story


@dataclass(frozen=True)
class Exhibit:
    """`names` are the roots of the characters' names. An unlettered sheet gives the answer no letter."""

    story: str
    id: str
    type: str
    prompt: Prompt
    answer: int
    names: frozenset[str]
    lettered: bool = True

    @property
    def options(self) -> tuple[str, ...]:
        return self.prompt.options


def exhibits_of(story: Story, items: Iterable[Item]) -> list[Exhibit]:
    context, names = render_story(story), _names(story)
    return [
        Exhibit(story.id, item.id, item.type, Prompt(context, item.question, item.texts), item.answer, names)
        for item in items
    ]


def exhibits_in(folder: Path, skipped: list[DataError]) -> list[Exhibit]:
    exhibits = [each for story, sheet in papers_in(folder, skipped) for each in _in_sheet(story, sheet)]
    if not exhibits:
        raise corpus.nothing_usable(folder, skipped)
    return _answered(exhibits, folder) if any(each.answer < 0 for each in exhibits) else exhibits


def by_type(exhibits: Iterable[Exhibit]) -> dict[str, list[Exhibit]]:
    groups: dict[str, list[Exhibit]] = defaultdict(list)
    for exhibit in exhibits:
        groups[exhibit.type].append(exhibit)
    known = [name for name in ALL_TYPES if name in groups]
    return {name: groups[name] for name in (*known, *groups)}


def sampled(exhibits: Sequence[Exhibit], each_type: int, seed: int) -> list[Exhibit]:
    """In their first order, which keeps a story's items together."""
    rng = stream(seed, "audit")
    drawn = {
        each for group in by_type(exhibits).values() for each in rng.sample(group, min(each_type, len(group)))
    }
    return [each for each in exhibits if each in drawn]


def fingerprint(exhibits: Iterable[Exhibit]) -> str:
    digest = hashlib.sha256()
    for each in exhibits:
        digest.update("\0".join((each.story, each.id, str(each.answer), *each.options, "")).encode())
    return digest.hexdigest()


def _in_sheet(story: Story, sheet: Iterable[Entry]) -> Iterator[Exhibit]:
    """An answer that the sheet lacks is -1."""
    context, names, rng = render_story(story), _names(story), stream(0, story.id, "audit")
    for read in sheet:
        entry = read if read.lettered else read.shuffled(rng)
        prompt, answer = Prompt(context, entry.question, entry.options), entry.answer
        yield Exhibit(
            story.id,
            entry.id,
            type_of(entry.id),
            prompt,
            -1 if answer is None else answer,
            names,
            entry.lettered,
        )


def _answered(exhibits: Sequence[Exhibit], folder: Path) -> list[Exhibit]:
    """From the key that lies beside a test/ folder."""
    key = read_key(folder, ())
    for each in exhibits:
        if (corpus.story_id(each.story), each.id) not in key or not each.lettered:
            raise ExploreError(
                f"{folder} has no lettered answer for {each.story} {each.id}. Add its 'true answer'."
            )
    return [replace(each, answer=key[corpus.story_id(each.story), each.id].answer) for each in exhibits]


def _names(story: Story) -> frozenset[str]:
    return frozenset(word for character in cast_of(story) for word in roots(character.name))
