"""What the rest of a stage would take, for a dry run."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from operator import add
from typing import TypeVar

from explore.prompts.render import rough_token_count

T = TypeVar("T")

_SAMPLED = 20
# A system prompt, and the template around it and the turn.
_TOKENS_AROUND = 30


@dataclass(frozen=True)
class Cost:
    """Of the tokens that are `sent`, `fresh` are those that a cache of prefixes cannot spare."""

    prompts: float = 0
    sent: float = 0
    fresh: float = 0
    written: float = 0

    @staticmethod
    def of(context: str, tasks: Sequence[str], written: int = 0) -> "Cost":
        """Prompts that share a context. Each one's reply has `written` tokens."""
        shared, own = rough_token_count(context) + _TOKENS_AROUND, rough_token_count(*tasks)
        return Cost(len(tasks), len(tasks) * shared + own, bool(tasks) * shared + own, len(tasks) * written)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, astuple(self), astuple(other)))

    def __mul__(self, factor: float) -> "Cost":
        return Cost(*(factor * each for each in astuple(self)))


def from_sample(stories: Sequence[T], cost: Callable[[T], Cost]) -> Cost:
    sample = stories[:: max(1, len(stories) // _SAMPLED)]
    return sum(map(cost, sample), Cost()) * (len(stories) / max(1, len(sample)))
