"""Puts one story's prompts to the target, in several wordings and orders, and never beyond the budget."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, starmap
from operator import gt
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from explore.core.seeds import shuffled
from explore.models.protocol import Score, Scorer
from explore.prompts.render import Prompt, Scoring
from explore.questions.choices import ANSWER, Picks
from explore.questions.composing import WORDINGS, Reference
from explore.questions.question import LETTERS, Distractor, spread_places
from explore.runs.records import Purpose
from explore.search.candidates import Candidate, SelectedItem

if TYPE_CHECKING:
    from explore.search.estimates import OddsModel

# Purposes whose replies are reported, and so must play no part in choosing.
_REPORTED = ("ordinary", "unsearched", "confirm")
# Doubt never quite ends, and without a limit it would draw the whole of a large budget to one item.
_MOST_ORDERS = 8


class Query(msgspec.Struct, frozen=True):
    """One prompt. `order` lists the options as indexes into the pool, or the published distractors."""

    candidate: Candidate
    order: tuple[int, ...]
    purpose: Purpose
    reference: Reference | None = None
    wording: int = 0

    @property
    def question(self) -> str:
        return self.candidate.worded(self.reference, self.wording)

    @property
    def source(self) -> tuple[Distractor, ...]:
        return self.candidate.published if self.purpose == "ordinary" else self.candidate.pool.distractors

    def options(self) -> tuple[str, ...]:
        answer = self.candidate.question.answer if self.purpose == "ordinary" else self.candidate.answer
        source = self.source
        return tuple([answer if at == ANSWER else source[at].text for at in self.order])


class QueryResult(msgspec.Struct, frozen=True):
    query: Query
    score: Score

    @property
    def p_correct(self) -> float:
        return self.score.p(self.query.order.index(ANSWER))


class Prompting(NamedTuple):
    """How the target is asked. A probe keeps within `most_options`, for a server that lists few letters."""

    scoring: Scoring = "letter"
    most_options: int = len(LETTERS)


BY_LETTER = Prompting()


class Objective:
    """What a strategy asks, to learn an item's `p_correct`. It counts the prompts and keeps every reply.

    A strategy's prompts take turns with an item's other wordings, and its own is left for confirming.
    `select` gives it the `odds_model` of the story's questions, for a strategy that wants estimates.
    """

    odds_model: "OddsModel"

    def __init__(
        self, model: Scorer, context: str, budget: int, rng: random.Random, prompting: Prompting = BY_LETTER
    ) -> None:
        self.replies: list[QueryResult] = []
        self.rng, self.most_options, self.scoring = rng, prompting.most_options, prompting.scoring
        self._reserved, self._turns = 0, dict[tuple[Candidate, Reference | None], int]()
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
        prompts = [Prompt(self._context, query.question, query.options()) for query in queries]
        replies = list(map(QueryResult, queries, await self._model.score(prompts)))
        self.replies += replies
        return replies

    def most_probes(self, picks: Picks) -> int:
        """Of one item. Under cloze the target sees no order, and otherwise half are kept for confirming."""
        if self.scoring == "cloze":
            return WORDINGS - 1
        return min(_MOST_ORDERS, math.factorial(len(picks) + 1) // 2)

    def shuffled(
        self, candidate: Candidate, picks: Picks, purpose: Purpose, reference: Reference | None = None
    ) -> Query:
        order = self._order(candidate, picks, purpose, self.rng.randrange(len(picks) + 1))
        return self._query(candidate, order, purpose, reference)

    def unasked(self, candidate: Candidate, picks: Picks, reference: Reference | None) -> Query:
        """A full item, in an order that is still new. `most_probes` says how often that can be had."""
        queries = (reply.query for reply in self.replies)
        asked = {
            each.order
            for each in queries
            if (each.candidate, each.reference, each.purpose) == (candidate, reference, "score")
        }
        while (order := self._order(candidate, picks, "score", self.rng.randrange(len(picks) + 1))) in asked:
            pass
        return self._query(candidate, order, "score", reference)

    def fresh(self, item: SelectedItem, count: int, purpose: Purpose = "confirm") -> list[Query]:
        """Orders that no selection has seen, with the answer's place spread evenly over them."""
        candidate, size = item.candidate, len(item.picks) + 1
        places = spread_places([size] * min(count, size), self.rng)
        orders = (self._order(candidate, item.picks, purpose, place) for place in places)
        return [self._query(candidate, order, purpose, item.reference) for order in orders]

    def _query(
        self, candidate: Candidate, order: Picks, purpose: Purpose, reference: Reference | None
    ) -> Query:
        wording, form = candidate.own_wording(reference), (candidate, reference)
        if purpose not in _REPORTED:
            self._turns[form] = turn = self._turns.get(form, len(self._turns)) + 1
            wording += 1 + turn % (WORDINGS - 1)
        return Query(candidate, order, purpose, reference, wording % WORDINGS)

    def _order(self, candidate: Candidate, picks: Picks, purpose: Purpose, answer_at: int) -> Picks:
        order = shuffled(picks, self.rng)
        # An item is selected on even permutations of its distractors and confirmed on odd ones,
        # so no order is ever used for both.
        if purpose != "ordinary" and len(order) == candidate.slots:
            is_odd = sum(starmap(gt, combinations(order, 2))) % 2 == 1
            if is_odd != (purpose in _REPORTED):
                order[0], order[1] = order[1], order[0]
        order.insert(answer_at, ANSWER)
        return tuple(order)
