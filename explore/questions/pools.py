"""The distractors that a question may take, from one of three sources.

`ShortcutProofPools` offers the story's own texts. They are not free of shortcuts by themselves: `choices.py`
sees to that, over the items that are kept. `WidePools` adds other stories' texts, with no guard against
shortcuts. `GivenPools` serves the questions that came with their story.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

from explore.core.seeds import DECIMALS, stream
from explore.questions.blind_model import CandidateOption, CorpusIndex, StoryTexts
from explore.questions.question import Distractor, Kind, Parts, Question, style_like
from explore.questions.similarity import (
    ParaphraseFilter,
    Similarity,
    characters_of,
    meaningful,
    plain,
    share_most_words,
)
from explore.questions.types import GIVEN, TYPES
from explore.questions.types.base import Distractors
from explore.stories.story import GivenQuestion, GivenSet, Sketch, Story, depends_on_others

# Two probes of 25 distractors and the answer measure a whole pool.
_POOL_SIZE = 50
_LEAST_CHANCE = 1e-9
_ASKS = re.compile(r"\b(?:how (?:many|much|long|old|often)|how|what|when|where|which|whose|who|why)\b")
_NAME = re.compile(r"(?<= )[A-Z]\w*|\d+")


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
        """Lists the options that were written for the question."""
        others = self.written.get(other_characters_key(question_id), ())
        kinds: dict[Parts, Kind] = dict.fromkeys(others, "other_character")
        return [*kinds.items(), *((parts, "written") for parts in self.written.get(question_id, ()))]

    def bars(self, question_id: str, option: str) -> bool:
        return question_id in self.barred and plain(option) in self.barred[question_id]


NO_FEEDBACK = JudgeFeedback()


def other_characters_key(question_id: str) -> str:
    """Gives the key in `JudgeFeedback.written` of another character's state for that question."""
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


class ShortcutProofPools:
    """Builds the pools of one story's questions, with the chance that a blind guess gives each option."""

    def __init__(
        self,
        paraphrases: ParaphraseFilter,
        index: CorpusIndex,
        seed: int,
        feedback: JudgeFeedback = NO_FEEDBACK,
    ) -> None:
        self._paraphrases, self._seed, self._feedback = paraphrases, seed, feedback
        self._texts = StoryTexts(paraphrases, index)
        self._names = {word for person in characters_of(paraphrases.story) for word in person.name.split()}

    def of(self, question: Question, slots: int = 0, without: Collection[Kind] = ()) -> Pool:
        """The pool is empty if the answer reads badly, is not borne out, or is "No", never a distractor."""
        rules = TYPES[question.type]
        reads_well = rules.matches_grammar(question, question.parts)
        if not reads_well or rules.is_unsupported(self._paraphrases, question):
            return Pool()
        candidates = list(rules.shortcut_proof(self._texts, question))
        guess = max((option.guess for option in candidates if option.parts == question.parts), default=None)
        if guess is None:
            return Pool()
        written = self._feedback.options(question.id)
        ranked = [
            *(CandidateOption(parts, kind, guess) for parts, kind in written),
            *self._rank_options(question, candidates),
        ]
        by_text: dict[str, CandidateOption] = {}
        size = len(written) + max(slots, rules.pool_size)
        for option in ranked:
            if len(by_text) == size:
                break
            text = plain(question.word(option.parts))
            if text not in by_text and option.kind not in without and self._may_join(question, option):
                by_text[text] = option
        taken = list(by_text.values())
        families = tuple(
            tuple(at for at, option in enumerate(taken) if family in option.families or not option.families)
            for family in sorted({family for option in taken for family in option.families})
        )
        return Pool(
            tuple(Distractor(self._word_option(question, option), option.kind) for option in taken),
            tuple(round(chance, DECIMALS) for chance in (*(option.guess for option in taken), guess)),
            self._find_alike_pairs(question, taken, families or [range(len(taken))]),
            families,
            question.word(rules.tidied(question.parts)),
        )

    def _word_option(self, question: Question, option: CandidateOption) -> str:
        """A state of the sketch looks the same in every change or sequence that has it."""
        parts = option.parts
        if len(question.parts) == 1 or option.kind == "written":
            pairs = zip(question.parts, parts, strict=True)
            parts = tuple(style_like(own, text, self._names) for own, text in pairs)
        return question.word(TYPES[question.type].tidied(parts))

    def _find_alike_pairs(
        self, question: Question, taken: list[CandidateOption], families: Iterable[Iterable[int]]
    ) -> frozenset[tuple[int, int]]:
        """No distractor is like the answer. Two that were like each other would both be seen to be wrong."""
        return frozenset(
            (first, second)
            for first, second in {pair for family in families for pair in combinations(family, 2)}
            if (taken[first].step is not None and taken[first].step == taken[second].step)
            or TYPES[question.type].say_the_same(self._paraphrases, taken[first].parts, taken[second].parts)
        )

    def _rank_options(self, question: Question, candidates: list[CandidateOption]) -> list[CandidateOption]:
        """Draws them as a blind guess would, so that they look as likely as the answer does."""
        rng = stream(self._seed, self._paraphrases.story.id, question.id, "pool")
        return sorted(candidates, key=lambda option: rng.expovariate(1) / max(option.guess, _LEAST_CHANCE))

    def _may_join(self, question: Question, candidate: CandidateOption) -> bool:
        rules, parts = TYPES[question.type], candidate.parts
        marks_its_place = len(parts) == 1 and "scenario" in parts[0].casefold()
        return (
            not marks_its_place
            and not self._feedback.bars(question.id, question.word(parts))
            and rules.matches_grammar(question, parts)
            and not rules.also_right(self._paraphrases, question, parts)
        )


