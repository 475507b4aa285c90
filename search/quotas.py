"""Spreads a story's items over question types and mental states."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from explore.questions.references import Anchor, Reference
from explore.search.candidates import Candidate, SelectedItem
from explore.settings.schema import SearchSettings
from explore.stories.story import State

K = TypeVar("K")

# An anchor that misleads the target does so whatever is asked, and would otherwise fill a whole story.
_SHARE_OF_AN_ANCHOR, _ITEMS_OF_ANY_ANCHOR = 0.3, 2


@dataclass(frozen=True)
class Quota:
    """`count` items are wanted from these questions, which are in a random order."""

    candidates: tuple[Candidate, ...]
    count: int

    @property
    def drawn(self) -> tuple[Candidate, ...]:
        """A random draw of as many as are wanted."""
        return self.candidates[: self.count]


def allot(
    candidates: Sequence[Candidate], count: int, settings: SearchSettings, rng: random.Random
) -> list[Quota]:
    """Shares out up to `count` items. What one type or state cannot supply goes to the others."""
    cells: dict[tuple[str, State | None], list[Candidate]] = defaultdict(list)
    for candidate in rng.sample(candidates, len(candidates)):
        question = candidate.question
        if settings.states is None:
            cells[question.type, None].append(candidate)
        elif settings.states.get(question.state):
            cells[question.type, question.state].append(candidate)
    types_owed = _round({str(name): share for name, share in settings.types.items()}, count, rng)
    states_owed: dict[State | None, int] = defaultdict(int)
    if settings.states:
        states_owed.update(_round(settings.states, count, rng).items())
    given = Counter[tuple[str, State | None]]()
    for _ in range(min(count, sum(map(len, cells.values())))):
        free = [cell for cell in cells if given[cell] < len(cells[cell])]
        cell = max(free, key=lambda cell: (min(types_owed[cell[0]], 1), states_owed[cell[1]]))
        given[cell] += 1
        types_owed[cell[0]] -= 1
        states_owed[cell[1]] -= 1
    return [Quota(tuple(cells[cell]), number) for cell, number in given.items()]


def in_turns(quotas: Sequence[Quota]) -> list[Candidate]:
    """All the questions, taking from each quota in proportion, so that any start of the list is fair."""
    ranked = [
        ((at + 1) / quota.count, candidate)
        for quota in quotas
        for at, candidate in enumerate(quota.candidates)
    ]
    return [candidate for _, candidate in sorted(ranked, key=lambda pair: pair[0])]


class Places:
    """What the quotas still have room for: one item of each question, and a few of each anchor."""

    def __init__(self, quotas: Sequence[Quota]) -> None:
        self.left = [quota.count for quota in quotas]
        self._groups = {candidate: at for at, quota in enumerate(quotas) for candidate in quota.candidates}
        self._most = max(_ITEMS_OF_ANY_ANCHOR, round(_SHARE_OF_AN_ANCHOR * sum(self.left)))
        self._anchors = Counter[Anchor]()

    def allow(self, candidate: Candidate, reference: Reference | None = None) -> bool:
        is_free = candidate in self._groups and self.left[self._groups[candidate]] > 0
        return is_free and not (reference and self._anchors[reference.anchor] >= self._most)

    def take(self, candidate: Candidate, reference: Reference | None) -> None:
        self.left[self._groups.pop(candidate)] -= 1
        if reference:
            self._anchors[reference.anchor] += 1


def hardest(selections: Sequence[SelectedItem], quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Fills each quota with its least costly items. An anchor is overused only to fill an empty place."""
    places, ranked, kept = Places(quotas), sorted(selections, key=lambda item: item.cost), []
    for is_strict, item in product((True, False), ranked):
        if places.allow(item.candidate, item.reference if is_strict else None):
            places.take(item.candidate, item.reference)
            kept.append(item)
    return kept


def _round(shares: Mapping[K, float], count: int, rng: random.Random) -> dict[K, int]:
    """Whole numbers that sum to `count`. Over many stories each averages exactly its share."""
    total, reached, offset = sum(shares.values()), 0.0, rng.random()
    rounded = {}
    for key in sorted(shares, key=str):
        before, reached = reached, reached + count * shares[key] / total
        rounded[key] = int(reached + offset) - int(before + offset)
    return rounded
