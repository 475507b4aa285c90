"""The corpus as a source: of other stories' texts for distractors, and of what can be guessed about any."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import get_args

from explore.core.errors import DataError
from explore.core.seeds import stream
from explore.questions.blind_model import BlindModel, BlindPrediction, Table
from explore.questions.characters import NameSwap, characters_of
from explore.questions.question import sketch_of
from explore.stories.corpus import Trial, load_story, natural_order, story_to_search
from explore.stories.story import Sketch, State, Story

log = logging.getLogger(__name__)

Guesses = dict[Table, dict[State, BlindPrediction]]

# Time and memory stay flat on a corpus of any size.
_MOST_STORIES = 1000
_ENOUGH_STORIES = 200
_WIDE_DONORS, _WIDE_DRAWS = 4, 24


class IndexedStory:
    """A story's sketch and characters, with what can be guessed of the sketch."""

    def __init__(self, story: Story, index: "CorpusIndex") -> None:
        self.story, self.sketch, self.characters = story, sketch_of(story), characters_of(story)
        self._index = index

    @cached_property
    def guesses(self) -> Guesses:
        return {table: prior.guess(self.story) for table, prior in self._index.priors.items()}


class CorpusIndex:
    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = sorted(trials, key=lambda trial: natural_order(trial.id))
        self._by_id = {trial.id: trial for trial in trials}
        self._read: dict[str, Story] = {}

    @cached_property
    def priors(self) -> dict[Table, BlindModel]:
        stories = [indexed.story for indexed in self._shelf.values()]
        return {table: BlindModel(stories, table) for table in get_args(Table)}

    def story(self, story_id: str) -> Story:
        return self._read.get(story_id) or story_to_search(self._by_id[story_id])

    def indexed(self, story: Story) -> IndexedStory:
        shelved = self._shelf.get(story.id)
        return shelved if shelved and shelved.story == story else IndexedStory(story, self)

    def any_donors(self, story: Story, seed: int) -> list[Sketch]:
        """A few other stories' sketches, without reading the rest."""
        drawn = stream(seed, story.id, "donors").sample(self.trials, min(_WIDE_DRAWS, len(self.trials)))
        text, characters = story.text_hash(), characters_of(story)
        donors = islice((donor for donor in _readable(drawn) if donor.text_hash() != text), _WIDE_DONORS)
        return [NameSwap(characters_of(each), characters).sketch(sketch_of(each)) for each in donors]

    @cached_property
    def _shelf(self) -> dict[str, IndexedStory]:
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
        return {story.id: IndexedStory(story, self) for story in stories}


def _readable(trials: Iterable[Trial]) -> Iterator[Story]:
    for trial in trials:
        try:
            yield load_story(trial, needs_sketch=True)
        except DataError:
            continue  # It is reported when its own turn comes.
