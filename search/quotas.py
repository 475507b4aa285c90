"""Spreads a story's items over question types and mental states."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from explore.questions.question import QuestionType
from explore.search.drafts import Draft, Find
from explore.settings import SearchSettings
from explore.stories.story import State

K = TypeVar("K")


@dataclass(frozen=True)
class Quota:
    """`count` items are wanted from these questions, which are in a random order."""

    drafts: tuple[Draft, ...]
    count: int


def allot(drafts: Sequence[Draft], count: int, settings: SearchSettings, rng: random.Random) -> list[Quota]:
    """Shares out up to `count` items. What one type or state cannot supply goes to the others."""
    cells: dict[tuple[QuestionType, State | None], list[Draft]] = defaultdict(list)
    for draft in rng.sample(drafts, len(drafts)):
        question = draft.question
        if settings.states is None:
            cells[question.type, None].append(draft)
        elif settings.states.get(question.state):
            cells[question.type, question.state].append(draft)
    types_owed = _round(settings.types, count, rng)
    states_owed: dict[State | None, int] = defaultdict(int)
    if settings.states:
        states_owed.update(_round(settings.states, count, rng).items())
    given = Counter[tuple[QuestionType, State | None]]()
    for _ in range(min(count, sum(map(len, cells.values())))):
        free = [cell for cell in cells if given[cell] < len(cells[cell])]
        cell = max(free, key=lambda cell: (min(types_owed[cell[0]], 1), states_owed[cell[1]]))
        given[cell] += 1
        types_owed[cell[0]] -= 1
        states_owed[cell[1]] -= 1
    return [Quota(tuple(cells[cell]), number) for cell, number in given.items()]


def in_turns(quotas: Sequence[Quota]) -> list[Draft]:
    """All the questions, taking from each quota in proportion, so that any start of the list is fair."""
    ranked = [((at + 1) / quota.count, draft) for quota in quotas for at, draft in enumerate(quota.drafts)]
    return [draft for _, draft in sorted(ranked, key=lambda pair: pair[0])]


def hardest(finds: Sequence[Find], quotas: Sequence[Quota]) -> list[Find]:
    """Fills each quota with its hardest finds, one to a question."""
    best: dict[Draft, Find] = {}
    for find in sorted(finds, key=lambda find: find.p_search or 0):
        best.setdefault(find.draft, find)
    return [
        find
        for quota in quotas
        for find in [f for f in best.values() if f.draft in quota.drafts][: quota.count]
    ]


def _round(shares: Mapping[K, float], count: int, rng: random.Random) -> dict[K, int]:
    """Whole numbers that sum to `count`. Over many stories each averages exactly its share."""
    total, reached, offset = sum(shares.values()), 0.0, rng.random()
    rounded = {}
    for key in sorted(shares, key=str):
        before, reached = reached, reached + count * shares[key] / total
        rounded[key] = int(reached + offset) - int(before + offset)
    return rounded
