"""The items that a question's pool allows, and the prices that keep shortcuts out of a whole set of items.

No single item can be fair to every solver: some option is always the longest. A set is fair if the answer is
the longest, the shortest or the likeliest as often as any other option. An item's *leads* say how far it
favours each such solver. Where the leads of the items kept so far add up, later items pay for adding to them,
and gain by taking from them.
"""

import random
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from explore.core.seeds import DECIMALS, shuffled
from explore.questions import features
from explore.questions.blind_model import Floats
from explore.questions.composing import Reference
from explore.questions.features import MEASURES, Options, Sets, StoryWords, rule_credits
from explore.questions.pools import Pool
from explore.questions.question import Kind, Question, count_room
from explore.questions.types import type_of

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

# Besides its rank in an item, a feature may tell by its size. These part the usual sizes.
_SHARES, _COUNTS = (0.05, 0.3, 0.55, 0.9), (0.5, 1.5, 2.5, 3.5)
_CUTS = {
    features.closeness: (0.1, 0.4, 1.0, 2.0),
    features.twin: (0.05, 0.15, 0.3, 0.5),
    features.consensus: (0.5, 1.5, 4.5, 8.5),
    features.count_in_story: _COUNTS,
    features.share_in_story: _SHARES,
    features.in_one_scenario: _SHARES,
    features.place_in_story: _COUNTS,
    features.told_in_turn: (0.3, 0.8, 1.3, 1.8),
}
_CUT = [MEASURES.index(measure) for measure in _CUTS]
_THRESHOLDS = np.array(list(_CUTS.values()))[:, :, None]
# Ranks run from -1 to 1. If only their ends and mean had a price, the answer would gather between those.
_RANKS = np.array([-0.7, -0.26, 0.26, 0.7])[:, None]
_WORD_BUCKETS, _WORD_SMOOTHING = 2**14, 10.0

# Tuned with benchmarks/shortcuts.py, on other stories than it reports. A higher gain overshoots: each wave
# then undoes the last, and a learner tells the two kinds of item apart.
_GAIN = 0.09
# Every price costs hardness, so a sum of leads is free while it is well within what luck would give.
_LUCK = 0.25
# Keeps the first few items from setting high prices.
_ITEMS_ASSUMED = 8
# Many leads follow the length of an option, but few the anchor or the words, so these two count for more.
_ANCHOR_WEIGHT, _WORDS_WEIGHT = 3, 2


class Price(NamedTuple):
    """`leads` is in units of p_correct. `words` is a solver that has learned from the items kept so far."""

    leads: Floats
    words: Floats


Prices = Mapping[str, Price]
NO_PRICES: Prices = {}


class KeptItem(NamedTuple):
    """An item that joins the set."""

    type: str
    options: Options
    answer: int
    leads: Sequence[float]


