"""Rules over an item's options: which may go together, and where the answer stands."""

import random
from collections.abc import Mapping, Sequence
from typing import get_args

from explore.questions.question import Kind

_KINDS: tuple[Kind, ...] = get_args(Kind)


def kind_room(limits: Mapping[Kind, float], slots: int) -> dict[Kind, int]:
    """The most distractors of each kind in an item. `limits` are shares."""
    return dict.fromkeys(_KINDS, slots) | {kind: int(share * slots) for kind, share in limits.items()}


def spread_places(option_counts: Sequence[int], rng: random.Random) -> list[int]:
    """A place in each list of options. Each is uniform by itself, and together they are spread evenly."""
    offset, count = rng.random(), len(option_counts)
    turns = rng.sample(range(count), count)
    return [int((turn + offset) / count * size) for turn, size in zip(turns, option_counts, strict=True)]
