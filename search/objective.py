"""Puts one story's prompts to the target, in shuffled orders and never beyond the budget."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, starmap
from operator import gt

import msgspec

from explore.core.seeds import shuffled
from explore.models.protocol import Score, Scorer
from explore.prompts.render import Prompt
from explore.questions.choices import ANSWER, Picks
from explore.questions.constraints import spread_places
from explore.questions.question import LETTERS, Distractor
from explore.runs.records import Purpose
from explore.search.candidates import Candidate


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


class Objective:
    """What a strategy asks, to learn an item's `p_correct`. It counts the prompts and keeps every reply."""

    def __init__(
        self, model: Scorer, context: str, budget: int, rng: random.Random, most_options: int = len(LETTERS)
    ) -> None:
        self.replies: list[QueryResult] = []
        self.rng, self.most_options = rng, most_options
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
        prompts = [Prompt(self._context, query.candidate.question.text, query.options()) for query in queries]
        replies = list(map(QueryResult, queries, await self._model.score(prompts)))
        self.replies += replies
        return replies

    def shuffled(self, candidate: Candidate, picks: Picks, purpose: Purpose) -> Query:
        return self._ordered(candidate, picks, purpose, self.rng.randrange(len(picks) + 1))

    def unasked(self, candidate: Candidate, picks: Picks) -> Query:
        """A full item, in an order that is still new. `selecting_orders` says how many there are."""
        asked = [reply.query for reply in self.replies if reply.query.candidate is candidate]
        while (query := self.shuffled(candidate, picks, "score")) in asked:
            pass
        return query

    def fresh(self, candidate: Candidate, picks: Picks, count: int) -> list[Query]:
        """Orders that no selection has seen, with the answer's place spread evenly over them."""
        places = spread_places([len(picks) + 1] * min(count, len(picks) + 1), self.rng)
        return [self._ordered(candidate, picks, "confirm", place) for place in places]

    def _ordered(self, candidate: Candidate, picks: Picks, purpose: Purpose, answer_at: int) -> Query:
        order = shuffled(picks, self.rng)
        # An item is selected on even permutations of its distractors and confirmed on odd ones,
        # so no order is ever used for both.
        if purpose != "ordinary" and len(order) == candidate.slots:
            is_odd = sum(starmap(gt, combinations(order, 2))) % 2 == 1
            if is_odd != (purpose == "confirm"):
                order[0], order[1] = order[1], order[0]
        order.insert(answer_at, ANSWER)
        return Query(candidate, tuple(order), purpose)
