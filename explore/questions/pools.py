"""The wide pool of distractors, with no guard against shortcuts. None is the answer in other words.

Pools of distractors about the story itself, each with the chance that a blind guess gives it.

A pool is not free of shortcuts by itself. `balance.py` sees to that, over the items that are kept.

The pool of a question that came with its story: its own options, the judge's, and its neighbours'.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, combinations, islice

from explore.core.seeds import DECIMALS, stream
from explore.questions.blind_model import CandidateOption, CorpusIndex, StoryTexts
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Distractor, Kind, Parts, Question, sketch_of, styled_like
from explore.questions.similarity import Similarity, characters_of, meaningful, plain, share_most_words
from explore.questions.types import GIVEN, TYPES
from explore.questions.types.base import Distractors
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenQuestion, GivenSet, Sketch, Story

# Two probes of 25 distractors and the answer measure a whole pool.
POOL_SIZE = 50


@dataclass(frozen=True)
class JudgeFeedback:
    """What judges have said about one story, by question id. `barred` holds options in their `plain` form.

    `anchors` are the clauses of anchors that do not mark their scenario alone, which no question may use.
    """

    written: Mapping[str, Sequence[Parts]] = field(default_factory=dict)
    barred: Mapping[str, set[str]] = field(default_factory=dict)
    unsupported: frozenset[str] = frozenset()
    anchors: frozenset[str] = frozenset()

    def options(self, question_id: str) -> list[tuple[Parts, Kind]]:
        """All that were written for the question."""
        others = self.written.get(other_characters_key(question_id), ())
        kinds: dict[Parts, Kind] = dict.fromkeys(others, "other_character")
        return [*kinds.items(), *((parts, "written") for parts in self.written.get(question_id, ()))]

    def bars(self, question_id: str, option: str) -> bool:
        return question_id in self.barred and plain(option) in self.barred[question_id]


NO_FEEDBACK = JudgeFeedback()


def other_characters_key(question_id: str) -> str:
    """Among what a judge has written, where another character's state for that question is stored."""
    return f"{question_id} other_character"


@dataclass(frozen=True)
class Pool:
    """A shortcut-proof pool has `guesses`: a blind guess's chance for each distractor, then the answer.

    `alike` has the pairs of indexes that may not be in one item, the lower first. Where there are
    `families` of indexes, an item keeps within one. `answer` is the key's text, where the pool words it.
    """

    distractors: tuple[Distractor, ...] = ()
    guesses: tuple[float, ...] = ()
    alike: frozenset[tuple[int, int]] = frozenset()
    families: tuple[tuple[int, ...], ...] = ()
    answer: str | None = None


class WidePools:
    """Builds the pools of one story's questions, sharing the comparisons between its texts."""

    def __init__(
        self, story: Story, donors: Sequence[Sketch], seed: int, feedback: JudgeFeedback = NO_FEEDBACK
    ) -> None:
        self._story, self._donors, self._seed, self._feedback = story, donors, seed, feedback
        self._sketch = sketch_of(story)
        self._paraphrases = ParaphraseFilter(story)

    def of(self, question: Question) -> tuple[Distractor, ...]:
        """The story's own texts come first, as they are the likeliest to fool a capable model."""
        rng = stream(self._seed, self._story.id, question.id, "pool")
        question_type = TYPES[question.type]
        written = self._feedback.options(question.id)
        foreign: Distractors = (
            (parts, "other_story")
            for donor in self._donors
            for parts in question_type.foreign(donor, question)
        )
        own = question_type.wide(self._sketch, question, rng)
        candidates = chain(question_type.published(self._sketch, question), written, own, foreign)
        pool: dict[str, Distractor] = {}
        for parts, kind in candidates:
            text = question.word(parts)
            key = plain(text)
            if key in pool or not all(parts) or self._feedback.bars(question.id, text):
                continue
            if not question_type.also_right(self._paraphrases, question, parts):
                pool[key] = Distractor(text, kind)
                if len(pool) == POOL_SIZE:
                    break
        return tuple(pool.values())


_LEAST_CHANCE = 1e-9


