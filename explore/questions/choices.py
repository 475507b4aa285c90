"""The items that a question's pool allows, and what each would add to the shortcuts of the set."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from explore.core.rounding import DECIMALS
from explore.core.seeds import shuffled
from explore.questions.balance import KeptItem, Price, anchor_lead, leads_of
from explore.questions.constraints import kind_room
from explore.questions.features import Floats, Options, Sets, StoryWords
from explore.questions.question import Kind, Question
from explore.questions.references import Reference
from explore.questions.types import type_of
from explore.questions.wide_pool import Pool

# Distractors, as indexes into a pool.
Picks = tuple[int, ...]
# Stands for the right answer among indexes into a pool. Arrays over a pool have it last.
ANSWER = -1
# With fewer options there are too few orders to keep some fresh.
FEWEST_OPTIONS = 3
# A story's own texts seldom give more that are surely wrong, and still leave a choice among them.
FAIR_OPTIONS = 6
_MOST_SETS = 256
# In units of p_correct: how far a random draw may stray from the cheapest item.
_SPREAD = 0.05


class PricedPicks(NamedTuple):
    """An item's distractors. `charge` is the price of its leads."""

    picks: Picks
    charge: float = 0.0


@dataclass(frozen=True, eq=False)
class ItemChoices:
    """An item takes up to `wanted` distractors. `limits` are the largest shares of them for each kind.

    `price` is None until an item of this type has been kept.
    """

    question: Question
    pool: Pool
    wanted: int
    limits: Mapping[Kind, float]
    story: StoryWords
    price: Price | None

    @cached_property
    def slots(self) -> int:
        """As many as the pool can fill, or 0 if those are too few."""
        counts = range(self.wanted, FEWEST_OPTIONS - 2, -1)
        return next((count for count in counts if self._families(count)), 0)

    @property
    def answer(self) -> str:
        return self.pool.answer or self.question.answer

    @cached_property
    def options(self) -> Options:
        texts = [*(each.text for each in self.pool.distractors), self.answer]
        return Options(self.question.text, texts, self.story)

    def hardest(self, odds: Floats, reference: Reference | None = None) -> tuple[float, PricedPicks]:
        """The item with the least p_correct and charge together, given each distractor's odds."""
        if self.price is None and not (self.pool.alike or self.pool.families):
            picks = self._fill(np.argsort(-odds, kind="stable").tolist())
            return round(float(1 / (1 + odds[list(picks)].sum())), DECIMALS), PricedPicks(picks)
        p_correct = (1 / (1 + odds[self._sets].sum(axis=1))).round(DECIMALS)
        best = int((p_correct + self._charges).argmin())
        return float(p_correct[best]), self._pick(best, reference)

    def least_charge(self, reference: Reference | None) -> float:
        return self._least_charge + self._charge_for(reference) if self.price else 0.0

    def any(self, rng: random.Random, reference: Reference | None = None) -> PricedPicks:
        if self.price is None:
            return PricedPicks(self._drawn(rng))
        return self._pick(rng.randrange(len(self._sets)), reference)

    def fairly_drawn(
        self, rng: random.Random, reference: Reference | None = None
    ) -> tuple[float, PricedPicks]:
        """A random item, likelier the lower its charge. Of several questions' draws, take the lowest."""
        if self.price is None:
            return rng.random(), self.any(rng)
        luck = np.random.default_rng(rng.getrandbits(32)).gumbel(-np.log(len(self._sets)), 1, len(self._sets))
        costs = self._charges + self._charge_for(reference) - _SPREAD * luck
        return float(costs.min()), self._pick(int(costs.argmin()), reference)

    def leads(self, picks: Picks, reference: Reference | None = None) -> tuple[float, ...]:
        """Empty where shortcuts are allowed. They are stored, so they are rounded here, once."""
        if not self.pool.guesses:
            return ()
        leads = np.append(self._leads(np.array([picks]))[0], self._anchor_lead(reference))
        return tuple(leads.round(3).tolist())

    def kept(self, picks: Picks, reference: Reference | None = None) -> KeptItem:
        texts = [self.options.texts[at] for at in (ANSWER, *picks)]
        options = Options(self.question.text, texts, self.story)
        return KeptItem(self.question.type, options, 0, self.leads(picks, reference))

    @cached_property
    def _sets(self) -> Sets:
        """A row for every item, or for a sample where there are very many."""
        size, rng = len(self.pool.distractors), random.Random(self.question.answer)
        if self.pool.families:
            sets = (picks for family in self.pool.families for picks in combinations(family, self.slots))
            return np.array([picks for picks in dict.fromkeys(sets) if self._fill(picks)])
        if comb(size, self.slots) > _MOST_SETS:
            return np.array(sorted({self._drawn(rng) for _ in range(_MOST_SETS)}))
        every = _combinations(size, self.slots)
        for first, second in self.pool.alike:
            every = every[(every != first).all(axis=1) | (every != second).all(axis=1)]
        return every[[bool(self._fill(row)) for row in every.tolist()]] if self.limits else every

    @cached_property
    def _charges(self) -> Floats:
        if self.price is None:
            return np.zeros(len(self._sets))
        charges: Floats = self._leads(self._sets) @ self.price.leads[:-1]
        return charges.round(DECIMALS)

    @cached_property
    def _least_charge(self) -> float:
        return float(self._charges.min())

    def _charge_for(self, reference: Reference | None) -> float:
        return float(self.price.leads[-1]) * self._anchor_lead(reference) if self.price else 0.0

    def _anchor_lead(self, reference: Reference | None) -> float:
        return anchor_lead(reference, type_of(self.question).at_anchor / (self.slots + 1))

    def _leads(self, sets: Sets) -> Floats:
        with_answer = np.hstack([np.full((len(sets), 1), ANSWER), sets])
        return leads_of(self.options, self.pool.guesses, self.price, with_answer)

    def _pick(self, row: int, reference: Reference | None) -> PricedPicks:
        charge = float(self._charges[row]) + self._charge_for(reference)
        return PricedPicks(tuple(self._sets[row].tolist()), charge)

    def _drawn(self, rng: random.Random) -> Picks:
        family = rng.choice(self._families(self.slots)) if self.pool.families else self._everything
        return self._fill(shuffled(family, rng)) or self._fill(family)

    @property
    def _everything(self) -> range:
        return range(len(self.pool.distractors))

    def _families(self, count: int) -> list[Sequence[int]]:
        """Those that can give so many distractors."""
        families: Iterable[Sequence[int]] = self.pool.families or [self._everything]
        return [family for family in families if len(self._taken(family, count)) == count]

    def _fill(self, preferred: Iterable[int]) -> Picks:
        """The first that may go together, sorted. Empty if they are too few."""
        picks = self._taken(preferred, self.slots)
        return tuple(sorted(picks)) if len(picks) == self.slots else ()

    def _taken(self, preferred: Iterable[int], count: int) -> list[int]:
        room, alike, picks = kind_room(self.limits, count), self.pool.alike, list[int]()
        for at in preferred:
            if len(picks) == count:
                break
            kind = self.pool.distractors[at].kind
            if room[kind] and not any((min(at, other), max(at, other)) in alike for other in picks):
                room[kind] -= 1
                picks.append(at)
        return picks


@lru_cache
def _combinations(size: int, count: int) -> Sets:
    return np.array(list(combinations(range(size), count)))