class PricedPicks(NamedTuple):
    """An item's distractors, with the price of its leads as `charge`."""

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
        """The number of distractors that the pool can supply, or 0 if that is too few."""
        counts = range(self.wanted, FEWEST_OPTIONS - 2, -1)
        return next((count for count in counts if self._list_families(count)), 0)

    @property
    def answer(self) -> str:
        return self.pool.answer or self.question.answer

    @cached_property
    def options(self) -> Options:
        texts = [*(distractor.text for distractor in self.pool.distractors), self.answer]
        return Options(self.question.text, texts, self.story)

    def hardest(self, odds: Floats, reference: Reference | None = None) -> tuple[float, PricedPicks]:
        """Finds the item with the least p_correct plus charge, given each distractor's odds."""
        if self.price is None and not (self.pool.alike or self.pool.families):
            picks = self._fill_slots(np.argsort(-odds, kind="stable").tolist())
            return round(float(1 / (1 + odds[list(picks)].sum())), DECIMALS), PricedPicks(picks)
        p_correct = (1 / (1 + odds[self._sets].sum(axis=1))).round(DECIMALS)
        best = int((p_correct + self._charges).argmin())
        return float(p_correct[best]), self._price_row(best, reference)

    def least_charge(self, reference: Reference | None) -> float:
        return self._least_charge + self._charge_reference(reference) if self.price else 0.0

    def any(self, rng: random.Random, reference: Reference | None = None) -> PricedPicks:
        if self.price is None:
            return PricedPicks(self._draw_picks(rng))
        return self._price_row(rng.randrange(len(self._sets)), reference)

    def fairly_drawn(
        self, rng: random.Random, reference: Reference | None = None
    ) -> tuple[float, PricedPicks]:
        """Draws a cost and an item, favouring low charges. Of several draws, take the lowest cost."""
        if self.price is None:
            return rng.random(), self.any(rng)
        luck = np.random.default_rng(rng.getrandbits(32)).gumbel(-np.log(len(self._sets)), 1, len(self._sets))
        costs = self._charges + self._charge_reference(reference) - _SPREAD * luck
        return float(costs.min()), self._price_row(int(costs.argmin()), reference)

    def leads(self, picks: Picks, reference: Reference | None = None) -> tuple[float, ...]:
        """There are none where shortcuts are allowed. They are stored, so they are rounded here, once."""
        if not self.pool.guesses:
            return ()
        leads = np.append(self._compute_leads(np.array([picks]))[0], self._compute_anchor_lead(reference))
        return tuple(leads.round(3).tolist())

    def kept(self, picks: Picks, reference: Reference | None = None) -> KeptItem:
        texts = [self.options.texts[at] for at in (ANSWER, *picks)]
        options = Options(self.question.text, texts, self.story)
        return KeptItem(self.question.type, options, 0, self.leads(picks, reference))

    @cached_property
    def _sets(self) -> Sets:
        """The array has a row for every item, or for a sample where there are very many."""
        size = len(self.pool.distractors)
        if self.pool.families:
            sets = (picks for family in self.pool.families for picks in combinations(family, self.slots))
            return np.array([picks for picks in dict.fromkeys(sets) if self._fill_slots(picks)])
        if comb(size, self.slots) > _MOST_SETS:
            rng = random.Random(self.question.answer)
            return np.array(sorted({self._draw_picks(rng) for _ in range(_MOST_SETS)}))
        every = _list_combinations(size, self.slots)
        for first, second in self.pool.alike:
            every = every[(every != first).all(axis=1) | (every != second).all(axis=1)]
        return every[[bool(self._fill_slots(row)) for row in every.tolist()]] if self.limits else every

    @cached_property
    def _charges(self) -> Floats:
        if self.price is None:
            return np.zeros(len(self._sets))
        charges: Floats = self._compute_leads(self._sets) @ self.price.leads[:-1]
        return charges.round(DECIMALS)

    @cached_property
    def _least_charge(self) -> float:
        return float(self._charges.min())

    def _charge_reference(self, reference: Reference | None) -> float:
        return float(self.price.leads[-1]) * self._compute_anchor_lead(reference) if self.price else 0.0

    def _compute_anchor_lead(self, reference: Reference | None) -> float:
        """The last of an item's leads is for a solver that answers about the anchor's own scenario.

        If every kept item took a step, a solver could rule that scenario's option out.
        """
        fair_share = type_of(self.question).at_anchor / (self.slots + 1)
        return _ANCHOR_WEIGHT * ((reference.steps == 0) - fair_share) if reference else 0.0

    def _compute_leads(self, sets: Sets) -> Floats:
        with_answer = np.hstack([np.full((len(sets), 1), ANSWER), sets])
        return compute_leads(self.options, self.pool.guesses, self.price, with_answer)

    def _price_row(self, row: int, reference: Reference | None) -> PricedPicks:
        charge = float(self._charges[row]) + self._charge_reference(reference)
        return PricedPicks(tuple(self._sets[row].tolist()), charge)

    def _draw_picks(self, rng: random.Random) -> Picks:
        family = rng.choice(self._list_families(self.slots)) if self.pool.families else self._everything
        return self._fill_slots(shuffled(family, rng)) or self._fill_slots(family)

    @property
    def _everything(self) -> range:
        return range(len(self.pool.distractors))

    def _list_families(self, count: int) -> list[Sequence[int]]:
        """Lists the families that can give so many distractors."""
        families: Iterable[Sequence[int]] = self.pool.families or [self._everything]
        return [family for family in families if len(self._take_compatible(family, count)) == count]

    def _fill_slots(self, preferred: Iterable[int]) -> Picks:
        """Takes the first distractors that may go together, sorted, or none if they are too few."""
        picks = self._take_compatible(preferred, self.slots)
        return tuple(sorted(picks)) if len(picks) == self.slots else ()

    def _take_compatible(self, preferred: Iterable[int], count: int) -> list[int]:
        room, alike = count_room(self.limits, count), self.pool.alike
        picks: list[int] = []
        for at in preferred:
            if len(picks) == count:
                break
            kind = self.pool.distractors[at].kind
            if room[kind] and not any((min(at, other), max(at, other)) in alike for other in picks):
                room[kind] -= 1
                picks.append(at)
        return picks


