"""The ways to choose a story's items. All get the same pools, references, prices, quotas and budget.

Chooses a story's prompts by A*, which builds each question's reference step by step.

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

import random
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, repeat, zip_longest
from math import inf
from statistics import fmean
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from explore.core.seeds import DECIMALS, shuffled
from explore.questions.choices import Picks
from explore.runs.records import Spread
from explore.search.astar import astar
from explore.search.candidates import Candidate, Places, Quota, SelectedItem, hardest, in_turns
from explore.search.estimates import Estimates, OddsModel
from explore.search.experience import Spreads, variances_of
from explore.search.objective import Objective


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


# One for each wording that may choose an item.
_FILTER_ORDERS = 2
_SPARES = 10
# Of each question. Its best form's anchor may have no room left.
_FORMS_WEIGHED = 4


async def astar_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Lets A* choose the prompts, and takes the hardest items by the estimates that they leave."""
    await probe_with_astar(objective, quotas)
    return hardest_estimated(objective.odds_model, quotas)


async def random_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Items that are chosen for balance alone."""
    return [each for quota in quotas for each in _drawn(quota.candidates, quota.count, objective.rng)]


async def filter_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Scores random items and keeps the hardest."""
    candidates = islice(cycle(in_turns(quotas)), objective.left // _FILTER_ORDERS)
    items = [_any_item(candidate, objective.rng) for candidate in candidates]
    queries = [
        objective.shuffled(item.candidate, item.picks, "score", item.reference)
        for item in items
        for _ in range(_FILTER_ORDERS)
    ]
    replies = await objective.put(queries)
    seen: dict[SelectedItem, list[float]] = defaultdict(list)
    for at, reply in enumerate(replies):
        seen[items[at // _FILTER_ORDERS]].append(reply.p_correct)
    selections = [replace(item, p_search=fmean(values)) for item, values in seen.items()]
    return hardest(selections, quotas)


async def greedy_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Probes every pool in turn, with a random reference, and takes the hardest items by A*'s estimates."""
    probes = sweeps(in_turns(quotas), objective.rng, objective.most_options)
    queries = [
        objective.shuffled(candidate, picks, "probe", candidate.any_reference(objective.rng))
        for candidate, picks in islice(probes, objective.left)
    ]
    objective.odds_model.add(await objective.put(queries))
    return hardest_estimated(objective.odds_model, quotas)


# Each returns up to `count` items for each quota, one to a question.
STRATEGIES: dict[str, Callable[[Objective, Sequence[Quota]], Awaitable[list[SelectedItem]]]] = {
    "astar": astar_search,
    "greedy": greedy_search,
    "filter": filter_search,
    "random": random_search,
}


async def select(
    strategy: str, objective: Objective, quotas: Sequence[Quota], learned: Sequence[Spreads]
) -> tuple[list[SelectedItem], dict[str, Spread]]:
    """The strategy's items, and its replies' spreads. Those of the last wave's stories are `learned`."""
    if not quotas:
        return [], {}
    objective.odds_model = odds_model = OddsModel(in_turns(quotas), variances_of(objective.scoring, learned))
    first = len(objective.replies)
    selections = await STRATEGIES[strategy](objective, quotas)
    odds_model.add(objective.replies[first:])
    return _with_spares(selections, odds_model), odds_model.spreads()


def unsearched_like(
    kept: Sequence[SelectedItem], quotas: Sequence[Quota], rng: random.Random
) -> list[SelectedItem]:
    """For each kept item, one that `random` might have drawn from its quota.

    No reply may bear on the draw. To match a kept item's number of options would often mean taking its very
    question, and so some of its hardness.
    """
    partners: dict[Candidate, SelectedItem] = {}
    for quota in quotas:
        chosen = [each.candidate for each in kept if each.candidate in quota.candidates]
        drawn = _drawn(quota.candidates, len(chosen), rng)
        # A question that is on both sides is its own partner, so that a bad key leaves both together.
        partners |= {each.candidate: each for each in drawn if each.candidate in chosen}
        others = (each for each in drawn if each.candidate not in chosen)
        partners |= {each: next(others) for each in chosen if each not in partners}
    return [partners[each.candidate] for each in kept]


def _any_item(candidate: Candidate, rng: random.Random) -> SelectedItem:
    reference = candidate.any_reference(rng)
    return SelectedItem(candidate, candidate.any(rng, reference), reference=reference)


def _drawn(candidates: Sequence[Candidate], count: int, rng: random.Random) -> list[SelectedItem]:
    draws = []
    for candidate in candidates:
        rank, pick = candidate.fairly_drawn(rng, reference := candidate.any_reference(rng))
        draws.append((rank, SelectedItem(candidate, pick, reference=reference)))
    return [item for _, item in sorted(draws, key=lambda draw: draw[0])[:count]]


def hardest_estimated(odds_model: OddsModel, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """The hardest items, if the estimates are taken as they stand."""
    effects, bounds, items = odds_model.effects, odds_model.least_costs().round(DECIMALS).tolist(), []
    for forms in effects.forms_of.values():
        for form in sorted(forms, key=bounds.__getitem__)[:_FORMS_WEIGHED]:
            (candidate, reference), (p_correct, pick) = (
                effects.forms[form],
                odds_model.estimates.hardest(form),
            )
            items.append(SelectedItem(candidate, pick, p_correct, reference=reference))
    return hardest(items, quotas)


def _with_spares(selections: Sequence[SelectedItem], odds_model: OddsModel) -> list[SelectedItem]:
    def spares(item: SelectedItem) -> Picks:
        odds = odds_model.estimates.odds()[odds_model.effects.index(item.candidate, item.reference)]
        strongest = np.argsort(-odds[: len(item.candidate.pool.distractors)], kind="stable").tolist()
        return tuple(at for at in strongest if at not in item.picks)[:_SPARES]

    return [replace(selection, spares=spares(selection)) for selection in selections]


def sweeps(
    candidates: Sequence[Candidate], rng: random.Random, most_options: int
) -> Iterator[tuple[Candidate, Picks]]:
    """Every question gets a probe before any gets a second."""
    while candidates:
        orders = [shuffled(range(len(candidate.pool.distractors)), rng) for candidate in candidates]
        for turn in zip_longest(*map(_covering_probes, candidates, orders, repeat(most_options))):
            yield from (
                (candidate, picks) for candidate, picks in zip(candidates, turn, strict=True) if picks
            )


def _covering_probes(candidate: Candidate, order: list[int], most_options: int) -> Iterable[Picks]:
    """Probes that between them hold the whole pool. The last is filled up with distractors seen before."""
    waiting = order
    while waiting:
        picks = candidate.probe([*waiting, *order], most_options)
        yield picks
        waiting = waiting[len(picks) :]
