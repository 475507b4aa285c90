"""Stories are searched in waves, each at the prices on shortcuts that the earlier waves have left.

A wave's place depends only on the order of the stories. So neither the number of workers, nor a restart, nor
a limit that grows changes any item.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from explore.questions.balance import KeptItem
from explore.questions.features import Options, StoryWords
from explore.runs.records import StoryResult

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


def kept_in(result: StoryResult) -> list[KeptItem]:
    words = StoryWords.of(result.story)
    return [
        KeptItem(item.type, Options(item.question, item.texts, words), item.answer, item.leads)
        for item in result.kept
    ]
