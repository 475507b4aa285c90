"""A* over any space whose costs have to be measured, at a price.

It differs from the textbook in three ways. A state is measured only when it is the most promising one, so
most never are. A measurement may raise other states' estimates, so each is checked again when it comes up.
And goals may be wanted from several groups, whose measurements then go out together as one batch.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import count
from typing import Generic, Protocol, TypeVar

from sortedcontainers import SortedList

S = TypeVar("S")

# Sums taken in a different order differ by about this much.
_ROUNDING = 1e-12


class Space(Protocol[S]):
    """A tree of states. If `cost + heuristic` never exceeds the cost of the best goal below a state,
    each group's goals come out cheapest first."""

    def cost(self, state: S) -> float: ...

    def heuristic(self, state: S) -> float: ...

    def group(self, state: S) -> int: ...

    def is_open(self, group: int) -> bool:
        """False ends the group."""

    def is_wanted(self, state: S) -> bool:
        """False drops the state and everything below it."""

    def needs_measuring(self, state: S) -> bool: ...

    async def measure(self, states: Sequence[S]) -> Sequence[S]:
        """Returns the states to open in their place, or none once no more can be measured."""

    def is_goal(self, state: S) -> bool: ...

    def children(self, state: S) -> Iterable[S]: ...


class Frontier(Generic[S]):
    """Sorts each group's open states by estimate. Of equals the newest leads, to reach goals soonest."""

    def __init__(self, space: Space[S]) -> None:
        self._space = space
        self._groups: dict[int, SortedList[tuple[float, int, S]]] = defaultdict(SortedList)
        self._tickets = count(0, -1)

    def push(self, state: S) -> None:
        self._add(state, self._estimate(state))

    def pop(self, group: int) -> S | None:
        """Takes the group's most promising state that is still wanted."""
        entries = self._groups[group]
        while entries:
            before, _, state = entries.pop(0)
            if self._space.is_wanted(state):
                if (now := self._estimate(state)) <= before + _ROUNDING * abs(before):
                    return state
                self._add(state, now)
        return None

    def _add(self, state: S, estimate: float) -> None:
        self._groups[self._space.group(state)].add((estimate, next(self._tickets), state))

    def _estimate(self, state: S) -> float:
        return self._space.cost(state) + self._space.heuristic(state)


async def astar(space: Space[S], starts: Sequence[S], width: int = 1) -> AsyncIterator[S]:
    """Yields goals until no wanted state is left or nothing more can be measured.

    Up to `width` of a group's best states are measured in one batch.
    """
    frontier = Frontier(space)
    for state in starts:
        frontier.push(state)
    groups = sorted({space.group(state) for state in starts})
    while groups:
        fronts: dict[int, list[S]] = {group: [] for group in groups}
        for group, front in fronts.items():
            while len(front) < width and space.is_open(group) and (best := frontier.pop(group)) is not None:
                if space.needs_measuring(best):
                    front.append(best)
                elif not space.is_goal(best):
                    for child in space.children(best):
                        frontier.push(child)
                elif front:
                    frontier.push(best)  # Those ahead of it may yet prove better.
                    break
                else:
                    yield best
        # By rank, so that a space which can afford only some takes each group's best.
        waiting = [front[rank] for rank in range(width) for front in fronts.values() if rank < len(front)]
        if not waiting or not (reopened := await space.measure(waiting)):
            return
        for state in reopened:
            frontier.push(state)
        groups = [group for group, front in fronts.items() if front]
