"""Stories are searched in waves, each with the experience that the earlier waves have left.

A wave's place depends only on the order of the stories. So neither the number of workers, nor a restart, nor
a limit that grows changes any item.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from explore.core.difficulty import DifficultyModel, Observation
from explore.questions.choices import Balance, KeptItem
from explore.questions.features import Options, StoryWords
from explore.questions.types import TYPES, questions_by_id
from explore.runs.records import StoryResult
from explore.search.candidates import NO_EXPERIENCE, Experience
from explore.search.experience import Spreads, forecasts_of

T = TypeVar("T")

# Small waves correct a shortcut sooner, and large ones keep more servers busy.
_SMALLEST, _LARGEST = 4, 512
_SHARE_OF_EARLIER = 1 / 8


def waves_of(stories: Sequence[T]) -> Iterator[Sequence[T]]:
    start = 0
    while start < len(stories):
        size = min(_LARGEST, max(_SMALLEST, int(_SHARE_OF_EARLIER * start)))
        yield stories[start : start + size]
        start += size


class Learner:
    """Carries the `experience` from wave to wave."""

    def __init__(self) -> None:
        self._balance, self._difficulty = Balance(), DifficultyModel()
        self.experience = NO_EXPERIENCE

    def add_results(self, results: Sequence[StoryResult]) -> None:
        kept = (item for result in results for item in kept_in(result))
        observed = (observation for result in results for observation in result.observed)
        self.add(kept, observed, (result.spreads for result in results))

    def add(
        self, kept: Iterable[KeptItem], observed: Iterable[Observation], spreads: Iterable[Spreads]
    ) -> None:
        self._balance.add(kept)
        self._difficulty.learn(observed)
        forecasts = forecasts_of(self._difficulty, TYPES)
        self.experience = Experience(self._balance.prices, forecasts, tuple(spreads))


def kept_in(result: StoryResult) -> list[KeptItem]:
    """Options are priced beside the question that gives the number, whatever its reference."""
    words, questions = StoryWords.of(result.story), questions_by_id(result.story)
    return [
        KeptItem(item.type, Options(questions[item.id].text, item.texts, words), item.answer, item.leads)
        for item in result.kept
    ]
