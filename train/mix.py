"""Chooses what to train on: hard items, published-style ones, rationales and earlier runs' items."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from explore.questions.pool import Lessons
from explore.questions.sheet import published_sheet
from explore.runs.lineage import lessons_for
from explore.runs.run import Run
from explore.runs.verdicts import Verdict
from explore.seeds import stream
from explore.settings import Settings
from explore.stories.corpus import natural_order
from explore.stories.story import Story

T = TypeVar("T")
Source = Literal["hard", "published", "rationale", "earlier", "worlds"]


@dataclass(frozen=True)
class Example:
    id: str
    question: str
    answer: str
    distractors: tuple[str, ...]
    source: Source
    rationale: str | None = None


@dataclass(frozen=True)
class Material:
    story: Story
    examples: tuple[Example, ...]


def gather(runs: Sequence[Run], settings: Settings) -> Iterator[Material]:
    """`runs` are the run to train, then those that it came after."""
    used = runs if settings.train.mix.earlier else runs[:1]
    judged = [set(run.story_ids("judge")[: None if at else settings.limit]) for at, run in enumerate(used)]
    for story_id in sorted(set().union(*judged), key=natural_order):
        # Two corpora may use one id for different stories.
        versions: dict[str, tuple[Story, list[Verdict], list[Verdict]]] = {}
        for at, run in enumerate(used):
            if story_id in judged[at] and (judgement := run.judgement(story_id)):
                story = run.result(story_id).story
                _, own, earlier = versions.setdefault(story.text_hash(), (story, [], []))
                (earlier if at else own).extend(judgement.verdicts)
        for story, own, earlier in versions.values():
            if examples := _Mixer(story, lessons_for(story, runs), settings).mix(own, earlier):
                yield Material(story, examples)


def matched(found: Sequence[Material], model: Sequence[Material]) -> Iterator[Material]:
    """`found`, cut to `model`'s count for each story and source. Published-style questions fill any gap."""
    room = Counter((_group(each), example.source) for each in model for example in each.examples)
    totals = Counter(_group(each) for each in model for _ in each.examples)
    for each in found:
        group, kept = _group(each), []
        for example in each.examples:  # The published-style ones are last.
            if totals[group] if example.source == "published" else room[group, example.source]:
                kept.append(example)
                room[group, example.source] -= 1
                totals[group] -= 1
        if kept:
            yield Material(each.story, tuple(kept))


def _group(material: Material) -> str | None:
    """Two runs build different stories, so those are counted together."""
    return None if material.examples[0].source == "worlds" else material.story.id


class _Mixer:
    def __init__(self, story: Story, lessons: Lessons, settings: Settings) -> None:
        self._story, self._lessons, self._seed = story, lessons, settings.seed
        self._mix, self._is_cloze = settings.train.mix, settings.target.scoring == "cloze"
        self._rng = stream(settings.seed, story.id, "mix")

    def mix(self, own: Sequence[Verdict], earlier: Sequence[Verdict]) -> tuple[Example, ...]:
        mix, rng = self._mix, self._rng
        hard = self._accepted(own, "hard")
        seen = {self._key(example): example for example in hard}
        old = [
            each
            for each in self._accepted(earlier, "earlier")
            if seen.setdefault(self._key(each), each) is each
        ]
        old = times(old, mix.earlier, rng)
        # A cloze prompt shows no options, so there is no letter for a rationale to end in.
        reasoned = [] if self._is_cloze else [each for each in (*hard, *old) if each.rationale]
        return (
            *times(hard, mix.hard, rng),
            *old,
            *(replace(each, source="rationale") for each in times(reasoned, mix.rationale, rng)),
            *self._published((*own, *earlier), _rounded(mix.published * len(seen), rng)),
        )

    def _key(self, example: Example) -> object:
        return example.id if self._is_cloze else (example.id, frozenset(example.distractors))

    def _accepted(self, verdicts: Sequence[Verdict], source: Source) -> list[Example]:
        found = (
            self._example(verdict.item.id, verdict.item.question, verdict.item.texts, verdict.item.answer)
            for verdict in verdicts
        )
        return [
            replace(example, source=source, rationale=verdict.rationale)
            for verdict, example in zip(verdicts, found, strict=True)
            if example and verdict.accepted
        ]

    def _published(self, verdicts: Sequence[Verdict], count: int) -> list[Example]:
        """Questions that were not kept come first. One that a judge rejected is never used."""
        kept, rejected = {v.item.id for v in verdicts}, {v.item.id for v in verdicts if not v.accepted}
        left_out = kept if self._is_cloze else rejected
        sheet = [entry.answer_first() for entry in published_sheet(self._story, self._seed)]
        self._rng.shuffle(sheet)
        sheet.sort(key=lambda entry: entry.id in kept)
        found = (
            self._example(each.id, each.question, each.options, 0)
            for each in sheet
            if each.id not in left_out
        )
        return [example for example in found if example][:count]

    def _example(self, name: str, question: str, options: Sequence[str], answer: int) -> Example | None:
        """Less whatever any judge has ruled against."""
        wrong = [
            text for at, text in enumerate(options) if at != answer and not self._lessons.bars(name, text)
        ]
        if not wrong or name in self._lessons.unsupported:
            return None
        return Example(name, question, options[answer], tuple(wrong), "published")


def times(examples: Sequence[T], factor: float, rng: random.Random) -> list[T]:
    return [*examples] * int(factor) + rng.sample(examples, _rounded(factor % 1 * len(examples), rng))


def _rounded(count: float, rng: random.Random) -> int:
    """Up or down by chance, so that shares hold over many small stories."""
    return int(count) + (rng.random() < count % 1)
