"""Puts one story's prompts to the target, in shuffled orders and never beyond the budget."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, starmap
from operator import gt

import msgspec

from explore.models.protocol import Model, Score
from explore.prompts import Prompt
from explore.questions.question import Distractor
from explore.questions.rules import spread_places
from explore.runs.records import Purpose
from explore.search.drafts import Draft, Picks
from explore.seeds import shuffled

# Stands for the right answer among indexes into a pool.
ANSWER = -1


class Ask(msgspec.Struct, frozen=True):
    """One prompt. `order` lists the options as indexes into the pool, or the published distractors."""

    draft: Draft
    order: tuple[int, ...]
    purpose: Purpose

    @property
    def source(self) -> tuple[Distractor, ...]:
        return self.draft.published if self.purpose == "ordinary" else self.draft.pool

    def options(self) -> tuple[str, ...]:
        answer, source = self.draft.question.answer, self.source
        return tuple([answer if at == ANSWER else source[at].text for at in self.order])


class Reply(msgspec.Struct, frozen=True):
    ask: Ask
    score: Score

    @property
    def p_correct(self) -> float:
        return math.exp(self.score.logprobs[self.ask.order.index(ANSWER)])


class Examiner:
    def __init__(self, model: Model, context: str, budget: int, rng: random.Random) -> None:
        self.replies: list[Reply] = []
        self.rng = rng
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

    async def put(self, asks: Sequence[Ask]) -> list[Reply]:
        if len(asks) > self.left:
            raise ValueError(f"{len(asks)} prompts were asked for with {self.left} left in the budget")
        if not asks:
            return []
        prompts = [Prompt(self._context, ask.draft.question.text, ask.options()) for ask in asks]
        replies = list(map(Reply, asks, await self._model.score(prompts)))
        self.replies += replies
        return replies

    def shuffled(self, draft: Draft, picks: Picks, purpose: Purpose) -> Ask:
        return self._ordered(draft, picks, purpose, self.rng.randrange(len(picks) + 1))

    def fresh(self, draft: Draft, picks: Picks, count: int) -> list[Ask]:
        """Orders that no selection has seen, with the answer's place spread evenly over them."""
        places = spread_places([len(picks) + 1] * min(count, len(picks) + 1), self.rng)
        return [self._ordered(draft, picks, "confirm", place) for place in places]

    def _ordered(self, draft: Draft, picks: Picks, purpose: Purpose, answer_at: int) -> Ask:
        order = shuffled(picks, self.rng)
        # An item is selected on even permutations of its distractors and confirmed on odd ones,
        # so no order is ever used for both.
        if purpose != "ordinary" and len(order) == draft.slots:
            is_odd = sum(starmap(gt, combinations(order, 2))) % 2 == 1
            if is_odd != (purpose == "confirm"):
                order[0], order[1] = order[1], order[0]
        order.insert(answer_at, ANSWER)
        return Ask(draft, tuple(order), purpose)
