"""The corpus as a source: of other stories' texts for distractors, and of what can be guessed about any."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import get_args

from explore.errors import DataError
from explore.questions.cast import Character, cast_of, genders, retold_sketch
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
_WIDE_DONORS, _WIDE_DRAWS = 4, 24


@dataclass(frozen=True)
class Told:
    """A sketch with the names of the story that is asked about, and what can be guessed of it."""

    sketch: Sketch
    guesses: Guesses


@dataclass(frozen=True)
class _Shelved:
    story: Story
    text: str
    size: int
    cast: list[Character]
    genders: tuple[str, ...]

    @classmethod
    def of(cls, story: Story) -> "_Shelved":
        cast = cast_of(story)
        return cls(story, story.text_hash(), len(story.scenarios), cast, genders(cast))


class Library:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = trials
        self._guesses: dict[str, Guesses] = {}

    def guesses(self, story: Story) -> Guesses:
        return {table: prior.guess(story) for table, prior in self._priors.items()}

    def matched_donors(self, story: Story, seed: int) -> Iterator[Told]:
        """Other stories at random. Those with a like cast come first, as they can be retold whole."""
        own = _Shelved.of(story)
        usable = [each for each in self._shelf if each.text != own.text]
        shuffled = stream(seed, story.id, "donors").sample(usable, len(usable))
        for donor in sorted(shuffled, key=lambda each: (each.genders != own.genders, each.size != own.size)):
            if donor.text not in self._guesses:
                self._guesses[donor.text] = self.guesses(donor.story)
            yield Told(retold_sketch(sketch_of(donor.story), donor.cast, own.cast), self._guesses[donor.text])

    def any_donors(self, story: Story, seed: int) -> list[Sketch]:
        """A few other stories' sketches, without reading the rest."""
        drawn = stream(seed, story.id, "donors").sample(self.trials, min(_WIDE_DRAWS, len(self.trials)))
        donors = (donor for donor in _readable(drawn) if donor.text_hash() != story.text_hash())
        cast = cast_of(story)
        return [retold_sketch(sketch_of(each), cast_of(each), cast) for each in islice(donors, _WIDE_DONORS)]

    @cached_property
    def _shelf(self) -> list[_Shelved]:
        trials = sorted(self.trials, key=lambda trial: natural_order(trial.id))
        count = min(len(trials), _MOST_STORIES)
        stories = list(_readable(trials[at * len(trials) // count] for at in range(count)))
        if len(stories) < _ENOUGH_STORIES:
            log.warning(
                "Shortcut-proofing learns from the corpus, and works fully from about %d stories. This one "
                "has %d. To use only a few, give the whole corpus and --limit.",
                _ENOUGH_STORIES,
                len(stories),
            )
        return list(map(_Shelved.of, stories))

    @cached_property
    def _priors(self) -> dict[Table, Prior]:
        return {table: Prior([each.story for each in self._shelf], table) for table in get_args(Table)}


def _readable(trials: Iterable[Trial]) -> Iterator[Story]:
    for trial in trials:
        try:
            yield load_story(trial, needs_sketch=True)
        except DataError:
            continue  # It is reported when its own turn comes.
