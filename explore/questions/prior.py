"""What can be guessed about a sketch without its story, such as that worry comes first and relief last.

It is naive Bayes over words, learned from a corpus. No story is judged by counts that it went into.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from math import factorial
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from explore.questions.cast import cast_of
from explore.questions.question import sketch_of
from explore.questions.similarity import roots
from explore.stories.story import STATES, Sketch, State, Story

Floats = NDArray[np.float64]
Table = Literal["short", "influences", "reasons"]

_FOLDS, _PLACES = 10, 5
# The words of one text are not independent, so their evidence is discounted. These were fitted on
# DynToM's training stories, so that an answer's mean rank in its pool is the middle.
_DISCOUNTS: dict[Table, float] = {"short": 0.65, "influences": 0.53, "reasons": 0.78}
_STATE_DISCOUNT, _SMOOTHING = 0.85, 4.0
_MOST_ORDERS = 5040


def rows_of(sketch: Sketch, table: Table) -> dict[State, tuple[str, ...]]:
    """A row is one state's texts, in the order of the story."""
    if table == "influences":
        return sketch.influences
    return {state: getattr(track, table) for state, track in sketch.tracks.items()}


@dataclass(frozen=True)
class Guess:
    """About one row. Each of `orders` says which text stands in each place, and the first is the true one.

    `chances` has the probability of each order, and `states` that of each text to be about each state.
    """

    orders: NDArray[np.intp]
    chances: Floats
    states: Floats

    def at(self, place: int) -> Floats:
        """Each text's probability of standing there."""
        return np.bincount(self.orders[:, place], self.chances, self.orders.shape[1]).astype(float)

    def around(self, place: int) -> Floats:
        """Each two texts' probability of standing just before there, and there."""
        size = self.orders.shape[1]
        pairs = self.orders[:, place - 1] * size + self.orders[:, place]
        return np.bincount(pairs, self.chances, size * size).astype(float).reshape(size, size)


class Prior:
    """Learns from stories that have a sketch, about one table of their sketches."""

    def __init__(self, stories: Sequence[Story], table: Table) -> None:
        self._table = table
        self._words: dict[str, int] = {"": 0}
        cells = [
            (self._words.setdefault(word, len(self._words)), fold, STATES.index(state), place)
            for story in stories
            for fold in [_fold(story)]
            for state, texts in self._features(story)
            for words, place in zip(texts, _places(len(texts)), strict=True)
            for word in ("", *words)
        ]
        counts = np.zeros((len(self._words), _FOLDS, len(STATES), _PLACES))
        np.add.at(counts, tuple(np.array(cells, dtype=np.intp).reshape(-1, 4).T), 1)
        elsewhere = counts.sum(axis=1, keepdims=True) - counts
        in_any_state = _lift(elsewhere.sum(axis=2, keepdims=True), 1.0)
        self._by_place = np.log(_lift(elsewhere, in_any_state))
        self._by_state = np.log(_lift(elsewhere.sum(axis=3), 1.0))

    def guess(self, story: Story) -> dict[State, Guess]:
        fold, guesses = _fold(story), {}
        for state, texts in self._features(story):
            known = [[self._words[word] for word in words if word in self._words] for words in texts]
            fits = np.array([self._by_place[ids, fold, STATES.index(state)].sum(axis=0) for ids in known])
            kinds = np.array([self._by_state[ids, fold].sum(axis=0) for ids in known])
            orders = _orders(len(texts))
            scores = _DISCOUNTS[self._table] * fits[orders, _places(len(texts))].sum(axis=1)
            guesses[state] = Guess(orders, _chances(scores), _chances(_STATE_DISCOUNT * kinds))
        return guesses

    def _features(self, story: Story) -> Iterator[tuple[State, list[list[str]]]]:
        cast = cast_of(story)
        roles = {word: f"#{min(at, 1)}" for at, each in enumerate(cast) for word in roots(each.name)}
        for state, texts in rows_of(sketch_of(story), self._table).items():
            usual = fmean(map(len, texts))
            words = ({roles.get(word, word) for word in roots(text)} for text in texts)
            sizes = (f"#size{min(8, round(5 * len(text) / usual))}" for text in texts)
            yield state, [[*sorted(each), size] for each, size in zip(words, sizes, strict=True)]


def _lift(counts: Floats, usual: Floats | float) -> Floats:
    """How much commoner each word is in each cell of the last axis. Word 0 is in every text."""
    shares = counts[0] / np.maximum(1, counts[0].sum(axis=-1, keepdims=True))
    expected: Floats = counts.sum(axis=-1, keepdims=True) * shares
    return (counts + _SMOOTHING * usual) / (expected + _SMOOTHING)


def _chances(scores: Floats) -> Floats:
    weights: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    total: Floats = weights.sum(axis=-1, keepdims=True)
    return weights / total


def _fold(story: Story) -> int:
    return zlib.crc32(story.id.encode()) % _FOLDS


@cache
def _places(count: int) -> list[int]:
    """Stories of every length are laid on one scale, from first to last."""
    return [round(at * (_PLACES - 1) / max(1, count - 1)) for at in range(count)]


@cache
def _orders(count: int) -> NDArray[np.intp]:
    if factorial(count) <= _MOST_ORDERS:
        return np.array(list(permutations(range(count))))
    orders = np.tile(np.arange(count), (_MOST_ORDERS, 1))
    orders[1:] = np.random.RandomState(0).rand(_MOST_ORDERS - 1, count).argsort(axis=1)
    return orders
