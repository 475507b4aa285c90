"""Keeps shortcuts out of a whole set of items, by putting a price on whatever has marked the answer so far.

No single item can be fair to every solver: some option is always the longest. A set is fair if the answer is
the longest, the shortest or the likeliest as often as any other option. An item's *leads* say how far it
favours each such solver. Where those of the items kept so far add up, later items pay for adding to them, and
gain by taking from them.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from explore.questions import features
from explore.questions.features import MEASURES, Floats, Options, Sets, credits
from explore.questions.references import Reference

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
# Many leads follow the length of an option, but few the anchor or the words, so those count for more.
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


def leads_of(options: Options, guesses: Sequence[float], price: Price | None, sets: Sets) -> Floats:
    """A row for each set, whose first option is the answer. Under a shuffled key, each would average zero."""
    learned = [price.words[each].sum() for each in _buckets(options)] if price else [0] * len(guesses)
    guessed = (np.array(each)[sets] for each in (guesses, learned))
    values = np.stack([*(measure(options, sets) for measure in MEASURES), *guessed], axis=1)
    extremes = (credits(sign * values)[..., 0] - 1 / sets.shape[1] for sign in (1, -1))
    ranks = sum(np.sign(values - values[..., [at]]) for at in range(sets.shape[1])) / sets.shape[1]
    bands = (ranks[:, :, None] > _RANKS[:-1]) & (ranks[:, :, None] < _RANKS[1:])
    above = values[:, _CUT, None] > _THRESHOLDS
    marks = np.hstack([each.reshape(len(sets), -1, sets.shape[1]) for each in (bands, above)])
    every = [*extremes, ranks[..., 0] / 2, marks[..., 0] - marks.mean(axis=2)]
    return np.hstack([*every, _WORDS_WEIGHT * ranks[:, -1:, 0]])


def anchor_lead(reference: Reference | None, fair_share: float) -> float:
    """That of a solver which answers about the anchor's own scenario. It comes last among an item's leads.

    If every kept item took a step, a solver could rule that scenario's option out.
    """
    return _ANCHOR_WEIGHT * ((reference.steps == 0) - fair_share) if reference else 0.0


def _buckets(options: Options) -> list[list[int]]:
    return [list(map(_bucket, words)) for words in options.claims]


@lru_cache(maxsize=50_000)
def _bucket(word: str) -> int:
    return zlib.crc32(word.encode()) % _WORD_BUCKETS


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
        buckets = _buckets(item.options)
        seen, counts = np.unique([each for option in buckets for each in set(option)], return_counts=True)
        shares = counts / len(buckets)
        self.words[buckets[item.answer]] += 1
        self.words[seen] -= shares
        self.variances[seen] += shares * (1 - shares)

    def price(self) -> Price:
        excess = np.sign(self.leads) * (np.abs(self.leads) - _LUCK * self.items**0.5).clip(0)
        return Price(_GAIN * excess / (self.items + _ITEMS_ASSUMED) ** 0.5, self.words / self.variances)


class Balance:
    """Each type of question has prices of its own."""

    def __init__(self) -> None:
        self._accounts: dict[str, _TypeTotals] = defaultdict(_TypeTotals)
        self.prices = NO_PRICES

    def add(self, items: Iterable[KeptItem]) -> None:
        for item in items:
            if item.leads:
                self._accounts[item.type].add(item)
        self.prices = {kind: account.price() for kind, account in self._accounts.items()}
