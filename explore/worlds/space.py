"""Story prefixes as a space for A*, and the baselines that it is measured against."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean

from explore.runs.records import Item
from explore.search.astar import astar
from explore.settings import WorldSettings
from explore.worlds.examiner import ORDERS, Examiner, Paper, paper_for
from explore.worlds.plots import Plot, Plotter
from explore.worlds.questions import belief_questions

_TRIAL_DRAWS, _TRIAL_GOALS = 600, 2
_ENOUGH_QUESTIONS = 6
_BRANCHES, _COMPLETIONS = 3, 12
# In units of accuracy: what a certain miss of the request counts for; each key action still to come, for a
# story that would take prompts; how much harder than expected a story may be that nothing is known of; and
# how much less is hoped of a prefix each time that it is extended again.
_MISS, _DISTANCE, _HOPE, _FATIGUE = 0.1, 0.05, 0.1, 0.01
# So that a request with very few stories cannot keep the search going for ever.
_EXPANSIONS_FOR_EACH_STORY = 20


@dataclass(frozen=True)
class Find:
    """A whole story, and the prompts that had been spent once it was measured."""

    paper: Paper
    items: tuple[Item, ...]
    spent: int

    @property
    def p_correct(self) -> float:
        return fmean(item.p_correct for item in self.items)


@dataclass
class Hunt:
    """One search. `measured` has the target's mean probability of the right answer, by a story's text."""

    plotter: Plotter
    request: WorldSettings
    salt: str
    measured: dict[str, float] = field(default_factory=dict)
    found: list[Find] = field(default_factory=list)

    def paper(self, plot: Plot) -> Paper:
        return paper_for(plot, self.request, self.salt)

    def is_worth_asking(self, paper: Paper) -> bool:
        """A story with only a question or two could look hard by luck."""
        return paper.needs_tom and len(paper.questions) >= min(self.request.questions, _ENOUGH_QUESTIONS)

    def is_goal(self, paper: Paper) -> bool:
        return self.is_worth_asking(paper) and self.plotter.meets_request(paper.plot)

    def drawn(self) -> Paper | None:
        """A random story, if that turns out to be a goal."""
        plot = self.plotter.completed(self.plotter.start)
        # Questions of high orders are many, so the low ones are looked at first.
        if plot and any(each.needs_tom for each in belief_questions(plot.world, min(2, self.request.order))):
            return paper if self.is_goal(paper := self.paper(plot)) else None
        return None

    def is_promising(self) -> bool:
        goals = filter(None, (self.drawn() for _ in range(_TRIAL_DRAWS)))
        return len(list(islice(goals, _TRIAL_GOALS))) == _TRIAL_GOALS

    def random_paper(self) -> Paper:
        """Only for a hunt that is promising."""
        while (paper := self.drawn()) is None:
            pass
        return paper

    def stories_left(self, examiner: Examiner) -> int:
        return (self.request.budget - len(examiner.scores)) // (len(ORDERS) * self.request.questions)

    async def measure(self, paper: Paper, examiner: Examiner) -> None:
        find = Find(paper, await examiner.measured(paper.text, paper.items), len(examiner.scores))
        self.measured[paper.text] = find.p_correct
        if self.is_goal(paper):
            self.found.append(find)


@dataclass(eq=False)
class Node:
    """`turns` counts its expansions. `endings` has what was measured of the stories that go on from it."""

    paper: Paper
    miss: float
    parent: "Node | None"
    turns: int = 0
    endings: list[float] = field(default_factory=list)

    def ancestors(self) -> list["Node"]:
        return [self.parent, *self.parent.ancestors()] if self.parent else []


class PlotSpace:
    """A node is a story up to a key action. Its cost is the target's accuracy on it, and its heuristic grows
    with the share of random endings that miss the request. Cost does not add up along a path, so no goal is
    proved best, and the search spends its budget."""

    def __init__(self, hunt: Hunt, examiner: Examiner) -> None:
        self._hunt, self._examiner, self._seen = hunt, examiner, set[str]()
        self._expansions = _EXPANSIONS_FOR_EACH_STORY * hunt.stories_left(examiner)

    def node(self, plot: Plot, parent: Node | None = None) -> Node:
        misses = sum(self._hunt.plotter.completed(plot) is None for _ in range(_COMPLETIONS))
        return Node(self._hunt.paper(plot), misses / _COMPLETIONS, parent)

    def cost(self, node: Node) -> float:
        """Until a story is measured, its parent stands in for it. What its endings score counts too."""
        own = self._hunt.measured.get(node.paper.text)
        if own is None:
            own = self.cost(node.parent) if node.parent else 0.5
        return fmean([own, *node.endings])

    def heuristic(self, node: Node) -> float:
        is_unknown = not node.endings and node.paper.text not in self._hunt.measured
        to_go = (self._hunt.request.actions - node.paper.plot.keys) * self.needs_measuring(node)
        return _MISS * node.miss + _DISTANCE * to_go + _FATIGUE * node.turns - _HOPE * is_unknown

    def lane(self, node: Node) -> int:
        return 0

    def is_open(self, lane: int) -> bool:
        return self._expansions > 0

    def is_wanted(self, node: Node) -> bool:
        return True

    def needs_measuring(self, node: Node) -> bool:
        return self._hunt.is_worth_asking(node.paper) and node.paper.text not in self._hunt.measured

    async def measure(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """Their ancestors are opened again, since a hard story makes its beginning more promising."""
        # Enough for one whole story is kept back, until one has been reached.
        affordable = nodes[: max(0, self._hunt.stories_left(self._examiner) - (not self._hunt.found))]
        for node in affordable:
            await self._hunt.measure(node.paper, self._examiner)
            for ancestor in node.ancestors():
                ancestor.endings.append(self._hunt.measured[node.paper.text])
        return [each for node in affordable for each in (node, *node.ancestors())]

    def is_goal(self, node: Node) -> bool:
        return self._hunt.is_goal(node.paper)

    def children(self, node: Node) -> list[Node]:
        """Some random next steps, and the node itself for more of them."""
        self._expansions -= 1
        node.turns += 1
        hunt, children = self._hunt, [node]
        for plot in filter(None, (hunt.plotter.extended(node.paper.plot) for _ in range(_BRANCHES))):
            if (text := plot.text()) not in self._seen:
                self._seen.add(text)
                child = self.node(plot, node)
                if self.is_goal(child) or plot.keys < hunt.request.actions:
                    children.append(child)
        return children


async def astar_hunt(hunt: Hunt, examiner: Examiner) -> None:
    space = PlotSpace(hunt, examiner)
    async for _ in astar(space, [space.node(hunt.plotter.start)]):
        pass  # The first goal is seldom the hardest, and the hunt has them all.
    await filter_hunt(hunt, examiner)


async def filter_hunt(hunt: Hunt, examiner: Examiner) -> None:
    while hunt.stories_left(examiner) > 0:
        await random_hunt(hunt, examiner)


async def random_hunt(hunt: Hunt, examiner: Examiner) -> None:
    await hunt.measure(hunt.random_paper(), examiner)


STRATEGIES: dict[str, Callable[[Hunt, Examiner], Awaitable[None]]] = {
    "astar": astar_hunt,
    "filter": filter_hunt,
    "random": random_hunt,
}
