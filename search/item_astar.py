"""Chooses a story's prompts by A*, which builds each question's reference step by step.

A question starts at its own scenario. It may give that scenario's number, take an anchor there, or move one
scenario further back or forward and choose again. A finished form branches into two nodes:

- its best item as things stand, a goal, which costs its expected `p_correct` plus its charge;
- a probe, which costs its tokens. Its heuristic is the cost of the best item if every distractor turns
  out somewhat stronger than it looks, and that optimistic item is the prompt that it asks.

The heuristic of an unfinished reference is a bound on all the forms that it can become, so the wording and
the sets of options of most forms are never worked out.

`astar` takes each quota's cheapest node. If that is a probe it is asked, and the estimates change. If it is
an item, it fills one of the quota's places. So prompts go to forms that are both promising and uncertain. A
pass ends when all places are filled. Only its replies are kept: the caller picks the items from the final
estimates.
"""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from explore.questions.choices import Picks
from explore.search.astar import astar
from explore.search.estimates import Estimates, OddsModel
from explore.search.objective import Objective
from explore.search.quotas import Places, Quota


class PassParameters(NamedTuple):
    """What a token costs, in `p_correct`, and by how many standard deviations a probe may raise the odds."""

    token_price: float
    optimism: float


# See "Tuning" in docs/reference/benchmarks.md. At the lowest price, a prompt must hold out a gain of about a
# twentieth of a point.
PASSES = tuple(PassParameters(2e-3 / 2**step, optimism=1 + 0.03 * step**2) for step in range(10))
# A budget goes out in about this many full batches. More find no harder items, and each needs new estimates.
_BATCHES = 7


class ItemNode(msgspec.Struct, frozen=True):
    """`forms` are those that it can still become, and `steps` how far its reference has moved."""

    group: int
    estimates: Estimates
    forms: Sequence[int]
    kind: Literal["question", "reference", "form", "item", "probe"] = "question"
    steps: int = 0
    cost: float = 0.0
    heuristic: float = 0.0
    picks: Picks = ()


class ItemSpace:
    """Each quota is a group, and is wanted until `take` has filled it."""

    def __init__(self, objective: Objective, odds_model: OddsModel, quotas: Sequence[Quota]) -> None:
        self._objective, self._odds_model, self._quotas = objective, odds_model, quotas
        self._forms, self._forms_of = odds_model.effects.forms, odds_model.effects.forms_of
        self._tokens = np.array([candidate.usual_tokens(found) for candidate, found in self._forms])
        self._steps = [found.steps if found else None for _, found in self._forms]
        self._pass = PassParameters(0, 0)
        self._bounds: list[float] = []
        self._tried = Counter[tuple[int, Picks]]()
        self._places = Places(quotas)

    def starts(self, this: PassParameters) -> list[ItemNode]:
        self._pass, self._places = this, Places(self._quotas)
        return self._questions(range(len(self._quotas)))

    def take(self, goal: ItemNode) -> None:
        self._places.take(*self._forms[goal.forms[0]])

    def cost(self, node: ItemNode) -> float:
        return node.cost

    def heuristic(self, node: ItemNode) -> float:
        return node.heuristic

    def group(self, node: ItemNode) -> int:
        return node.group

    def is_open(self, group: int) -> bool:
        return self._places.left[group] > 0

    def is_wanted(self, node: ItemNode) -> bool:
        """A node is stale once a reply has replaced the estimates that it was made from."""
        candidate, reference = self._forms[node.forms[0]]
        has_room = self._places.allow(candidate, None if node.forms[1:] else reference)
        return has_room and node.estimates is self._odds_model.estimates

    def is_goal(self, node: ItemNode) -> bool:
        return node.kind == "item"

    def needs_measuring(self, node: ItemNode) -> bool:
        return node.kind == "probe"

    def children(self, node: ItemNode) -> list[ItemNode]:
        if node.kind == "form":
            return self._item_and_probe(node)
        by_move: dict[int, list[int]] = {}
        children = []
        for form in node.forms:
            if (steps := self._steps[form]) is None or steps == node.steps:
                children.append(self._node(node.group, [form], "form"))
            else:
                by_move.setdefault(node.steps + (1 if steps > 0 else -1), []).append(form)
        return children + [self._node(node.group, forms, "reference", to) for to, forms in by_move.items()]

    async def measure(self, nodes: Sequence[ItemNode]) -> list[ItemNode]:
        """A prompt changes the estimates of other questions too, so the groups start again."""
        if not (probes := [(node.forms[0], node.picks) for node in nodes[: self._objective.left]]):
            return []
        self._tried.update(probes)
        queries = [
            self._objective.unasked(candidate, picks, reference)
            for form, picks in probes
            for candidate, reference in [self._forms[form]]
        ]
        self._odds_model.add(await self._objective.put(queries))
        return self._questions(list(dict.fromkeys(node.group for node in nodes)))

    def _questions(self, groups: Sequence[int]) -> list[ItemNode]:
        least_costs, (price, optimism) = self._odds_model.least_costs, self._pass
        self._bounds = np.minimum(least_costs(), least_costs(optimism) + price * self._tokens).tolist()
        return [
            self._node(group, self._forms_of[candidate], "question")
            for group in groups
            for candidate in reversed(self._quotas[group].candidates)
        ]

    def _node(
        self, group: int, forms: Sequence[int], kind: Literal["question", "reference", "form"], steps: int = 0
    ) -> ItemNode:
        bound = min(map(self._bounds.__getitem__, forms))
        return ItemNode(group, self._odds_model.estimates, forms, kind, steps, heuristic=bound)

    def _item_and_probe(self, node: ItemNode) -> list[ItemNode]:
        [form], estimates, (price, optimism) = node.forms, node.estimates, self._pass
        (p_correct, best), (least, hoped) = estimates.hardest(form), estimates.hardest(form, optimism)
        is_spent = self._tried[form, hoped.picks] >= self._objective.most_probes(hoped.picks)
        cost, heuristic = price * float(self._tokens[form]), inf if is_spent else least + hoped.charge
        return [
            ItemNode(
                node.group, estimates, [form], "probe", cost=cost, heuristic=heuristic, picks=hoped.picks
            ),
            ItemNode(node.group, estimates, [form], "item", cost=p_correct + best.charge),
        ]


async def probe_with_astar(objective: Objective, quotas: Sequence[Quota]) -> None:
    """Passes of A* over the same estimates, with tokens cheaper and hopes higher in each, so that the first
    prompts buy the most whatever the budget. If even the last pass sees nothing worth its tokens, the search
    ends early."""
    width = max(objective.left // (_BATCHES * len(quotas)), *(quota.count for quota in quotas))
    space = ItemSpace(objective, objective.odds_model, quotas)
    for this in PASSES:
        async for goal in astar(space, space.starts(this), width):
            space.take(goal)
        if not objective.left:
            break
