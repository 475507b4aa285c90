"""Pools of distractors about the story itself, each with the chance that a blind guess gives it.

A pool is not free of shortcuts by itself. `balance.py` sees to that, over the items that are kept.
"""

from collections.abc import Collection, Iterable
from itertools import combinations

from explore.core.rounding import DECIMALS
from explore.core.seeds import stream
from explore.questions.corpus_index import CorpusIndex
from explore.questions.grammar import styled_like
from explore.questions.question import Distractor, Kind, Question
from explore.questions.similarity import plain
from explore.questions.story_texts import CandidateOption, StoryTexts
from explore.questions.types import TYPES
from explore.questions.wide_pool import NO_FEEDBACK, JudgeFeedback, Pool
from explore.stories.story import Story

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
