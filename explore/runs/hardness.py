"""Which of a run's stories a hardness figure may count."""

from typing import Literal

from explore.core.stats import ClusteredMean, Estimate
from explore.runs.records import StoryResult
from explore.runs.run import Run

Exclusion = Literal["trained_on", "unconfirmed"]


class Exclusions:
    """Leaves out stories that the target was trained on, and items scored by the replies that chose them."""

    def __init__(self, run: Run) -> None:
        # The methods that stored no baseline confirmed items only by reordering their options.
        self._has_no_fresh_orders = (
            run.is_of_worlds() or run.search_stage().fixed["target.scoring"] == "cloze"
        )

    def of(self, result: StoryResult) -> Exclusion | None:
        if result.trained_on:
            return "trained_on"
        return "unconfirmed" if self._has_no_fresh_orders and result.kept and not result.unsearched else None


def search_effect(kept: ClusteredMean, unsearched: ClusteredMean, in_chance: float) -> Estimate:
    """The difference in accuracy, less that `in_chance`. A search favours items with more options, which
    would look harder even to a coin."""
    return ClusteredMean.jointly(lambda hard, easy: hard - easy - in_chance, kept, unsearched).within(-1, 1)
