"""What a stage would take. Dry runs print it, and a game plans its time by it."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from operator import add
from typing import TypeVar

from explore.prompts.render import estimate_token_count

T = TypeVar("T")

# A token that is written takes about as long as this many that are read.
WRITING_COST = 10
# The usual length of a reply that is written out.
REPLY_TOKENS = 150
_SAMPLED = 10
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
        """Counts prompts that share a context. Each one's reply has `written` tokens."""
        shared, own = estimate_token_count(context) + _TOKENS_AROUND, estimate_token_count(*tasks)
        fresh = shared + own if tasks else 0
        return Cost(len(tasks), len(tasks) * shared + own, fresh, len(tasks) * written)

    @property
    def tokens(self) -> float:
        """The model's work, as so many tokens that are read."""
        return self.fresh + WRITING_COST * self.written

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(add, astuple(self), astuple(other)))

    def __mul__(self, factor: float) -> "Cost":
        return Cost(*(factor * count for count in astuple(self)))


def sample_evenly(stories: Sequence[T]) -> Sequence[T]:
    return stories[:: max(1, len(stories) // _SAMPLED)]


def mean_cost(costs: Sequence[Cost]) -> Cost:
    return sum(costs, Cost()) * (1 / max(1, len(costs)))
