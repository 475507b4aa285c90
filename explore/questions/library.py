"""The corpus as a source: of other stories' texts for distractors, and of what can be guessed about any."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import get_args

from explore.errors import DataError
from explore.questions.cast import Retelling, cast_of, genders
from explore.questions.prior import Guess, Prior, Table
from explore.questions.question import sketch_of
from explore.seeds import stream
from explore.stories.corpus import Trial, load_story, natural_order
from explore.stories.story import Sketch, State, Story

log = logging.getLogger(__name__)

Guesses = dict[Table, dict[State, Guess]]

# Time and memory stay flat on a corpus of any size.
_MOST_STORIES = 1000
_ENOUGH_STORIES = 200
_MATCHED_DONORS = 16
_WIDE_DONORS, _WIDE_DRAWS = 4, 24


class Book:
    """A story's sketch and cast, with what can be guessed of the sketch."""

    def __init__(self, story: Story, library: "Library") -> None:
        self.story, self.sketch, self.cast = story, sketch_of(story), cast_of(story)
        self._library = library

    @cached_property
    def text_hash(self) -> str:
        return self.story.text_hash()

    @cached_property
    def guesses(self) -> Guesses:
        return {table: prior.guess(self.story) for table, prior in self._library.priors.items()}

    @property
    def shape(self) -> tuple[tuple[str, ...], int]:
        return genders(self.cast), len(self.story.scenarios)


class Library:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = sorted(trials, key=lambda trial: natural_order(trial.id))
        self._by_id = {trial.id: trial for trial in trials}
        self._read: dict[str, Story] = {}

    @cached_property
    def priors(self) -> dict[Table, Prior]:
        stories = [book.story for book in self._shelf.values()]
        return {table: Prior(stories, table) for table in get_args(Table)}

    def story(self, story_id: str) -> Story:
        return self._read.get(story_id) or load_story(self._by_id[story_id], needs_sketch=True)

    def book(self, story: Story) -> Book:
        shelved = self._shelf.get(story.id)
        return shelved if shelved and shelved.story == story else Book(story, self)

    def matched_donors(self, own: Book, seed: int) -> list[Book]:
        """Other stories at random. Those with a like cast come first, as they can be retold whole."""
        rng, (cast, size) = stream(seed, own.story.id, "donors"), own.shape
        ranks: list[list[Book]] = [[], [], [], []]
        for (their_cast, their_size), books in self._by_shape.items():
            ranks[2 * (their_cast != cast) + (their_size != size)] += books
        # One more than is wanted, as the story itself may be among them.
        drawn = (book for books in ranks for book in rng.sample(books, min(_MATCHED_DONORS + 1, len(books))))
        return list(islice((book for book in drawn if book.text_hash != own.text_hash), _MATCHED_DONORS))

    def any_donors(self, story: Story, seed: int) -> list[Sketch]:
        """A few other stories' sketches, without reading the rest."""
        drawn = stream(seed, story.id, "donors").sample(self.trials, min(_WIDE_DRAWS, len(self.trials)))
        text, cast = story.text_hash(), cast_of(story)
        donors = islice((donor for donor in _readable(drawn) if donor.text_hash() != text), _WIDE_DONORS)
        return [Retelling(cast_of(each), cast).sketch(sketch_of(each)) for each in donors]

    @cached_property
    def _shelf(self) -> dict[str, Book]:
        trials = self.trials
        count = min(len(trials), _MOST_STORIES)
        stories = list(_readable(trials[at * len(trials) // count] for at in range(count)))
        if len(stories) < _ENOUGH_STORIES:
            log.warning(
                "Shortcut-proofing learns from the corpus, and works fully from about %d stories. This one "
                "has %d. To use only a few, give the whole corpus and --limit.",
                _ENOUGH_STORIES,
                len(stories),
            )
        self._read = {story.id: story for story in stories}
        return {story.id: Book(story, self) for story in stories}

    @cached_property
    def _by_shape(self) -> dict[tuple[tuple[str, ...], int], list[Book]]:
        shapes = defaultdict(list)
        for book in self._shelf.values():
            shapes[book.shape].append(book)
        return shapes


def _readable(trials: Iterable[Trial]) -> Iterator[Story]:
    for trial in trials:
        try:
            yield load_story(trial, needs_sketch=True)
        except DataError:
            continue  # It is reported when its own turn comes.
