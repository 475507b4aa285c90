"""A* over any space whose costs have to be measured, at a price.

It differs from the textbook in three ways. A state is measured only when it is the most promising one, so
most never are. A measurement may raise other states' estimates, so each is checked again when it comes up.
And goals may be wanted from several lanes, whose measurements then go out together as one batch.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import count
from typing import Generic, Protocol, TypeVar

from sortedcontainers import SortedList

S = TypeVar("S")

# Sums taken in a different order differ by about this much.
_ROUNDING = 1e-12


class Space(Protocol[S]):
    """A tree of states. If `cost + heuristic` never exceeds the cost of the best goal below a state,
    each lane's goals come out cheapest first."""

    def cost(self, state: S) -> float: ...

    def heuristic(self, state: S) -> float: ...

    def lane(self, state: S) -> int: ...

    def is_wanted(self, state: S) -> bool:
        """False drops the state and everything below it."""

    def needs_measuring(self, state: S) -> bool: ...

    async def measure(self, states: Sequence[S]) -> bool:
        """False ends the search, because no more can be measured."""

    def is_goal(self, state: S) -> bool: ...

    def children(self, state: S) -> Iterable[S]: ...


class Frontier(Generic[S]):
    """Open states by lane, then estimate. Of equals the newest is first, which reaches goals soonest."""

    def __init__(self, space: Space[S]) -> None:
        self._space = space
        self._entries: SortedList[tuple[int, float, int]] = SortedList()
        self._states: dict[int, S] = {}
        self._tickets = count(0, -1)

    def push(self, state: S) -> None:
        ticket = next(self._tickets)
        self._states[ticket] = state
        self._entries.add((self._space.lane(state), self._estimate(state), ticket))

    def pop(self, lane: int) -> S | None:
        """The lane's most promising state that is still wanted."""
        while True:
            at = self._entries.bisect_left((lane, -float("inf"), 0))
            if at == len(self._entries) or self._entries[at][0] != lane:
                return None
            _, estimate, ticket = self._entries.pop(at)
            state = self._states.pop(ticket)
            if not self._space.is_wanted(state):
                continue
            if self._estimate(state) <= estimate + _ROUNDING * abs(estimate):
                return state
            self.push(state)

    def _estimate(self, state: S) -> float:
        return self._space.cost(state) + self._space.heuristic(state)


async def astar(space: Space[S], starts: Sequence[S]) -> AsyncIterator[S]:
    """Yields goals until no wanted state is left or nothing more can be measured."""
    frontier = Frontier(space)
    for state in starts:
        frontier.push(state)
    lanes = sorted({space.lane(state) for state in starts})
    while lanes:
        waiting: list[S] = []
        for lane in lanes:
            while (best := frontier.pop(lane)) is not None:
                if space.needs_measuring(best):
                    waiting.append(best)
                    break
                if space.is_goal(best):
                    yield best
                    continue
                for child in space.children(best):
                    frontier.push(child)
        if waiting and not await space.measure(waiting):
            return
        for state in waiting:
            frontier.push(state)
        lanes = [space.lane(state) for state in waiting]
