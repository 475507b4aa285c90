import asyncio
import random
from dataclasses import dataclass, field

import pytest

from explore.search.astar import astar


@dataclass
class Tree:
    """A random tree whose states are paths. A state's heuristic is looser until it has been measured."""

    rng: random.Random
    allowance: int = 10**6
    costs: dict = field(default_factory=dict)
    slack: dict = field(default_factory=dict)
    measured: set = field(default_factory=set)
    batches: list = field(default_factory=list)

    def grow(self, path, depth):
        self.costs[path], self.slack[path] = self.rng.uniform(-1, 1), self.rng.random()
        for step in range(self.rng.randint(0, 3) if depth else 0):
            self.grow((*path, step), depth - 1)

    def goals(self, below):
        return [path for path in self.costs if path[: len(below)] == below and self.is_goal(path)]

    def cost(self, path):
        return self.costs[path]

    def heuristic(self, path):
        exact = min(map(self.cost, self.goals(path))) - self.cost(path)
        if path not in self.measured:
            return exact - self.slack[path]
        return 0 if self.is_goal(path) else exact - self.slack[path] / 2

    def group(self, path):
        return path[0] % 2

    def is_open(self, group):
        return True

    def is_wanted(self, path):
        return True

    def needs_measuring(self, path):
        return path not in self.measured

    async def measure(self, paths):
        self.batches.append(paths)
        self.measured.update(paths)
        return paths if len(self.measured) <= self.allowance else []

    def is_goal(self, path):
        return (*path, 0) not in self.costs

    def children(self, path):
        return [(*path, step) for step in range(3) if (*path, step) in self.costs]


def search(seed, width=1, **settings):
    tree, roots = Tree(random.Random(seed), **settings), [(root,) for root in range(4)]
    for root in roots:
        tree.grow(root, 3)

    async def collect():
        return [goal async for goal in astar(tree, roots, width)]

    return tree, asyncio.run(collect())


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("seed", range(50))
def test_goals_come_out_as_exhaustive_enumeration_sorts_them(seed, width):
    tree, goals = search(seed, width)
    for group in (0, 1):
        expected = sorted((goal for goal in tree.goals(()) if tree.group(goal) == group), key=tree.cost)
        assert [goal for goal in goals if tree.group(goal) == group] == expected


def test_lanes_are_measured_together():
    tree, _ = search(0)
    assert sorted(map(tree.group, tree.batches[0])) == [0, 1]
    assert list(map(search(0, width=2)[0].group, search(0, width=2)[0].batches[0])) == [0, 1, 0, 1]


def test_it_stops_when_nothing_more_can_be_measured():
    tree, goals = search(0, allowance=3)
    assert len(tree.batches) == 2
    assert len(goals) < len(tree.goals(()))
