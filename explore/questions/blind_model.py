"""What can be guessed about a sketch without its story, such as that worry comes first and relief last.

The guesser is naive Bayes over words, learned from a corpus. No story is judged by counts that it went into.
The corpus also lends other stories' texts as distractors.
"""

import logging
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, chain, islice, permutations
from math import factorial, prod
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from explore.core.errors import DataError
from explore.core.seeds import stream
from explore.questions.question import Kind, Parts, Question, sketch_of
from explore.questions.similarity import NameSwap, ParaphraseFilter, characters_of, roots
from explore.stories.corpus import Trial, load_story, load_story_to_search, natural_order
from explore.stories.story import STATES, Sketch, State, Story

Floats = NDArray[np.float64]
log = logging.getLogger(__name__)

Table = Literal["short", "influences", "reasons"]

_FOLDS, _PLACES = 10, 5
# The words of one text are not independent, so their evidence is discounted. These were fitted on
# DynToM's training stories, so that an answer's mean rank in its pool is the middle.
_DISCOUNTS: dict[Table, float] = {"short": 0.65, "influences": 0.53, "reasons": 0.78}
_STATE_DISCOUNT, _SMOOTHING = 0.85, 4.0
_MOST_ORDERS = 5040
_EVERY_TEXT = ""
# Time and memory stay flat on a corpus of any size.
_MOST_STORIES = 1000
_ENOUGH_STORIES = 200
_WIDE_DONORS, _WIDE_DRAWS = 4, 24


@dataclass(frozen=True)
class BlindPrediction:
    """A guess about one row. Each of `orders` says which text stands in each place; the first is true.

    `chances` has the probability of each order. `places[place][text]` is a text's probability of standing
    there, and `states[state][text]` is its probability of being about that state.
    """

    orders: NDArray[np.intp]
    chances: Floats
    places: Floats
    states: Floats

    def in_places(self, first: int, second: int) -> Floats:
        """Gives the probability, for each two texts, that they stand in these two places."""
        size = self.orders.shape[1]
        pairs = self.orders[:, first] * size + self.orders[:, second]
        return np.bincount(pairs, self.chances, size * size).astype(float).reshape(size, size)


class BlindModel:
    """Learns about one table of a sketch, from stories that have sketches."""

    def __init__(self, stories: Sequence[Story], table: Table) -> None:
        self._table = table
        self._words: dict[str, int] = defaultdict(lambda: len(self._words), {_EVERY_TEXT: 0})
        words, cells = array("i"), array("i")
        for story in stories:
            for state, texts in self._list_features(story).items():
                row = (_pick_fold(story) * len(STATES) + STATES.index(state)) * _PLACES
                for text, place in zip(texts, _scale_places(len(texts)), strict=True):
                    words.extend(map(self._words.__getitem__, text))
                    cells.extend([row + place] * len(text))
        shape = (len(self._words), _FOLDS, len(STATES), _PLACES)
        flat = np.array(words, np.intp) * prod(shape[1:]) + np.array(cells, np.intp)
        counts = np.bincount(flat, minlength=prod(shape)).reshape(shape).astype(float)
        elsewhere = counts.sum(axis=1, keepdims=True) - counts
        in_any_state = _compute_lift(elsewhere.sum(axis=2, keepdims=True), 1.0)
        self._by_place = np.log(_compute_lift(elsewhere, in_any_state))
        self._by_state = np.log(_compute_lift(elsewhere.sum(axis=3), 1.0))

    def guess(self, story: Story) -> dict[State, BlindPrediction]:
        rows, fold = self._list_features(story), _pick_fold(story)
        size = len(rows["action"])
        # Word 0 says nothing, so it stands in for unknown words.
        texts = [[self._words.get(word, 0) for word in text] for row in rows.values() for text in row]
        sizes, words = list(map(len, texts)), np.array(list(chain.from_iterable(texts)))
        starts = [0, *accumulate(sizes[:-1])]
        about = np.repeat([STATES.index(state) for state in rows for _ in range(size)], sizes)
        fits = np.add.reduceat(self._by_place[words, fold, about], starts).reshape(len(rows), size, _PLACES)
        kinds = np.add.reduceat(self._by_state[words, fold], starts).reshape(len(rows), size, len(STATES))
        orders = _list_orders(size)
        chances = softmax(_DISCOUNTS[self._table] * fits[:, orders, _scale_places(size)].sum(axis=2), axis=-1)
        places = np.einsum("ro,opt->rpt", chances, _mark_orders(size))
        kinds = softmax(_STATE_DISCOUNT * kinds, axis=-1)
        return {
            state: BlindPrediction(orders, chances[at], places[at], kinds[at].T)
            for at, state in enumerate(rows)
        }

    def _list_features(self, story: Story) -> dict[State, list[list[str]]]:
        """Lists the words of each text of each row."""
        roles = {
            word: f"#{min(at, 1)}"
            for at, character in enumerate(characters_of(story))
            for word in roots(character.name)
        }
        features = {}
        for state, texts in _get_rows(sketch_of(story), self._table).items():
            usual = sum(map(len, texts)) / len(texts)
            words = (dict.fromkeys(map(roles.get, stems, stems)) for stems in map(roots, texts))
            sizes = (f"#size{min(8, round(5 * len(text) / usual))}" for text in texts)
            features[state] = [[_EVERY_TEXT, *stems, size] for stems, size in zip(words, sizes, strict=True)]
        return features