class Balance:
    """Each type of question has prices of its own."""

    def __init__(self) -> None:
        self._totals: dict[str, _TypeTotals] = defaultdict(_TypeTotals)
        self.prices = NO_PRICES

    def add(self, items: Iterable[KeptItem]) -> None:
        for item in items:
            if item.leads:
                self._totals[item.type].add(item)
        self.prices = {kind: totals.price() for kind, totals in self._totals.items()}


@dataclass
class _TypeTotals:
    items: int = 0
    leads: Floats = field(default_factory=lambda: np.zeros(1))
    # For each word, how much more often than by chance it was in the answer, and that count's variance.
    words: Floats = field(default_factory=lambda: np.zeros(_WORD_BUCKETS))
    variances: Floats = field(default_factory=lambda: np.full(_WORD_BUCKETS, _WORD_SMOOTHING))

    def add(self, item: KeptItem) -> None:
        self.items += 1
        self.leads = self.leads + np.array(item.leads)
        buckets = _hash_claims(item.options)
        seen, counts = np.unique([word for option in buckets for word in set(option)], return_counts=True)
        shares = counts / len(buckets)
        self.words[buckets[item.answer]] += 1
        self.words[seen] -= shares
        self.variances[seen] += shares * (1 - shares)

    def price(self) -> Price:
        excess = np.sign(self.leads) * (np.abs(self.leads) - _LUCK * self.items**0.5).clip(0)
        return Price(_GAIN * excess / (self.items + _ITEMS_ASSUMED) ** 0.5, self.words / self.variances)


def compute_leads(options: Options, guesses: Sequence[float], price: Price | None, sets: Sets) -> Floats:
    """Gives a row for each set, whose first option is the answer. Under a shuffled key, leads average 0."""
    learned = [price.words[row].sum() for row in _hash_claims(options)] if price else [0] * len(guesses)
    guessed = (np.array(scores)[sets] for scores in (guesses, learned))
    values = np.stack([*(measure(options, sets) for measure in MEASURES), *guessed], axis=1)
    extremes = (rule_credits(sign * values)[..., 0] - 1 / sets.shape[1] for sign in (1, -1))
    ranks = sum(np.sign(values - values[..., [at]]) for at in range(sets.shape[1])) / sets.shape[1]
    bands = (ranks[:, :, None] > _RANKS[:-1]) & (ranks[:, :, None] < _RANKS[1:])
    above = values[:, _CUT, None] > _THRESHOLDS
    marks = np.hstack([flags.reshape(len(sets), -1, sets.shape[1]) for flags in (bands, above)])
    every = [*extremes, ranks[..., 0] / 2, marks[..., 0] - marks.mean(axis=2)]
    return np.hstack([*every, _WORDS_WEIGHT * ranks[:, -1:, 0]])


def _hash_claims(options: Options) -> list[list[int]]:
    return [list(map(_hash_word, words)) for words in options.claims]


@lru_cache(maxsize=50_000)
def _hash_word(word: str) -> int:
    return zlib.crc32(word.encode()) % _WORD_BUCKETS


@lru_cache
def _list_combinations(size: int, count: int) -> Sets:
    return np.array(list(combinations(range(size), count)))