class ShortcutProofPools:
    """Builds the pools of one story's questions."""

    def __init__(
        self, story: Story, index: CorpusIndex, seed: int, feedback: JudgeFeedback = NO_FEEDBACK
    ) -> None:
        self._story, self._seed, self._feedback = story, seed, feedback
        self._texts = StoryTexts(story, index.indexed(story))
        self._paraphrases = self._texts.paraphrases

    def of(self, question: Question, slots: int = 0, without: Collection[Kind] = ()) -> Pool:
        """Empty if the answer reads badly, is not borne out by the story, or is "No", which is never a
        distractor."""
        rules = TYPES[question.type]
        if not rules.matches_grammar(question, question.parts) or rules.is_unsupported(
            self._paraphrases, question
        ):
            return Pool()
        candidates = list(rules.shortcut_proof(self._texts, question, slots))
        guess = max((each.guess for each in candidates if each.parts == question.parts), default=None)
        if guess is None:
            return Pool()
        written = self._feedback.options(question.id)
        ranked = [
            *(CandidateOption(parts, kind, guess) for parts, kind in written),
            *self._ranked(question, candidates),
        ]
        by_text: dict[str, CandidateOption] = {}
        size = len(written) + max(slots, rules.pool_size)
        for each in ranked:
            if len(by_text) == size:
                break
            text = plain(question.word(each.parts))
            if text not in by_text and each.kind not in without and self._may_join(question, each):
                by_text[text] = each
        taken = list(by_text.values())
        families = tuple(
            tuple(at for at, each in enumerate(taken) if family in each.families or not each.families)
            for family in sorted({family for each in taken for family in each.families})
        )
        return Pool(
            tuple(Distractor(self._worded(question, each), each.kind) for each in taken),
            tuple(round(chance, DECIMALS) for chance in (*(each.guess for each in taken), guess)),
            self._alike_pairs(question, taken, families or [range(len(taken))]),
            families,
            question.word(rules.tidied(question.parts)),
        )

    def _worded(self, question: Question, option: CandidateOption) -> str:
        """A state of the sketch looks the same in every change or sequence that has it."""
        parts = option.parts
        if len(question.parts) == 1 or option.kind == "written":
            pairs = zip(question.parts, parts, strict=True)
            parts = tuple(styled_like(own, text, self._texts.names) for own, text in pairs)
        return question.word(TYPES[question.type].tidied(parts))

    def _alike_pairs(
        self, question: Question, taken: list[CandidateOption], families: Iterable[Iterable[int]]
    ) -> frozenset[tuple[int, int]]:
        """No distractor is like the answer. Two that were like each other would both be seen to be wrong."""
        return frozenset(
            (first, second)
            for first, second in {pair for family in families for pair in combinations(family, 2)}
            if (taken[first].step is not None and taken[first].step == taken[second].step)
            or TYPES[question.type].say_the_same(self._paraphrases, taken[first].parts, taken[second].parts)
        )

    def _ranked(self, question: Question, candidates: list[CandidateOption]) -> list[CandidateOption]:
        """Drawn as a blind guess would draw them, so that they look as likely as the answer does."""
        rng = stream(self._seed, self._story.id, question.id, "pool")
        return sorted(candidates, key=lambda each: rng.expovariate(1) / max(each.guess, _LEAST_CHANCE))

    def _may_join(self, question: Question, candidate: CandidateOption) -> bool:
        return not (
            self._feedback.bars(question.id, question.word(candidate.parts))
            or not TYPES[question.type].matches_grammar(question, candidate.parts)
            or TYPES[question.type].also_right(self._paraphrases, question, candidate.parts)
            or self._marks_its_place(candidate)
        )

    def _marks_its_place(self, candidate: CandidateOption) -> bool:
        return len(candidate.parts) == 1 and "scenario" in candidate.parts[0].casefold()


_ASKS = re.compile(r"\b(?:how (?:many|much|long|old|often)|how|what|when|where|which|whose|who|why)\b")
_NAME = re.compile(r"(?<= )[A-Z]\w*|\d+")


class GivenPools:
    """With `is_balanced`, items pay for shortcuts. No corpus says what is likely, so the guesses are even."""

    def __init__(self, story: Story, given: GivenSet, feedback: JudgeFeedback, is_balanced: bool) -> None:
        self._given, self._feedback, self._is_balanced = given, feedback, is_balanced
        self._similarity = Similarity(" ".join(character.name for character in characters_of(story)))

    def of(self, question: Question) -> Pool:
        """Its author has said that its own distractors are wrong. Any other must be unlike the answer."""
        own = GIVEN.own_distractors(self._given, question)
        taken = {plain(each.text) for each in own}
        others: dict[str, Distractor] = {}
        for each in self._others(question):
            if plain(each.text) not in taken:
                others.setdefault(plain(each.text), each)
        allowed = (
            each for each in (*own, *others.values()) if not self._feedback.bars(question.id, each.text)
        )
        pool = tuple(islice(allowed, POOL_SIZE))
        alike = frozenset(
            (first, second)
            for (first, one), (second, other) in combinations(enumerate(pool), 2)
            if other.kind != "given" and self._similarity.alike(one.text, other.text)
        )
        return Pool(pool, (1 / (len(pool) + 1),) * (len(pool) + 1) if self._is_balanced else (), alike)

    def _others(self, question: Question) -> list[Distractor]:
        written = self._feedback.written.get(question.id, ())
        asked = self._given.named(question.id)
        lenders = filter(partial(_asks_alike, asked), self._given.questions)
        # A table may ask one question twice, with other options. Both keys are then right.
        keys = [other.answer for other in self._given.questions if _asks_the_same(asked, other)]
        neighbours = (text for each in lenders for text in (each.answer, *each.distractors))
        offered = (
            *(Distractor(question.word(parts), "written") for parts in written),
            *(Distractor(text, "other_question") for text in neighbours),
        )
        return [
            each
            for each in offered
            if not (
                depends_on_others([each.text]) or any(self._similarity.alike(each.text, key) for key in keys)
            )
        ]


def _asks_the_same(one: GivenQuestion, other: GivenQuestion) -> bool:
    """In much the same words, and of the same people and places."""
    has_same_names = _NAME.findall(one.text) == _NAME.findall(other.text)
    return has_same_names and share_most_words(meaningful(one.text), meaningful(other.text))


def _asks_alike(one: GivenQuestion, other: GivenQuestion) -> bool:
    """An answer to "who" is no distractor for "where": it can be ruled out without the story."""
    first, second = (_ASKS.findall(each.text.casefold())[:1] for each in (one, other))
    mine, theirs = ({plain(text) for text in (each.answer, *each.distractors)} for each in (one, other))
    return first == second if first and second else len(mine & theirs) > 1