class CorpusIndex:
    """A corpus, which is read only as far as its stories or its blind models are needed."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = sorted(trials, key=lambda trial: natural_order(trial.id))
        self._by_id = {trial.id: trial for trial in trials}
        self._read: dict[str, Story] = {}

    @cached_property
    def priors(self) -> dict[Table, BlindModel]:
        total, count = len(self.trials), min(len(self.trials), _MOST_STORIES)
        sample = (self.trials[at * total // count] for at in range(count))
        self._read = {story.id: story for story in _load_readable(sample)}
        stories = list(self._read.values())
        if len(stories) < _ENOUGH_STORIES:
            log.warning(
                "Shortcut-proofing learns from the corpus, and works fully from about %d stories. This one "
                "has %d. To use only a few, give the whole corpus and --limit.",
                _ENOUGH_STORIES,
                len(stories),
            )
        return {table: BlindModel(stories, table) for table in get_args(Table)}

    def story(self, story_id: str) -> Story:
        return self._read.get(story_id) or load_story_to_search(self._by_id[story_id])

    def any_donors(self, story: Story, seed: int) -> list[Sketch]:
        """Draws a few other stories' sketches, without reading the rest."""
        drawn = stream(seed, story.id, "donors").sample(self.trials, min(_WIDE_DRAWS, len(self.trials)))
        text, characters = story.text_hash(), characters_of(story)
        others = (donor for donor in _load_readable(drawn) if donor.text_hash() != text)
        return [
            NameSwap(characters_of(donor), characters).sketch(sketch_of(donor))
            for donor in islice(others, _WIDE_DONORS)
        ]


class CandidateOption(NamedTuple):
    """Only a reason has a `step`. One event moves all four states, so one step's reasons are much alike."""

    parts: Parts
    kind: Kind
    guess: float
    step: int | None = None
    # An option that has families may share an item only with options of one of them.
    families: tuple[int, ...] = ()


class StoryTexts:
    """One story's own texts as options, each with the chance that a blind guess gives it."""

    def __init__(self, paraphrases: ParaphraseFilter, index: CorpusIndex) -> None:
        self.sketch, self.paraphrases = paraphrases.sketch, paraphrases
        self.guesses = {table: prior.guess(paraphrases.story) for table, prior in index.priors.items()}

    def options(self, table: Table, state: State, question: Question, place: int) -> list[CandidateOption]:
        """Offers one state's texts as answers to a question about that `place` among them."""
        texts = _get_rows(self.sketch, table)[state]
        guess, asked = self.guesses[table][state], STATES.index(question.state)
        kind: Kind = "other_scenario" if state == question.state else "other_state"
        chances = (guess.places[place] * guess.states[asked]).tolist()
        return [CandidateOption((text,), kind, chance) for text, chance in zip(texts, chances, strict=True)]


def _get_rows(sketch: Sketch, table: Table) -> dict[State, tuple[str, ...]]:
    """A row is one state's texts, in the order of the story."""
    if table == "influences":
        return sketch.influences
    return {state: getattr(track, table) for state, track in sketch.tracks.items()}


def _load_readable(trials: Iterable[Trial]) -> Iterator[Story]:
    for trial in trials:
        try:
            yield load_story(trial, needs_sketch=True)
        except DataError:
            continue  # It is reported when its own turn comes.


def _compute_lift(counts: Floats, usual: Floats | float) -> Floats:
    """Says how much commoner each word is in each cell of the last axis. Word 0 is in every text."""
    shares = counts[0] / np.maximum(1, counts[0].sum(axis=-1, keepdims=True))
    expected: Floats = counts.sum(axis=-1, keepdims=True) * shares
    return (counts + _SMOOTHING * usual) / (expected + _SMOOTHING)


def _pick_fold(story: Story) -> int:
    return zlib.crc32(story.id.encode()) % _FOLDS


@cache
def _scale_places(count: int) -> list[int]:
    """Stories of every length are laid on one scale, from first to last."""
    return [round(at * (_PLACES - 1) / max(1, count - 1)) for at in range(count)]


@cache
def _list_orders(count: int) -> NDArray[np.intp]:
    if factorial(count) <= _MOST_ORDERS:
        return np.array(list(permutations(range(count))))
    orders = np.tile(np.arange(count), (_MOST_ORDERS, 1))
    orders[1:] = np.random.RandomState(0).rand(_MOST_ORDERS - 1, count).argsort(axis=1)
    return orders


@cache
def _mark_orders(count: int) -> Floats:
    """The result is 1 at `[order, place, text]` if that order has that text in that place."""
    return np.eye(count)[_list_orders(count)]
