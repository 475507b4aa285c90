"""Puts one story's prompts to the target, in several wordings and orders, and never beyond the budget."""

import math
import random
from collections.abc import Sequence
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
from explore.search.candidates import Candidate, Form, SelectedItem

if TYPE_CHECKING:
    from explore.search.estimates import OddsModel

# The replies for these purposes are reported, and so must play no part in choosing.
_REPORTED = ("ordinary", "unsearched", "confirm")
# Doubt never quite ends, and without a limit it would draw the whole of a large budget to one item.
_MOST_ORDERS = 8


class Query(msgspec.Struct, frozen=True):
    """A query is one prompt. `order` lists its options as indexes into its `distractors`."""

    candidate: Candidate
    order: tuple[int, ...]
    purpose: Purpose
    reference: Reference | None = None
    wording: int = 0

    @property
    def form(self) -> Form:
        return self.candidate, self.reference

    @property
    def question(self) -> str:
        return self.candidate.worded(self.reference, self.wording)

    @property
    def distractors(self) -> tuple[Distractor, ...]:
        return self.candidate.published if self.purpose == "ordinary" else self.candidate.pool.distractors

    def options(self) -> tuple[str, ...]:
        answer = self.candidate.question.answer if self.purpose == "ordinary" else self.candidate.answer
        distractors = self.distractors
        return tuple([answer if at == ANSWER else distractors[at].text for at in self.order])


class QueryResult(msgspec.Struct, frozen=True):
    query: Query
    score: Score

    @property
    def p_correct(self) -> float:
        return self.score.p(self.query.order.index(ANSWER))


class Prompting(NamedTuple):
    """Says how to ask the target. `most_options` limits greedy's probes, as a server may list few letters."""

    scoring: Scoring = "letter"
    most_options: int = len(LETTERS)


BY_LETTER = Prompting()


class Objective:
    """A strategy asks it for an item's `p_correct`. It counts the prompts and keeps every reply.

    A strategy's prompts take turns with an item's other wordings, and its own is left for confirming.
    `select_items` gives it the `odds_model` of the story's questions, for a strategy that wants estimates.
    """

    odds_model: "OddsModel"

    def __init__(
        self, model: Scorer, context: str, budget: int, rng: random.Random, prompting: Prompting = BY_LETTER
    ) -> None:
        self.replies: list[QueryResult] = []
        self.rng, self.most_options, self.scoring = rng, prompting.most_options, prompting.scoring
        self.reserved = 0
        self._turns: dict[Form, int] = {}
        self._model, self._context, self._budget = model, context, budget

    @property
    def left(self) -> int:
        """The prompts that may be spent now. Later steps may have `reserved` some of the budget."""
        return self._budget - self.reserved - len(self.replies)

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
        """Limits one item's probes. Under cloze no order is seen, and otherwise half are for confirming."""
        if self.scoring == "cloze":
            return WORDINGS - 1
        return min(_MOST_ORDERS, math.factorial(len(picks) + 1) // 2)

    def shuffled(
        self, candidate: Candidate, picks: Picks, purpose: Purpose, reference: Reference | None = None
    ) -> Query:
        return self._word_query((candidate, reference), self._draw_order(candidate, picks, purpose), purpose)

    def pose_for_search(self, form: Form, picks: Picks) -> Query:
        """Poses a full item in an order that is still new. `most_probes` says how often that can be done."""
        candidate, reference = form
        own = (reply.query for reply in self.replies if reply.query.candidate is candidate)
        asked = {query.order for query in own if query.reference == reference and query.purpose == "score"}
        while (order := self._draw_order(candidate, picks, "score")) in asked:
            pass
        return self._word_query(form, order, "score")

    def pose_for_report(self, item: SelectedItem, count: int, purpose: Purpose = "confirm") -> list[Query]:
        """Poses the item in orders that no selection has seen, with the answer's place spread evenly."""
        candidate, size = item.candidate, len(item.picks) + 1
        places = spread_places([size] * min(count, size), self.rng)
        orders = (self._draw_order(candidate, item.picks, purpose, place) for place in places)
        return [self._word_query((candidate, item.reference), order, purpose) for order in orders]

    def _word_query(self, form: Form, order: Picks, purpose: Purpose) -> Query:
        candidate, reference = form
        wording = candidate.own_wording(reference)
        if purpose not in _REPORTED:
            self._turns[form] = turn = self._turns.get(form, len(self._turns)) + 1
            wording += 1 + turn % (WORDINGS - 1)
        return Query(candidate, order, purpose, reference, wording % WORDINGS)

    def _draw_order(
        self, candidate: Candidate, picks: Picks, purpose: Purpose, at: int | None = None
    ) -> Picks:
        answer_at = self.rng.randrange(len(picks) + 1) if at is None else at
        order = shuffled(picks, self.rng)
        # An item is selected on even permutations of its distractors and confirmed on odd ones,
        # so no order is ever used for both.
        if purpose != "ordinary" and len(order) == candidate.slots:
            is_odd = sum(starmap(gt, combinations(order, 2))) % 2 == 1
            if is_odd != (purpose in _REPORTED):
                order[0], order[1] = order[1], order[0]
        order.insert(answer_at, ANSWER)
        return tuple(order)
