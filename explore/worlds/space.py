"""Story prefixes as a space for A*, and the baselines that it is measured against."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from explore.runs.records import Item
from explore.search.astar import astar
from explore.settings.schema import WorldSettings
from explore.worlds.generator import ActionSequence, StoryGenerator
from explore.worlds.objective import ORDERS, QuestionSet, WorldObjective, question_set_for
from explore.worlds.questions import belief_questions

_TRIAL_DRAWS, _TRIAL_GOALS = 600, 2
_ENOUGH_QUESTIONS = 6
_BRANCHES, _COMPLETIONS = 3, 12
# In units of p_correct: what a certain miss of the request counts for; each key action still to come, for a
# story that would take prompts; how much harder than expected a story may be that nothing is known of; and
# how much less is expected of a prefix each time that it is extended again.
_MISS, _DISTANCE, _OPTIMISM, _FATIGUE = 0.1, 0.05, 0.1, 0.01
# So that a request with very few stories cannot keep the search going for ever.
_EXPANSIONS_FOR_EACH_STORY = 20


@dataclass(frozen=True)
class ScoredStory:
    """A whole story, and the prompts that had been spent once it was measured."""

    asked: QuestionSet
    items: tuple[Item, ...]
    spent: int

    @property
    def p_correct(self) -> float:
        return fmean(item.p_correct for item in self.items)


@dataclass
class WorldSearch:
    """One search. `measured` has the target's mean probability of the right answer, by a story's text."""

    generator: StoryGenerator
    request: WorldSettings
    salt: str
    measured: dict[str, float] = field(default_factory=dict)
    found: list[ScoredStory] = field(default_factory=list)

    def asked(self, sequence: ActionSequence) -> QuestionSet:
        return question_set_for(sequence, self.request, self.salt)

    def is_worth_asking(self, asked: QuestionSet) -> bool:
        """A story with only a question or two could look hard by luck."""
        return asked.needs_tom and len(asked.questions) >= min(self.request.questions, _ENOUGH_QUESTIONS)

    def is_goal(self, asked: QuestionSet) -> bool:
        return self.is_worth_asking(asked) and self.generator.meets_request(asked.sequence)

    def drawn(self) -> QuestionSet | None:
        """A random story, if that turns out to be a goal."""
        sequence = self.generator.completed(self.generator.start)
        # Questions of high orders are many, so the low ones are looked at first.
        if sequence and any(
            each.needs_tom for each in belief_questions(sequence.world, min(2, self.request.order))
        ):
            return asked if self.is_goal(asked := self.asked(sequence)) else None
        return None

    def is_promising(self) -> bool:
        goals = filter(None, (self.drawn() for _ in range(_TRIAL_DRAWS)))
        return len(list(islice(goals, _TRIAL_GOALS))) == _TRIAL_GOALS

    def random_question_set(self) -> QuestionSet:
        """Only for a search that is promising."""
        while (asked := self.drawn()) is None:
            pass
        return asked

    def stories_left(self, objective: WorldObjective) -> int:
        return (self.request.budget - len(objective.scores)) // (len(ORDERS) * self.request.questions)

    async def measure(self, asked: QuestionSet, objective: WorldObjective) -> None:
        scored = ScoredStory(
            asked,
            await objective.measured(asked.text, asked.items),
            len(objective.scores),
        )
        self.measured[asked.text] = scored.p_correct
        if self.is_goal(asked):
            self.found.append(scored)


@dataclass(eq=False)
class StoryNode:
    """`turns` counts its expansions. `endings` has what was measured of the stories that go on from it."""

    asked: QuestionSet
    miss: float
    parent: "StoryNode | None"
    turns: int = 0
    endings: list[float] = field(default_factory=list)

    def ancestors(self) -> list["StoryNode"]:
        return [self.parent, *self.parent.ancestors()] if self.parent else []


class StorySpace:
    """A node is a story up to a key action. Its cost is the target's `p_correct` on it, and its heuristic
    grows with the share of random endings that miss the request. Cost does not add up along a path, so no
    goal is proved best, and the search spends its budget."""

    def __init__(self, search: WorldSearch, objective: WorldObjective) -> None:
        self._search, self._objective, self._seen = search, objective, set[str]()
        self._expansions = _EXPANSIONS_FOR_EACH_STORY * search.stories_left(objective)

    def node(self, sequence: ActionSequence, parent: StoryNode | None = None) -> StoryNode:
        misses = sum(self._search.generator.completed(sequence) is None for _ in range(_COMPLETIONS))
        return StoryNode(self._search.asked(sequence), misses / _COMPLETIONS, parent)

    def cost(self, node: StoryNode) -> float:
        """Until a story is measured, its parent stands in for it. What its endings score counts too."""
        own = self._search.measured.get(node.asked.text)
        if own is None:
            own = self.cost(node.parent) if node.parent else 0.5
        return fmean([own, *node.endings])

    def heuristic(self, node: StoryNode) -> float:
        is_unknown = not node.endings and node.asked.text not in self._search.measured
        to_go = (self._search.request.actions - node.asked.sequence.keys) * self.needs_measuring(node)
        return _MISS * node.miss + _DISTANCE * to_go + _FATIGUE * node.turns - _OPTIMISM * is_unknown

    def group(self, node: StoryNode) -> int:
        return 0

    def is_open(self, group: int) -> bool:
        return self._expansions > 0

    def is_wanted(self, node: StoryNode) -> bool:
        return True

    def needs_measuring(self, node: StoryNode) -> bool:
        return self._search.is_worth_asking(node.asked) and node.asked.text not in self._search.measured

    async def measure(self, nodes: Sequence[StoryNode]) -> Sequence[StoryNode]:
        """Their ancestors are opened again, since a hard story makes its beginning more promising."""
        # Enough for one whole story is kept back, until one has been reached.
        affordable = nodes[: max(0, self._search.stories_left(self._objective) - (not self._search.found))]
        for node in affordable:
            await self._search.measure(node.asked, self._objective)
            for ancestor in node.ancestors():
                ancestor.endings.append(self._search.measured[node.asked.text])
        return [each for node in affordable for each in (node, *node.ancestors())]

    def is_goal(self, node: StoryNode) -> bool:
        return self._search.is_goal(node.asked)

    def children(self, node: StoryNode) -> list[StoryNode]:
        """Some random next steps, and the node itself for more of them."""
        self._expansions -= 1
        node.turns += 1
        search, children = self._search, [node]
        for sequence in filter(
            None, (search.generator.extended(node.asked.sequence) for _ in range(_BRANCHES))
        ):
            if (text := sequence.text()) not in self._seen:
                self._seen.add(text)
                child = self.node(sequence, node)
                if self.is_goal(child) or sequence.keys < search.request.actions:
                    children.append(child)
        return children


async def astar_search(search: WorldSearch, objective: WorldObjective) -> None:
    space = StorySpace(search, objective)
    async for _ in astar(space, [space.node(search.generator.start)]):
        pass  # The first goal is seldom the hardest, and the search has them all.
    await filter_search(search, objective)


async def filter_search(search: WorldSearch, objective: WorldObjective) -> None:
    while search.stories_left(objective) > 0:
        await random_search(search, objective)


async def random_search(search: WorldSearch, objective: WorldObjective) -> None:
    await search.measure(search.random_question_set(), objective)


STRATEGIES: dict[str, Callable[[WorldSearch, WorldObjective], Awaitable[None]]] = {
    "astar": astar_search,
    "filter": filter_search,
    "random": random_search,
}
