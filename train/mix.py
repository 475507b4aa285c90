"""Chooses what to train on: hard items, published-style ones, rationales and earlier runs' items."""

import itertools
import logging
import random
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from explore.core.seeds import stream
from explore.questions.pools import NO_FEEDBACK, JudgeFeedback
from explore.questions.question_file import published_questions
from explore.questions.references import Reference
from explore.runs.lineage import carried_over, feedback_for
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, Verdict
from explore.settings.schema import Settings, Source
from explore.stories.corpus import natural_order
from explore.stories.story import Story

log = logging.getLogger(__name__)
T = TypeVar("T")
# Of the published-style questions. Ranking them all costs more tokens than it is worth.
RANKED_SHARE = 0.5


@dataclass(frozen=True)
class Example:
    """`is_ranked` marks a published-style one whose distractors are to teach under cloze too.

    A composed one has a `reference`, and the id of its plain question. Its `lure` is the distractor that the
    target preferred to the answer.
    """

    id: str
    question: str
    answer: str
    distractors: tuple[str, ...]
    source: Source
    rationale: str | None = None
    is_ranked: bool = False
    reference: Reference | None = None
    lure: str | None = None


@dataclass(frozen=True)
class StoryExamples:
    """`use` counts the times that this story has come before in the same data."""

    story: Story
    examples: tuple[Example, ...]
    use: int = 0
    # A built story's own text, which the model has as good as seen if it was trained on other words for it.
    plain: Story | None = None

    @property
    def texts(self) -> tuple[Story, ...]:
        return (self.plain, self.story) if self.plain else (self.story,)

    def rng(self, seed: int) -> random.Random:
        return stream(seed, self.story.id, f"rows{self.use or ''}")


def gather(runs: Sequence[Run], settings: Settings) -> Iterator[StoryExamples]:
    """`runs` are the run to train, then those that it came after. Of tables, the newest has the last word."""
    used = runs if settings.train.mix.earlier else runs[:1]
    older_tables = [run for run in used if run.table_sources()][1:]
    for run in older_tables:
        log.info(
            "Items of %s are used only where the newest table still has their question and key.", run.path
        )
    used = [run for run in used if run not in older_tables]
    judged = [set(run.story_ids("judge")[: None if at else settings.limit]) for at, run in enumerate(used)]
    for story_id in sorted(set().union(*judged), key=natural_order):
        # Two corpora may use one id for different stories.
        versions: dict[object, tuple[Story, list[Judgement], list[Judgement]]] = {}
        for at, run in enumerate(used):
            if story_id in judged[at] and (judgement := run.judgement(story_id)):
                story = run.result(story_id).story
                _, own, earlier = versions.setdefault((story.text_hash(), story.given), (story, [], []))
                (earlier if at else own).append(judgement)
        for story, own, earlier in versions.values():
            if story.given:
                earlier += carried_over(story, story.given, older_tables)
            if examples := _Mixer(story, feedback_for(story, runs), settings).mix(own, earlier):
                yield StoryExamples(story, examples)


def plain_examples(stories: Sequence[Story], settings: Settings) -> Iterator[StoryExamples]:
    """Plain SFT's data, with no end: each story's published-style questions, and then all of them again."""
    for use in itertools.count():
        for story in stories:
            yield StoryExamples(story, tuple(_Mixer(story, NO_FEEDBACK, settings).plain_set()), use)


def matched(found: Sequence[StoryExamples], model: Sequence[StoryExamples]) -> Iterator[StoryExamples]:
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
            yield replace(each, examples=tuple(kept))


def _group(story_examples: StoryExamples) -> str | None:
    """Two runs build different stories, so those are counted together."""
    return None if story_examples.examples[0].source == "worlds" else story_examples.story.id


