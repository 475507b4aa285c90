"""Puts one story's prompts to the target, in shuffled orders and never beyond the budget."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, starmap
from operator import gt
from typing import NamedTuple

import msgspec

from explore.core.seeds import shuffled
from explore.models.protocol import Score, Scorer
from explore.prompts.render import Prompt, Scoring
from explore.questions.choices import ANSWER, Picks
from explore.questions.constraints import spread_places
from explore.questions.question import LETTERS, Distractor
from explore.runs.records import Purpose
from explore.search.candidates import Candidate

# Purposes whose replies are reported, and so must play no part in choosing.
_REPORTED = ("ordinary", "unsearched", "confirm")


def reworded(question: str) -> str:
    """The wording on which items are chosen where a fresh order would give the same reply again."""
    return f"Think about the story above. {question}"


class Query(msgspec.Struct, frozen=True):
    """One prompt. `order` lists the options as indexes into the pool, or the published distractors."""

    candidate: Candidate
    order: tuple[int, ...]
    purpose: Purpose

    @property
    def source(self) -> tuple[Distractor, ...]:
        return self.candidate.published if self.purpose == "ordinary" else self.candidate.pool.distractors

    def options(self) -> tuple[str, ...]:
        answer, source = self.candidate.question.answer, self.source
        return tuple([answer if at == ANSWER else source[at].text for at in self.order])


class QueryResult(msgspec.Struct, frozen=True):
    query: Query
    score: Score

    @property
    def p_correct(self) -> float:
        return self.score.p(self.query.order.index(ANSWER))


def selecting_orders(picks: Picks) -> int:
    """Half of an item's orders are kept for confirming it."""
    return math.factorial(len(picks) + 1) // 2


class Prompting(NamedTuple):
    """How the target is asked. A probe keeps within `most_options`, for a server that lists few letters."""

    scoring: Scoring = "letter"
    most_options: int = len(LETTERS)


BY_LETTER = Prompting()


class Objective:
    """What a strategy asks, to learn an item's `p_correct`. It counts the prompts and keeps every reply.

    Under cloze the target sees no order. So a strategy's prompts have another wording, and
    the question's own is left for confirming.
    """

    def __init__(
        self, model: Scorer, context: str, budget: int, rng: random.Random, prompting: Prompting = BY_LETTER
    ) -> None:
        self.replies: list[QueryResult] = []
        self.rng, self.most_options, self._scoring = rng, prompting.most_options, prompting.scoring
        self._reserved = 0
        self._model, self._context, self._budget = model, context, budget

    @property
    def left(self) -> int:
        """The prompts that may be spent now."""
        return self._budget - self._reserved - len(self.replies)

    @contextmanager
    def reserving(self, prompts: int) -> Iterator[None]:
        """Holds some of the budget back until the block ends."""
        self._reserved += prompts
        try:
            yield
        finally:
            self._reserved -= prompts

    async def put(self, queries: Sequence[Query]) -> list[QueryResult]:
        if len(queries) > self.left:
            raise ValueError(f"{len(queries)} prompts were asked for with {self.left} left in the budget")
        if not queries:
            return []
        prompts = list(map(self._prompt, queries))
        replies = list(map(QueryResult, queries, await self._model.score(prompts)))
        self.replies += replies
        return replies

    def _prompt(self, query: Query) -> Prompt:
        question = query.candidate.question.text
        if self._scoring == "cloze" and query.purpose not in _REPORTED:
            question = reworded(question)
        return Prompt(self._context, question, query.options())

    def shuffled(self, candidate: Candidate, picks: Picks, purpose: Purpose) -> Query:
        return self._ordered(candidate, picks, purpose, self.rng.randrange(len(picks) + 1))

    def unasked(self, candidate: Candidate, picks: Picks) -> Query:
        """A full item, in an order that is still new. `selecting_orders` says how many there are."""
        asked = [reply.query for reply in self.replies if reply.query.candidate is candidate]
        while (query := self.shuffled(candidate, picks, "score")) in asked:
            pass
        return query

    def fresh(
        self, candidate: Candidate, picks: Picks, count: int, purpose: Purpose = "confirm"
    ) -> list[Query]:
        """Orders that no selection has seen, with the answer's place spread evenly over them."""
        places = spread_places([len(picks) + 1] * min(count, len(picks) + 1), self.rng)
        return [self._ordered(candidate, picks, purpose, place) for place in places]

    def _ordered(self, candidate: Candidate, picks: Picks, purpose: Purpose, answer_at: int) -> Query:
        order = shuffled(picks, self.rng)
        # An item is selected on even permutations of its distractors and confirmed on odd ones,
        # so no order is ever used for both.
        if purpose != "ordinary" and len(order) == candidate.slots:
            is_odd = sum(starmap(gt, combinations(order, 2))) % 2 == 1
            if is_odd != (purpose in _REPORTED):
                order[0], order[1] = order[1], order[0]
        order.insert(answer_at, ANSWER)
        return Query(candidate, tuple(order), purpose)
