"""Rules over an item's options: which may go together, and where the answer stands."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

from explore.questions.question import Distractor, Kind

_KINDS: tuple[Kind, ...] = get_args(Kind)


def kind_room(limits: Mapping[Kind, float], slots: int) -> dict[Kind, int]:
    """The most distractors of each kind in an item. `limits` are shares."""
    return dict.fromkeys(_KINDS, slots) | {kind: int(share * slots) for kind, share in limits.items()}


class Rule:
    """An item takes as many distractors from each bracket as the start of its pool has, and keeps to the
    limits on kinds."""

    def __init__(self, pool: Sequence[Distractor], slots: int, limits: Mapping[Kind, float]) -> None:
        self._pool, self._slots = pool, slots
        self._room: dict[int | Kind, int] = {each.bracket: 0 for each in pool}
        self._room.update(Counter(each.bracket for each in pool[:slots]).items())
        self._room.update(kind_room(limits, slots).items())

    def fill(self, preferred: Iterable[int]) -> tuple[int, ...]:
        """The first that may go together, as indexes into the pool. Empty if they are too few."""
        room, pool, picks = self._room.copy(), self._pool, []
        for at in preferred:
            each = pool[at]
            if room[each.bracket] and room[each.kind]:
                picks.append(at)
                if len(picks) == self._slots:
                    return tuple(picks)
                room[each.bracket] -= 1
                room[each.kind] -= 1
        return ()


def spread_places(option_counts: Sequence[int], rng: random.Random) -> list[int]:
    """A place in each list of options. Each is uniform by itself, and together they are spread evenly."""
    offset, count = rng.random(), len(option_counts)
    turns = rng.sample(range(count), count)
    return [int((turn + offset) / count * size) for turn, size in zip(turns, option_counts, strict=True)]
