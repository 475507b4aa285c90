"""Stories as a space for A*, whose heuristic is the difficulty that the run has learned so far."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from explore.search.astar import astar
from explore.worlds.generator import ActionSequence
from explore.worlds.objective import QuestionSet, WorldObjective
from explore.worlds.pairs import hardest_pairs
from explore.worlds.questions import WorldQuestion
from explore.worlds.world_search import CandidateStory, WorldSearch, filter_search

# For each measurement: the random stories to start from, and the best ones whose beginnings are opened too.
_FRESH, _REOPENED = 4, 1
# The measured stories that stay open. All are ranked again after every question.
_KEPT = 16
_EXPANSIONS, _BRANCHES, _ROLLOUTS = 2, 4, 2
# In units of p_correct: how much harder than predicted a question may be, and how much harder than its best
# rollout a prefix may get with each key action that is still to come.
_OPTIMISM, _PROMISE = 0.2, 0.03


@dataclass(frozen=True, eq=False)
class WholeStory:
    """With its hardest pairs. `cost` is their measured share of the mean; the rest is predicted.

    The `unmeasured` ones start with those that the target is likeliest to get right.
    """

    story: CandidateStory
    asked: list[WorldQuestion]
    unmeasured: list[WorldQuestion]
    cost: float
    heuristic: float

    @property
    def estimate(self) -> float:
        return self.cost + self.heuristic


@dataclass(frozen=True, eq=False)
class Prefix:
    """A story up to a key action, with some of its endings."""

    sequence: ActionSequence
    rollouts: list[WholeStory]
    heuristic: float
    cost: float = 0.0


Node = WholeStory | Prefix


class StorySpace:
    """Serves for one measurement, since what is learned from that changes every estimate."""

    def __init__(self, search: WorldSearch, objective: WorldObjective) -> None:
        self._search, self._objective, self._expansions = search, objective, _EXPANSIONS

    def starts(self) -> list[Node]:
        search = self._search
        candidates = [*dict.fromkeys(search.shortlist), *(search.random_story() for _ in range(_FRESH))]
        stories = sorted(self._whole(candidates), key=lambda each: each.estimate)
        search.shortlist = list(dict.fromkeys(each.story for each in stories if each.story.measured))[:_KEPT]
        best = stories[:_REOPENED]
        beginnings = (each for node in best for each in search.generator.beginnings(node.story.sequence))
        return [*stories, *self._prefixes(beginnings)]

    def cost(self, node: Node) -> float:
        return node.cost

    def heuristic(self, node: Node) -> float:
        return node.heuristic

    def group(self, node: Node) -> int:
        return 0

    def is_open(self, group: int) -> bool:
        return True

    def is_wanted(self, node: Node) -> bool:
        left = self._search.questions_left(self._objective)
        return isinstance(node, Prefix) or len(node.unmeasured) <= left

    def needs_measuring(self, node: Node) -> bool:
        return isinstance(node, WholeStory) and bool(node.unmeasured)

    async def measure(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """One question, since most stories are given up at the first that is answered rightly."""
        search = self._search
        is_last_chance = not search.found and search.questions_left(self._objective) <= 2 * search.pairs
        for node in (each for each in nodes if isinstance(each, WholeStory)):
            await search.measure(
                node.story, node.unmeasured[: None if is_last_chance else 1], self._objective
            )
            search.shortlist.append(node.story)
            search.offer(node.story, node.asked)
        return ()

    def is_goal(self, node: Node) -> bool:
        return isinstance(node, WholeStory)

    def children(self, node: Node) -> list[Node]:
        """Its rollouts, and while expansions are left, some random next steps."""
        if isinstance(node, WholeStory):
            return []
        self._expansions -= 1
        steps = (self._search.generator.extended(node.sequence) for _ in range(_BRANCHES))
        following = list(filter(None, steps)) if self._expansions >= 0 else []
        if node.sequence.keys + 1 < self._search.request.actions:
            return [*node.rollouts, *self._prefixes(following)]
        return [*node.rollouts, *self._whole(map(self._search.ending_of, following))]

    def _prefixes(self, sequences: Iterable[ActionSequence]) -> Iterator[Prefix]:
        """One whose rollouts all miss the request is dropped."""
        for sequence in sequences:
            if rollouts := list(self._whole(self._search.ending_of(sequence) for _ in range(_ROLLOUTS))):
                promise = _PROMISE * (self._search.request.actions - sequence.keys)
                yield Prefix(sequence, rollouts, min(each.estimate for each in rollouts) - promise)

    def _whole(self, stories: Iterable[CandidateStory | None]) -> Iterator[WholeStory]:
        search = self._search
        for story in filter(None, stories):
            expected = {
                each: max(0.0, p_correct - _OPTIMISM)
                for each, p_correct in story.expected(search.difficulty).items()
            } | story.measured
            asked = hardest_pairs(story.questions, search.pairs, expected.__getitem__)
            if len(asked) >= 2 * search.fewest:
                unmeasured = [each for each in asked if each not in story.measured]
                unmeasured.sort(key=expected.__getitem__, reverse=True)
                cost = sum(expected[each] for each in asked if each in story.measured) / len(asked)
                yield WholeStory(
                    story, asked, unmeasured, cost, sum(map(expected.__getitem__, unmeasured)) / len(asked)
                )


async def astar_search(search: WorldSearch, objective: WorldObjective) -> QuestionSet:
    """No goal is proved best, so it goes on while there is anything to measure that the budget allows."""
    while search.questions_left(objective):
        known, space = len(search.observations), StorySpace(search, objective)
        async for _ in astar(space, space.starts()):
            pass
        if len(search.observations) == known:
            break
        search.difficulty.learn(search.observations[known:])
    return await filter_search(search, objective)
