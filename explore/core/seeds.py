"""Random streams that depend only on the seed and on what they are for, on any processor."""

import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

# numpy's kernels differ in their last bits. Those would break ties between options, and one other choice
# changes every later prompt. So whatever a search compares or stores is first rounded to so many decimals.
DECIMALS = 9


def stream(seed: int, *purpose: str) -> random.Random:
    """The same arguments give the same stream in any process, whatever else has been drawn."""
    return random.Random("\x1f".join((str(seed), *purpose)))


def shuffled(items: Iterable[T], rng: random.Random) -> list[T]:
    """This is several times quicker than `rng.sample`."""
    draw = rng.random
    return sorted(items, key=lambda _: draw())