class WidePools:
    """Builds the wide pools of one story's questions. No distractor is the answer in other words."""

    def __init__(
        self,
        paraphrases: ParaphraseFilter,
        donors: Sequence[Sketch],
        seed: int,
        feedback: JudgeFeedback = NO_FEEDBACK,
    ) -> None:
        self._paraphrases, self._donors, self._seed, self._feedback = paraphrases, donors, seed, feedback
        self._sketch = paraphrases.sketch

    def of(self, question: Question) -> tuple[Distractor, ...]:
        """The story's own texts come first, as they are the likeliest to fool a capable model."""
        rng = stream(self._seed, self._paraphrases.story.id, question.id, "pool")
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
                if len(pool) == _POOL_SIZE:
                    break
        return tuple(pool.values())


class GivenPools:
    """Offers a question its own distractors, the judge's, and the options of its neighbours.

    With `is_balanced`, items pay for shortcuts. No corpus says what is likely, so the guesses are even.
    """

    def __init__(self, story: Story, given: GivenSet, feedback: JudgeFeedback, is_balanced: bool) -> None:
        self._given, self._feedback, self._is_balanced = given, feedback, is_balanced
        self._similarity = Similarity(" ".join(character.name for character in characters_of(story)))

    def of(self, question: Question) -> Pool:
        """The author has said that its own distractors are wrong. Any other must be unlike the answer."""
        own = GIVEN.own_distractors(self._given, question)
        taken = {plain(option.text) for option in own}
        others: dict[str, Distractor] = {}
        for option in self._find_others(question):
            if plain(option.text) not in taken:
                others.setdefault(plain(option.text), option)
        offered = (*own, *others.values())
        allowed = (option for option in offered if not self._feedback.bars(question.id, option.text))
        pool = tuple(islice(allowed, _POOL_SIZE))
        alike = frozenset(
            (first, second)
            for (first, earlier), (second, later) in combinations(enumerate(pool), 2)
            if later.kind != "given" and self._similarity.alike(earlier.text, later.text)
        )
        guesses = (1 / (len(pool) + 1),) * (len(pool) + 1)
        return Pool(pool, guesses if self._is_balanced else (), alike)

    def _find_others(self, question: Question) -> list[Distractor]:
        written = self._feedback.written.get(question.id, ())
        asked = self._given.named(question.id)
        lenders = [other for other in self._given.questions if _asks_alike(asked, other)]
        # A table may ask one question twice, with other options. Both keys are then right.
        keys = [other.answer for other in self._given.questions if _asks_the_same(asked, other)]
        neighbours = (text for lender in lenders for text in (lender.answer, *lender.distractors))
        offered = (
            *(Distractor(question.word(parts), "written") for parts in written),
            *(Distractor(text, "other_question") for text in neighbours),
        )
        return [
            option
            for option in offered
            if not depends_on_others([option.text])
            and not any(self._similarity.alike(option.text, key) for key in keys)
        ]


def _asks_the_same(asked: GivenQuestion, other: GivenQuestion) -> bool:
    """Whether they ask in much the same words, and about the same people and places."""
    has_same_names = _NAME.findall(asked.text) == _NAME.findall(other.text)
    return has_same_names and share_most_words(meaningful(asked.text), meaningful(other.text))


def _asks_alike(asked: GivenQuestion, other: GivenQuestion) -> bool:
    """An answer to "who" is no distractor for "where": it can be ruled out without the story."""
    first, second = (_ASKS.findall(given.text.casefold())[:1] for given in (asked, other))
    mine, theirs = ({plain(text) for text in (given.answer, *given.distractors)} for given in (asked, other))
    return first == second if first and second else len(mine & theirs) > 1