class _Mixer:
    def __init__(self, story: Story, feedback: JudgeFeedback, settings: Settings) -> None:
        self._questions, self._feedback = published_questions(story, settings.seed), feedback
        self._mix, self._is_cloze = settings.train.mix, settings.target.scoring == "cloze"
        self._rng = stream(settings.seed, story.id, "mix")

    def mix(self, newest: Sequence[Judgement], older: Sequence[Judgement]) -> tuple[Example, ...]:
        mix, rng, judgements = self._mix, self._rng, (*newest, *older)
        own = [verdict for each in newest for verdict in each.verdicts]
        earlier = _not_overruled(judgements)[len(own) :]
        rationales = ChainMap(*(each.rationales for each in judgements))
        hard = self._accepted(own, "hard")
        seen = {self._key(example): example for example in hard}
        old = [
            each
            for each in self._accepted(earlier, "earlier")
            if seen.setdefault(self._key(each), each) is each
        ]
        old = times(old, mix.earlier, rng)
        plain = self.plain_set()
        explained = [replace(each, rationale=rationales.get(each.id)) for each in plain]
        # A cloze prompt shows no options, so there is no letter for a rationale to end in.
        parts = () if self._is_cloze else ((hard, judgements), (old, older), (explained, judgements))
        searched = (*times(hard, mix.hard, rng), *old, *self._reasoned(parts))
        if mix.published_per_item is not None:
            plain = self._published((*own, *earlier), _rounded(mix.published_per_item * len(seen), rng))
        ranked = set(times(plain, RANKED_SHARE, rng) if self._is_cloze and mix.loss_shares else ())
        return (*searched, *(replace(each, is_ranked=each in ranked) for each in plain))

    def _reasoned(self, parts: Iterable[tuple[Sequence[Example], Sequence[Judgement]]]) -> Iterator[Example]:
        """A judge that explained only a share of the items has thinned them out already."""
        wanted, by_share = self._mix.rationale, defaultdict[float, list[Example]](list)
        for examples, judgements in parts:
            for each in (each for each in examples if each.rationale):
                by_share[judgements[0].explained].append(replace(each, source="rationale"))
        for share, examples in by_share.items():
            yield from times(examples, min(wanted / share, max(1, wanted)), self._rng)

    def plain_set(self) -> list[Example]:
        """Every published-style question, less what a judge has ruled against."""
        found = (
            self._example(each.id, each.question, each.options, each.answer or 0) for each in self._questions
        )
        return [example for example in found if example]

    def _key(self, example: Example) -> object:
        return example.id, example.reference, None if self._is_cloze else frozenset(example.distractors)

    def _accepted(self, verdicts: Sequence[Verdict], source: Source) -> list[Example]:
        found = ((verdict, self._searched(verdict)) for verdict in verdicts if verdict.accepted)
        return [_from_verdict(each, verdict, source) for verdict, each in found if each]

    def _searched(self, verdict: Verdict) -> Example | None:
        """What a reviewer has upheld stands, whatever any judge has ruled."""
        item = verdict.item
        if verdict.is_reviewed:
            wrong = tuple(text for at, text in enumerate(item.texts) if at != item.answer)
            return Example(item.id, item.question, item.texts[item.answer], wrong, "hard")
        if item.reference and item.reference.anchor.clause in self._feedback.anchors:
            return None
        return self._example(item.id, item.question, item.texts, item.answer)

    def _published(self, verdicts: Sequence[Verdict], count: int) -> list[Example]:
        """Questions that were not kept come first. One that a judge rejected is never used.

        A composed item takes no question's place.
        """
        plain = [verdict for verdict in verdicts if not verdict.item.reference]
        kept, rejected = {v.item.id for v in plain}, {v.item.id for v in plain if not v.accepted}
        left_out = kept if self._is_cloze else rejected
        questions = [entry.answer_first() for entry in self._questions]
        self._rng.shuffle(questions)
        questions.sort(key=lambda entry: entry.id in kept)
        found = (
            self._example(each.id, each.question, each.options, 0)
            for each in questions
            if each.id not in left_out
        )
        return [example for example in found if example][:count]

    def _example(self, name: str, question: str, options: Sequence[str], answer: int) -> Example | None:
        """Less whatever any judge has ruled against."""
        wrong = [
            text for at, text in enumerate(options) if at != answer and not self._feedback.bars(name, text)
        ]
        if not wrong or name in self._feedback.unsupported:
            return None
        return Example(name, question, options[answer], tuple(wrong), "published")


def _from_verdict(example: Example, verdict: Verdict, source: Source) -> Example:
    item = verdict.item
    fooling = [each for each in item.options if each.p > item.p_correct and each.text in example.distractors]
    lure = max(fooling, key=lambda option: option.p).text if fooling and item.reference else None
    return replace(example, source=source, rationale=verdict.rationale, reference=item.reference, lure=lure)


def _not_overruled(judgements: Sequence[Judgement]) -> list[Verdict]:
    """Given the newest first. A reviewer's decision on a question replaces the older runs' items of it."""
    found: list[Verdict] = []
    for judgement in judgements:
        decided = [each for each in found if each.is_reviewed]
        found += [old for old in judgement.verdicts if not any(_replaces(new, old) for new in decided)]
    return found


def _replaces(newer: Verdict, older: Verdict) -> bool:
    """Another reference makes another question, but the two share their answer."""
    is_about_answer = newer.denies_sketch or older.denies_sketch
    return newer.item.id == older.item.id and (
        is_about_answer or newer.item.reference == older.item.reference
    )


def times(examples: Sequence[T], factor: float, rng: random.Random) -> list[T]:
    return [*examples] * int(factor) + rng.sample(examples, _rounded(factor % 1 * len(examples), rng))


def _rounded(count: float, rng: random.Random) -> int:
    """Up or down by chance, so that shares hold over many small stories."""
    return int(count) + (rng.random() < count % 1)
