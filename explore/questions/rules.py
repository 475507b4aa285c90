"""Rules over an item's options: which may go together, and where the answer stands."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from explore.questions.question import Distractor, Kind

# Whether a distractor may join those already chosen, in an item with this many slots.
Rule = Callable[[Sequence[Distractor], Distractor, int], bool]


def kind_rule(limits: Mapping[Kind, float]) -> Rule:
    """Caps each listed kind at a share of an item's distractors."""

    def allows(chosen: Sequence[Distractor], new: Distractor, slots: int) -> bool:
        limit = limits.get(new.kind)
        return limit is None or sum(each.kind == new.kind for each in chosen) + 1 <= limit * slots

    return allows


def bracket_rule(example: Sequence[Distractor]) -> Rule:
    """Allows only as many distractors from each bracket as the example has."""
    room = Counter(each.bracket for each in example)

    def allows(chosen: Sequence[Distractor], new: Distractor, slots: int) -> bool:
        return [each.bracket for each in chosen].count(new.bracket) < room[new.bracket]

    return allows


def both(first: Rule, second: Rule) -> Rule:
    return lambda chosen, new, slots: first(chosen, new, slots) and second(chosen, new, slots)


def spread_places(option_counts: Sequence[int], rng: random.Random) -> list[int]:
    """A place in each list of options. Each is uniform by itself, and together they are spread evenly."""
    offset, count = rng.random(), len(option_counts)
    turns = rng.sample(range(count), count)
    return [int((turn + offset) / count * size) for turn, size in zip(turns, option_counts, strict=True)]
