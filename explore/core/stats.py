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
        """Cuts the interval to the values that are possible."""
        if self.interval is None:
            return self
        return replace(self, interval=(max(least, self.interval[0]), min(most, self.interval[1])))

    def is_above(self, value: float) -> bool:
        return self.interval is not None and self.interval[0] > value

    def is_below(self, value: float) -> bool:
        return self.interval is not None and self.interval[1] < value


@dataclass(frozen=True)
class Difference:
    """Two figures on the same items. `difference` is the first minus the second."""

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
        """Adds one value, or the sum of several."""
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
        """Estimates a figure made of several shares by the jackknife. The count is the first share's."""
        by_story = [tally._sum_by_story() for tally in tallies]
        totals = [math.fsum(total for total, _ in sums.values()) for sums in by_story]
        counts = [sum(count for _, count in sums.values()) for sums in by_story]
        value = figure(*(total / count for total, count in zip(totals, counts, strict=True)))
        stories = sorted(set().union(*by_story))
        if min(map(len, by_story)) < 2:
            return Estimate(value, None, counts[0], len(stories))

        def without(story: str) -> float:
            shares = []
            for total, count, sums in zip(totals, counts, by_story, strict=True):
                story_total, story_count = sums.get(story, (0.0, 0))
                shares.append((total - story_total) / (count - story_count))
            return figure(*shares)

        interval = _jackknife_interval(value, list(map(without, stories)))
        # The jackknife takes a share on which the stories happen to agree, as at 0%, for certain.
        if interval is None or any(math.sqrt(tally._moments()[2]) < _NO_SPREAD for tally in tallies):
            ends = (*newcombe_interval(figure, *(tally.share() for tally in tallies)), *(interval or ()))
            interval = min(ends), max(ends)
        return Estimate(value, interval, counts[0], len(stories))

    def mean(self) -> Estimate:
        """Uses Student's t on the cluster-robust standard error, which suits any values."""
        mean, count, variance, stories = self._moments()
        if stories < 2:
            return Estimate(mean, None, count, stories)
        if math.sqrt(variance) < _NO_SPREAD:  # A few stories can agree by luck, while their items differ.
            variance = max(0.0, self._squares / count - mean**2) / (count - 1)
        margin = student_t(stories - 1) * math.sqrt(variance)
        return Estimate(mean, _either_side(mean, margin), count, stories)

    def difference(self) -> Estimate:
        """Estimates the mean of paired differences between shares."""
        return self.mean().within(-1, 1)

    def share(self, confidence: float = 0.95) -> Estimate:
        """Gives Wilson's interval for values from 0 to 1. Unlike Student's, it has a width at 0% and 100%.

        It is taken at the number of independent items that the stories are worth, at most the real number.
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

    def _sum_by_story(self) -> dict[str, tuple[float, int]]:
        sums: dict[str, tuple[float, int]] = {}
        for story, value, values in zip(self._stories, self._totals, self._counts, strict=True):
            total, count = sums.get(story, (0.0, 0))
            sums[story] = (total + value, count + values)
        return sums

    def _moments(self) -> tuple[float, int, float, int]:
        """Returns the mean, the count, the mean's variance, and the number of stories."""
        sums = self._sum_by_story().values()
        count = sum([size for _, size in sums])
        mean = math.fsum([total for total, _ in sums]) / count
        squares = math.fsum([(total - mean * size) ** 2 for total, size in sums])
        return mean, count, squares / count**2 * len(sums) / max(1, len(sums) - 1), len(sums)


def student_t(degrees: int, confidence: float = 0.95) -> float:
    """Returns the margin of an interval, in standard errors."""
    return float(stdtrit(degrees, (1 + confidence) / 2))


def jackknife(
    figure: Callable[[Sequence[T]], float], items: Sequence[T], story_of: Callable[[T], str]
) -> Estimate:
    """Estimates a figure that is no mean, such as BLEU. It leaves stories out in at most 40 groups."""
    groups = {story: at % _MOST_GROUPS for at, story in enumerate(dict.fromkeys(map(story_of, items)))}
    value, numbers = figure(items), sorted(set(groups.values()))
    if len(numbers) < 2:
        return Estimate(value, None, len(items), len(groups))
    left_out = [figure([item for item in items if groups[story_of(item)] != number]) for number in numbers]
    return Estimate(value, _jackknife_interval(value, left_out), len(items), len(groups))


def _jackknife_interval(value: float, left_out: Sequence[float]) -> tuple[float, float] | None:
    spread = statistics.pstdev(left_out) * math.sqrt(len(left_out) - 1)
    return _either_side(value, student_t(len(left_out) - 1) * spread)


def _either_side(value: float, margin: float) -> tuple[float, float] | None:
    return (value - margin, value + margin) if margin >= _NO_SPREAD else None


def newcombe_interval(figure: Callable[..., float], *shares: Estimate) -> tuple[float, float]:
    """Combines the intervals of several shares, in Newcombe's way, into that of a figure made of them."""
    means = [share.mean for share in shares]
    value = figure(*means)
    moves = [
        [figure(*means[:at], end, *means[at + 1 :]) - value for end in share.interval or (0, 1)]
        for at, share in enumerate(shares)
    ]
    return value - math.hypot(*map(min, moves)), value + math.hypot(*map(max, moves))


def search_effect(kept: ClusteredMean, unsearched: ClusteredMean, in_chance: float) -> Estimate:
    """The difference in accuracy, less that `in_chance`. A search favours items with more options, which
    would look harder even to a coin."""
    return ClusteredMean.jointly(lambda hard, easy: hard - easy - in_chance, kept, unsearched).within(-1, 1)
