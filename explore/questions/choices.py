"""The items that a question's pool allows, and what each would add to the shortcuts of the set."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from explore.core.rounding import DECIMALS
from explore.core.seeds import shuffled
from explore.questions.balance import KeptItem, Price, leads_of
from explore.questions.constraints import kind_room
from explore.questions.features import Floats, Options, Sets, StoryWords
from explore.questions.question import Kind, Question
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
        everything, counts = range(len(self.pool.distractors)), range(self.wanted, FEWEST_OPTIONS - 2, -1)
        return next((count for count in counts if len(self._taken(everything, count)) == count), 0)

    @cached_property
    def options(self) -> Options:
        texts = [*(each.text for each in self.pool.distractors), self.question.answer]
        return Options(self.question.text, texts, self.story)

    def hardest(self, odds: Floats) -> tuple[float, PricedPicks]:
        """The item with the least p_correct and charge together, given each distractor's odds."""
        if self._takes_strongest:
            picks = self._fill(np.argsort(-odds, kind="stable").tolist())
            return p_correct_of(odds, picks), PricedPicks(picks)
        return ChoiceTable([self]).hardest(odds[None])[0]

    def any(self, rng: random.Random) -> PricedPicks:
        if self.price is None:
            return PricedPicks(self._drawn(rng))
        return self._pick(rng.randrange(len(self._sets)))

    def fairly_drawn(self, rng: random.Random) -> tuple[float, PricedPicks]:
        """A random item, likelier the lower its charge. Of several questions' draws, take the lowest."""
        if self.price is None:
            return rng.random(), self.any(rng)
        luck = np.random.default_rng(rng.getrandbits(32)).gumbel(-np.log(len(self._sets)), 1, len(self._sets))
        costs = self._charges - _SPREAD * luck
        return float(costs.min()), self._pick(int(costs.argmin()))

    def leads(self, picks: Picks) -> tuple[float, ...]:
        """Empty where shortcuts are allowed. They are stored, so they are rounded here, once."""
        return tuple(self._leads(np.array([picks]))[0].round(3).tolist()) if self.pool.guesses else ()

    def kept(self, picks: Picks) -> KeptItem:
        texts = [self.options.texts[at] for at in (ANSWER, *picks)]
        return KeptItem(
            self.question.type, Options(self.question.text, texts, self.story), 0, self.leads(picks)
        )

    @cached_property
    def _sets(self) -> Sets:
        """A row for every item, or for a sample where there are very many."""
        size, rng = len(self.pool.distractors), random.Random(self.question.answer)
        if comb(size, self.slots) > _MOST_SETS:
            return np.array(sorted({self._drawn(rng) for _ in range(_MOST_SETS)}))
        every = _combinations(size, self.slots)
        for first, second in self.pool.alike:
            every = every[(every != first).all(axis=1) | (every != second).all(axis=1)]
        return every[[bool(self._fill(row)) for row in every.tolist()]] if self.limits else every

    @property
    def _takes_strongest(self) -> bool:
        """Whether its hardest item can be had without weighing every set."""
        return self.price is None and not self.pool.alike

    @cached_property
    def _charges(self) -> Floats:
        if self.price is None:
            return np.zeros(len(self._sets))
        charges: Floats = self._leads(self._sets) @ self.price.leads
        return charges.round(DECIMALS)

    def _leads(self, sets: Sets) -> Floats:
        with_answer = np.hstack([np.full((len(sets), 1), ANSWER), sets])
        return leads_of(self.options, self.pool.guesses, self.price, with_answer)

    def _pick(self, row: int) -> PricedPicks:
        return PricedPicks(tuple(self._sets[row].tolist()), float(self._charges[row]))

    def _drawn(self, rng: random.Random) -> Picks:
        everything = range(len(self.pool.distractors))
        return self._fill(shuffled(everything, rng)) or self._fill(everything)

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


class ChoiceTable:
    """Several questions' items in one array. Each is too small to be worth a call of numpy by itself."""

    def __init__(self, choices: Sequence[ItemChoices]) -> None:
        self._choices = choices
        weighed = {row: each for row, each in enumerate(choices) if not each._takes_strongest}
        shape = (len(choices), max((len(each._sets) for each in weighed.values()), default=1))
        self._members = np.zeros((*shape, max(len(each.pool.distractors) for each in choices)))
        self._charges = np.full(shape, np.inf)
        for row, each in weighed.items():
            np.put_along_axis(self._members[row, : len(each._sets)], each._sets, 1, axis=1)
            self._charges[row, : len(each._sets)] = each._charges
        self._picks = [cache(each._pick) if row in weighed else None for row, each in enumerate(choices)]

    def hardest(self, odds: Floats) -> list[tuple[float, PricedPicks]]:
        """`odds` has a row for each question, filled up with any finite values."""
        p_correct = (1 / (1 + (self._members @ odds[:, :, None])[:, :, 0])).round(DECIMALS)
        best = (p_correct + self._charges).argmin(axis=1)
        found = zip(
            self._choices,
            self._picks,
            best.tolist(),
            p_correct[np.arange(len(best)), best].tolist(),
            strict=True,
        )
        return [
            (p, pick(at)) if pick else each.hardest(odds[row, : len(each.pool.distractors)])
            for row, (each, pick, at, p) in enumerate(found)
        ]


def p_correct_of(odds: Floats, picks: Picks) -> float:
    return round(float(1 / (1 + odds[list(picks)].sum())), DECIMALS)


@lru_cache
def _combinations(size: int, count: int) -> Sets:
    return np.array(list(combinations(range(size), count)))
