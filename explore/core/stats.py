"""Means with 95% intervals by story. Questions about one story are not independent of each other."""

import math
import statistics
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from scipy.special import stdtrit

T = TypeVar("T")

_MOST_GROUPS = 40
# A margin this small is rounding.
_NO_SPREAD = 1e-7


@dataclass(frozen=True)
class Estimate:
    """`interval` is None with fewer than two stories, or where nothing varies to estimate it from."""

    mean: float
    interval: tuple[float, float] | None
    count: int
    stories: int

    def within(self, least: float, most: float) -> "Estimate":
        """Its interval cut to the values that are possible."""
        if self.interval is None:
            return self
        return replace(self, interval=(max(least, self.interval[0]), min(most, self.interval[1])))

    def is_above(self, value: float) -> bool:
        return self.interval is not None and self.interval[0] > value

    def is_below(self, value: float) -> bool:
        return self.interval is not None and self.interval[1] < value


@dataclass(frozen=True)
class Difference:
    """Two figures on the same items. `difference` is the first less the second."""

    first: float
    second: float
    difference: Estimate


class ClusteredMean:
    """Collects values story by story. They stand in arrays, as a report has over a hundred such tallies."""

    def __init__(self, values: Iterable[tuple[str, float]] = ()) -> None:
        self._stories, self._totals, self._counts = list[str](), array("d"), array("i")
        self._squares = 0.0
        for story, value in values:
            self.add(story, value)

    def __bool__(self) -> bool:
        return bool(self._stories)

    def add(self, story: str, value: float, values: int = 1) -> None:
        """One value, or the sum of several."""
        if self._stories and self._stories[-1] == story:
            self._totals[-1] += value
            self._counts[-1] += values
        else:
            self._stories.append(story)
            self._totals.append(value)
            self._counts.append(values)
        self._squares += value * value / max(1, values)

    @staticmethod
    def jointly(figure: Callable[..., float], *tallies: "ClusteredMean") -> Estimate:
        """A figure made of several shares over the same stories, by the jackknife. The first is counted."""
        by_story = [each._by_story() for each in tallies]
        sums = [
            (math.fsum(t for t, _ in each.values()), sum(c for _, c in each.values())) for each in by_story
        ]
        value = figure(*(total / count for total, count in sums))
        stories = sorted(set().union(*by_story))
        if min(map(len, by_story)) < 2:
            return Estimate(value, None, sums[0][1], len(stories))

        def without(story: str) -> float:
            own = (each.get(story, (0.0, 0)) for each in by_story)
            return figure(
                *((total - t) / (count - c) for (total, count), (t, c) in zip(sums, own, strict=True))
            )

        interval = _around(value, list(map(without, stories)))
        # The jackknife takes a share on which the stories happen to agree, as at 0%, for certain.
        if interval is None or any(math.sqrt(each._moments()[2]) < _NO_SPREAD for each in tallies):
            ends = (*newcombe(figure, *(each.share() for each in tallies)), *(interval or ()))
            interval = min(ends), max(ends)
        return Estimate(value, interval, sums[0][1], len(stories))

    def mean(self) -> Estimate:
        """For any values: Student's t on the cluster-robust standard error."""
        mean, count, variance, stories = self._moments()
        if stories < 2:
            return Estimate(mean, None, count, stories)
        if math.sqrt(variance) < _NO_SPREAD:  # A few stories can agree by luck, while their items differ.
            variance = max(0.0, self._squares / count - mean**2) / (count - 1)
        return Estimate(
            mean, _either_side(mean, student_t(stories - 1) * math.sqrt(variance)), count, stories
        )

    def difference(self) -> Estimate:
        """For paired differences between shares."""
        return self.mean().within(-1, 1)

    def share(self, confidence: float = 0.95) -> Estimate:
        """For values from 0 to 1: Wilson's interval at the number of independent items that the stories
        are worth, which is never more than there are. Unlike a t interval it keeps its width at 0% and 100%.
        """
        mean, count, variance, stories = self._moments()
        if stories < 2:
            return Estimate(mean, None, count, stories)
        spread = max(0.0, mean * (1 - mean))
        worth = min(count, spread / variance) if variance > 0 and spread > 0 else count
        pull = student_t(stories - 1, confidence) ** 2 / worth
        centre = (mean + pull / 2) / (1 + pull)
        margin = math.sqrt(pull * spread + pull**2 / 4) / (1 + pull)
        return Estimate(mean, (max(0.0, centre - margin), min(1.0, centre + margin)), count, stories)

    def _by_story(self) -> dict[str, tuple[float, int]]:
        sums: dict[str, tuple[float, int]] = {}
        for story, value, values in zip(self._stories, self._totals, self._counts, strict=True):
            total, count = sums.get(story, (0.0, 0))
            sums[story] = (total + value, count + values)
        return sums

    def _moments(self) -> tuple[float, int, float, int]:
        """The mean, the count, the mean's variance, and the number of stories."""
        sums = self._by_story().values()
        count = sum([size for _, size in sums])
        mean = math.fsum([total for total, _ in sums]) / count
        squares = math.fsum([(total - mean * size) ** 2 for total, size in sums])
        return mean, count, squares / count**2 * len(sums) / max(1, len(sums) - 1), len(sums)


def student_t(degrees: int, confidence: float = 0.95) -> float:
    """The margin of an interval, in standard errors."""
    return float(stdtrit(degrees, (1 + confidence) / 2))


def jackknife(
    figure: Callable[[Sequence[T]], float], items: Sequence[T], story_of: Callable[[T], str]
) -> Estimate:
    """For a figure that is no mean, such as BLEU. Stories are left out in turn, in at most 40 groups."""
    groups = {story: at % _MOST_GROUPS for at, story in enumerate(dict.fromkeys(map(story_of, items)))}
    value, numbers = figure(items), sorted(set(groups.values()))
    if len(numbers) < 2:
        return Estimate(value, None, len(items), len(groups))
    left_out = [figure([each for each in items if groups[story_of(each)] != number]) for number in numbers]
    return Estimate(value, _around(value, left_out), len(items), len(groups))


def _around(value: float, left_out: Sequence[float]) -> tuple[float, float] | None:
    spread = statistics.pstdev(left_out) * math.sqrt(len(left_out) - 1)
    return _either_side(value, student_t(len(left_out) - 1) * spread)


def _either_side(value: float, margin: float) -> tuple[float, float] | None:
    return (value - margin, value + margin) if margin >= _NO_SPREAD else None


def newcombe(figure: Callable[..., float], *shares: Estimate) -> tuple[float, float]:
    """The interval of a figure made of several shares, by Newcombe's way of combining their own."""
    means = [each.mean for each in shares]
    value = figure(*means)
    moves = [
        [figure(*means[:at], end, *means[at + 1 :]) - value for end in each.interval or (0, 1)]
        for at, each in enumerate(shares)
    ]
    return value - math.hypot(*map(min, moves)), value + math.hypot(*map(max, moves))
