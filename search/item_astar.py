"""Chooses a story's prompts by A*.

The `OddsModel` turns all replies so far into each distractor's odds against its answer, with a standard
error. Questions of one type share texts, so one reply informs many. From those odds, a question branches
into two nodes:

- its best item as things stand, a goal, which costs its expected `p_correct` plus its charge;
- a probe, which costs its tokens. Its heuristic is the cost of the best item if every distractor is some
  standard errors stronger than it looks, and that optimistic item is the prompt that it asks.

`astar` takes each quota's cheapest node. If that is a probe it is asked, and the estimates change. If it is
an item, it fills one of the quota's places. So prompts go to questions that are both promising and
uncertain. A pass ends when all places are filled. Only its replies are kept: the caller picks the items
from the final estimates.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from math import inf
from typing import Literal, NamedTuple

import msgspec

from explore.questions.choices import Picks
from explore.search.astar import astar
from explore.search.candidates import Candidate
from explore.search.estimates import OddsModel, TypeOdds
from explore.search.objective import Objective, selecting_orders
from explore.search.quotas import Quota, in_turns

# Doubt never quite ends, and without a limit it would draw the whole of a large budget to one item.
_MOST_ORDERS = 8


class PassParameters(NamedTuple):
    """What a token costs, in `p_correct`, and how many standard errors an item may beat its estimate by."""

    token_price: float
    optimism: float


# Tuned with benchmarks/search_simulated.py, on other stories than it reports. At the lowest price, a prompt
# must hold out a gain of about a tenth of a point.
_PRICES = [1e-3 / 1.5**step for step in range(13)]
_PASSES = (
    *(PassParameters(price, optimism=1.8) for price in _PRICES),
    PassParameters(_PRICES[-1], 3),
    PassParameters(_PRICES[-1], 4.5),
)


class Bounds(msgspec.Struct, frozen=True):
    """A question under one `table` of estimates: the cost of its best item, the cost that it could come down
    to, and how to see."""

    candidate: Candidate
    table: TypeOdds
    cost: float
    optimistic: float
    probe: Picks
    tokens: float


class ItemNode(msgspec.Struct, frozen=True):
    group: int
    bounds: Bounds
    kind: Literal["question", "item", "probe"] = "question"


class ItemSpace:
    """Each quota is a group, and is wanted until `take` has filled it."""

    def __init__(self, objective: Objective, odds_model: OddsModel, quotas: Sequence[Quota]) -> None:
        self._objective, self._odds_model, self._quotas = objective, odds_model, quotas
        self._bounds: dict[Candidate, Bounds] = {}
        self._tokens = cache(Candidate.tokens)
        self._pass = PassParameters(0, 0)
        self._tried = Counter[tuple[Candidate, Picks]]()
        self._open: list[int] = []
        self._taken: set[Candidate] = set()

    def starts(self, this: PassParameters) -> list[ItemNode]:
        if this.optimism != self._pass.optimism:
            self._bounds = {}
        self._pass, self._open, self._taken = this, [each.count for each in self._quotas], set()
        return [node for group in range(len(self._quotas)) for node in self._questions(group)]

    def take(self, goal: ItemNode) -> None:
        self._open[goal.group] -= 1
        self._taken.add(goal.bounds.candidate)

    def cost(self, node: ItemNode) -> float:
        match node.kind:
            case "item":
                return node.bounds.cost
            case "probe":
                return self._pass.token_price * node.bounds.tokens
        return 0.0

    def heuristic(self, node: ItemNode) -> float:
        bounds = node.bounds
        orders = min(_MOST_ORDERS, selecting_orders(bounds.probe))
        optimistic = bounds.optimistic if self._tried[bounds.candidate, bounds.probe] < orders else inf
        if node.kind == "question":
            return min(bounds.cost, optimistic + self._pass.token_price * bounds.tokens)
        return optimistic if node.kind == "probe" else 0.0

    def group(self, node: ItemNode) -> int:
        return node.group

    def is_open(self, group: int) -> bool:
        return self._open[group] > 0

    def is_wanted(self, node: ItemNode) -> bool:
        """A node is stale once a reply has replaced the estimate that it was made from."""
        candidate = node.bounds.candidate
        return candidate not in self._taken and node.bounds.table is self._odds_model.table(
            candidate.question.type
        )

    def is_goal(self, node: ItemNode) -> bool:
        return node.kind == "item"

    def children(self, node: ItemNode) -> list[ItemNode]:
        return [ItemNode(node.group, node.bounds, "probe"), ItemNode(node.group, node.bounds, "item")]

    def needs_measuring(self, node: ItemNode) -> bool:
        return node.kind == "probe"

    async def measure(self, nodes: Sequence[ItemNode]) -> list[ItemNode]:
        """A prompt changes the estimates of other questions too, so the groups start again."""
        probes = [(node.bounds.candidate, node.bounds.probe) for node in nodes[: self._objective.left]]
        if not probes:
            return []
        self._tried.update(probes)
        queries = [self._objective.unasked(candidate, picks) for candidate, picks in probes]
        self._odds_model.add(await self._objective.put(queries))
        return [
            node for group in dict.fromkeys(node.group for node in nodes) for node in self._questions(group)
        ]

    def _questions(self, group: int) -> list[ItemNode]:
        return [ItemNode(group, self._bounds_of(each)) for each in reversed(self._quotas[group].candidates)]

    def _bounds_of(self, candidate: Candidate) -> Bounds:
        estimate = self._odds_model.of(candidate)
        if candidate not in self._bounds or self._bounds[candidate].table is not estimate.table:
            (p_correct, best), (least, tried) = estimate.hardest(), estimate.hardest(self._pass.optimism)
            costs, tokens = (
                (p_correct + best.charge, least + tried.charge),
                self._tokens(candidate, tried.picks),
            )
            self._bounds[candidate] = Bounds(candidate, estimate.table, *costs, tried.picks, tokens)
        return self._bounds[candidate]


async def probe_with_astar(objective: Objective, quotas: Sequence[Quota]) -> OddsModel:
    """Passes of A* over the same estimates, with tokens cheaper in each, so that the first prompts buy the
    most whatever the budget. The last passes are more optimistic instead. If even they see nothing worth
    its tokens, the search ends early."""
    odds_model = OddsModel(in_turns(quotas))
    space, width = ItemSpace(objective, odds_model, quotas), max((each.count for each in quotas), default=1)
    for each in _PASSES:
        async for goal in astar(space, space.starts(each), width):
            space.take(goal)
        if not objective.left:
            break
    return odds_model
