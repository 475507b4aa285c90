"""Chooses what to train on: hard items, published-style ones, rationales and earlier runs' items."""

import logging
import random
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from explore.core.seeds import stream
from explore.questions.composing import Reference
from explore.questions.pools import NO_FEEDBACK, JudgeFeedback
from explore.questions.question_file import make_published_questions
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


def gather_examples(runs: Sequence[Run], settings: Settings) -> Iterator[StoryExamples]:
    """`runs` are the run to train, then those that it came after. Of tables, the newest has the last word."""
    used = runs if settings.train.mix.takes("earlier") else runs[:1]
    older_tables = [run for run in used if run.table_sources()][1:]
    for run in older_tables:
        log.info(
            "Items of %s are used only where the newest table still has their question and key.", run.path
        )
    used = [run for run in used if run not in older_tables]
    judged = [set(list(run.judged)[: None if at else settings.limit]) for at, run in enumerate(used)]
    for story_id in sorted(set().union(*judged), key=natural_order):
        # Two corpora may use one id for different stories.
        versions: dict[object, tuple[Story, list[Judgement], list[Judgement]]] = {}
        for at, run in enumerate(used):
            if story_id in judged[at] and (judgement := run.judgement(story_id)):
                story = run.results[story_id].story
                _, own, earlier = versions.setdefault((story.text_hash(), story.given), (story, [], []))
                (earlier if at else own).append(judgement)
        for story, own, earlier in versions.values():
            if story.given:
                earlier += carried_over(story, story.given, older_tables)
            if examples := _Mixer(story, feedback_for(story, runs), settings).mix(own, earlier):
                yield StoryExamples(story, examples)


def plain_examples(stories: Sequence[Story], settings: Settings) -> list[StoryExamples]:
    """Plain SFT's data, which is each story's published-style questions."""
    return [
        StoryExamples(story, tuple(_Mixer(story, NO_FEEDBACK, settings).plain_set())) for story in stories
    ]


class _Mixer:
    def __init__(self, story: Story, feedback: JudgeFeedback, settings: Settings) -> None:
        self._questions, self._feedback = make_published_questions(story, settings.seed), feedback
        self._mix, self._is_cloze = settings.train.mix, settings.target.scoring == "cloze"
        self._rng = stream(settings.seed, story.id, "mix")

    def mix(self, newest: Sequence[Judgement], older: Sequence[Judgement]) -> tuple[Example, ...]:
        judgements, own = (*newest, *older), [verdict for judged in newest for verdict in judged.verdicts]
        hard = self._accepted(own, "hard")
        seen = {self._key(example): example for example in hard}
        earlier = self._accepted(_not_overruled(judgements)[len(own) :], "earlier")
        earlier = [example for example in earlier if seen.setdefault(self._key(example), example) is example]
        plain, rationales = self.plain_set(), ChainMap(*(judged.rationales for judged in judgements))
        searched = [*self._if_taken("hard", hard), *self._if_taken("earlier", earlier)]
        ranked = set(resample(plain, RANKED_SHARE, self._rng) if self._is_cloze else ())
        # A cloze prompt shows no options, so there is no letter for a rationale to end in.
        if not self._is_cloze:
            explained = (
                *hard,
                *earlier,
                *(replace(asked, rationale=rationales.get(asked.id)) for asked in plain),
            )
            reasoned = [replace(example, source="rationale") for example in explained if example.rationale]
            searched += self._if_taken("rationale", reasoned)
        plain = [replace(example, is_ranked=example in ranked) for example in plain]
        return (*searched, *self._if_taken("published", plain))

    def _if_taken(self, source: Source, examples: Sequence[Example]) -> list[Example]:
        """Each call draws from the story's random stream, which decides the questions that are ranked."""
        return resample(examples, float(self._mix.takes(source)), self._rng)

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


def resample(examples: Sequence[T], factor: float, rng: random.Random) -> list[T]:
    """Repeats or thins out the examples, to `factor` times as many."""
    return [*examples] * int(factor) + rng.sample(examples, _round_by_chance(factor % 1 * len(examples), rng))


def _round_by_chance(count: float, rng: random.Random) -> int:
    """Up or down by chance, so that shares hold over many small stories."""
    return int(count) + (rng.random() < count % 1)
