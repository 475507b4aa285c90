"""The ways to choose a story's items. All get the same pools, references, prices, quotas and budget.

The default, `astar`, chooses its prompts by searching an `ItemSpace`. The others are its baselines.
"""

import random
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, cycle, islice, zip_longest
from math import inf
from statistics import fmean
from typing import Literal

import msgspec
import numpy as np

from explore.core.seeds import DECIMALS, shuffled
from explore.questions.choices import Picks
from explore.runs.records import Spread
from explore.search.astar import astar
from explore.search.candidates import Candidate, Form, Places, Quota, SelectedItem, hardest, in_turns
from explore.search.estimates import OddsModel
from explore.search.experience import Spreads, learn_variances
from explore.search.objective import Objective
from explore.settings.schema import SearchSettings

NodeKind = Literal["reference", "form", "item", "probe"]

# Each pass has a token's price, in `p_correct`, and its optimism: the standard deviations by which a probe
# may raise the odds. At the lowest price, a prompt must hold out a gain of about a twentieth of a point.
# See "Tuning" in docs/reference/benchmarks.md.
_PASSES = tuple((2e-3 / 2**step, 1 + 0.03 * step**2) for step in range(10))
# A budget goes out in about this many full batches. More find no harder items, and each needs new estimates.
_BATCHES = 7
# A question's best form may have an anchor with no room left, so the next few are weighed too.
_FORMS_WEIGHED = 4
# An item gets one order for each wording that may choose it.
_FILTER_ORDERS = 2
# This keeps a probe of long options within a context of 4,096 tokens.
_PROBE_CHARACTERS = 6000


async def select_items(
    strategy: str, objective: Objective, quotas: Sequence[Quota], learned: Sequence[Spreads]
) -> tuple[list[SelectedItem], dict[str, Spread]]:
    """Returns the strategy's items, and the spreads of its replies. The last wave's spreads are `learned`."""
    if not quotas:
        return [], {}
    objective.odds_model = OddsModel(in_turns(quotas), learn_variances(objective.scoring, learned))
    first = len(objective.replies)
    items = await STRATEGIES[strategy](objective, quotas)
    objective.odds_model.add(objective.replies[first:])  # A strategy need not have added them.
    return items, objective.odds_model.measure_spreads()


async def astar_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Lets A* choose the prompts, and takes the hardest items by the estimates that they leave.

    Tokens are cheaper and hopes higher in each pass, so that the first prompts buy the most whatever the
    budget. If even the last pass sees nothing worth its tokens, the search ends early.
    """
    width = max(objective.left // (_BATCHES * len(quotas)), *(quota.count for quota in quotas))
    space = ItemSpace(objective, quotas)
    for token_price, optimism in _PASSES:
        async for goal in astar(space, space.start_pass(token_price, optimism), width):
            space.take(goal)
        if not objective.left:
            break
    return _take_estimated(objective.odds_model, quotas)


async def greedy_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Probes every pool in turn, with a random reference, and takes the hardest items by A*'s estimates."""
    queries = [
        objective.shuffled(candidate, picks, "probe", candidate.draw_reference(objective.rng))
        for candidate, picks in islice(_sweep_pools(in_turns(quotas), objective), objective.left)
    ]
    objective.odds_model.add(await objective.put(queries))
    return _take_estimated(objective.odds_model, quotas)


async def filter_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Scores random items and keeps the hardest."""
    items: list[SelectedItem] = []
    for candidate in islice(cycle(in_turns(quotas)), objective.left // _FILTER_ORDERS):
        reference = candidate.draw_reference(objective.rng)
        item = SelectedItem(candidate, candidate.any(objective.rng, reference), reference=reference)
        items += [item] * _FILTER_ORDERS
    queries = [objective.shuffled(item.candidate, item.picks, "score", item.reference) for item in items]
    scores: dict[SelectedItem, list[float]] = defaultdict(list)
    for item, reply in zip(items, await objective.put(queries), strict=True):
        scores[item].append(reply.p_correct)
    return hardest([replace(item, p_search=fmean(scores[item])) for item in scores], quotas)


async def random_search(objective: Objective, quotas: Sequence[Quota]) -> list[SelectedItem]:
    """Draws items at random, and favours those that feed no shortcut."""
    return [item for quota in quotas for item in _draw_fairly(quota.candidates, quota.count, objective.rng)]


# Each returns up to `count` items for each quota, one to a question.
STRATEGIES: dict[str, Callable[[Objective, Sequence[Quota]], Awaitable[list[SelectedItem]]]] = {
    "astar": astar_search,
    "greedy": greedy_search,
    "filter": filter_search,
    "random": random_search,
}


def select_edge(
    objective: Objective,
    quotas: Sequence[Quota],
    kept: Sequence[SelectedItem],
    settings: SearchSettings,
    rng: random.Random,
) -> list[SelectedItem]:
    """Takes the items that the estimates put nearest to `search.edge`, which costs no further prompt.

    None has the form of a kept item, which would then train unverified. `random` has no estimates.
    """
    taken = {item.form for item in kept}
    if settings.strategy == "random" or not quotas:
        return [item for quota in quotas for item in _draw_fairly(quota.candidates, quota.count, rng, taken)]
    return _take_estimated(objective.odds_model, quotas, settings.edge, taken)


def draw_unsearched(
    kept: Sequence[SelectedItem], quotas: Sequence[Quota], rng: random.Random
) -> list[SelectedItem]:
    """Draws, for each kept item, a partner that `random` might have drawn from its quota.

    No reply may bear on the draw. To match a kept item's number of options would often mean taking its very
    question, and so some of its hardness.
    """
    partners: dict[Candidate, SelectedItem] = {}
    for quota in quotas:
        chosen = [item.candidate for item in kept if item.candidate in quota.candidates]
        drawn = {item.candidate: item for item in _draw_fairly(quota.candidates, len(chosen), rng)}
        others = (item for candidate, item in drawn.items() if candidate not in chosen)
        # A question that is on both sides is its own partner, so a wrong key removes it from both sets.
        partners |= {candidate: drawn.get(candidate) or next(others) for candidate in chosen}
    return [partners[item.candidate] for item in kept]


class ItemNode(msgspec.Struct, frozen=True):
    """It can still reach these `forms`, and has moved by `steps`. Its estimate used so many `replies`."""

    group: int
    replies: int
    forms: Sequence[int]
    kind: NodeKind
    steps: int = 0
    cost: float = 0.0
    heuristic: float = 0.0
    picks: Picks = ()


class ItemSpace:
    """The `Space` in which A* builds each question's reference step by step. Each quota is a group.

    A question starts at its own scenario. It may give that scenario's number, take an anchor there, or move
    one scenario further back or forward and choose again. A finished form branches into two nodes:

    - its best item as things stand, a goal, which costs its expected `p_correct` plus its charge;
    - a probe, which costs its tokens. Its heuristic is the cost of the best item if every distractor turns
      out somewhat stronger than it looks, and that optimistic item is the prompt that it asks.

    The heuristic of an unfinished reference is a bound on all the forms that it can become, so the wording
    and the sets of options of most forms are never worked out.

    `astar` takes each quota's cheapest node. A probe is asked, and the estimates change. An item fills one of
    the quota's places. So prompts go to forms that are both promising and uncertain. A pass ends when all
    places are filled, and only its replies are kept.
    """

    def __init__(self, objective: Objective, quotas: Sequence[Quota]) -> None:
        self._objective, self._odds_model, self._quotas = objective, objective.odds_model, quotas
        self._forms = self._odds_model.effects.forms
        self._tokens = np.array([candidate.usual_tokens(reference) for candidate, reference in self._forms])
        self._tried = Counter[tuple[int, Picks]]()

    def start_pass(self, token_price: float, optimism: float) -> list[ItemNode]:
        self._probe_costs, self._optimism = token_price * self._tokens, optimism
        self._places = Places(self._quotas)
        return self._start_groups(range(len(self._quotas)))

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
        """A node is stale once a later reply has changed the estimates."""
        candidate, reference = self._forms[node.forms[0]]
        has_room = self._places.allow(candidate, None if node.forms[1:] else reference)
        return has_room and node.replies == len(self._objective.replies)

    def is_goal(self, node: ItemNode) -> bool:
        return node.kind == "item"

    def needs_measuring(self, node: ItemNode) -> bool:
        return node.kind == "probe"

    def children(self, node: ItemNode) -> list[ItemNode]:
        if node.kind == "form":
            return self._branch_form(node)
        moves: dict[int, list[int]] = {}
        finished = []
        for form in node.forms:
            _, reference = self._forms[form]
            if reference is None or reference.steps == node.steps:
                finished.append(self._build_node(node.group, [form], "form"))
            else:
                moves.setdefault(node.steps + (1 if reference.steps > 0 else -1), []).append(form)
        return finished + [self._build_node(node.group, moves[steps], "reference", steps) for steps in moves]

    async def measure(self, nodes: Sequence[ItemNode]) -> list[ItemNode]:
        """A prompt changes the estimates of other questions too, so the groups start again."""
        if not (probes := [(node.forms[0], node.picks) for node in nodes[: self._objective.left]]):
            return []
        self._tried.update(probes)
        queries = [self._objective.pose_for_search(self._forms[form], picks) for form, picks in probes]
        self._odds_model.add(await self._objective.put(queries))
        return self._start_groups(dict.fromkeys(node.group for node in nodes))

    def _start_groups(self, groups: Iterable[int]) -> list[ItemNode]:
        probe_bounds = self._odds_model.bound_costs(self._optimism) + self._probe_costs
        self._bounds: list[float] = np.minimum(self._odds_model.bound_costs(), probe_bounds).tolist()
        return [
            self._build_node(group, self._odds_model.effects.forms_of[candidate], "reference")
            for group in groups
            for candidate in reversed(self._quotas[group].candidates)
        ]

    def _build_node(self, group: int, forms: Sequence[int], kind: NodeKind, steps: int = 0) -> ItemNode:
        bound = min(map(self._bounds.__getitem__, forms))
        return ItemNode(group, len(self._objective.replies), forms, kind, steps, heuristic=bound)

    def _branch_form(self, node: ItemNode) -> list[ItemNode]:
        [form] = node.forms
        p_correct, best = self._odds_model.find_hardest(form)
        p_hoped, hoped = self._odds_model.find_hardest(form, self._optimism)
        is_spent = self._tried[form, hoped.picks] >= self._objective.most_probes(hoped.picks)
        cost, heuristic = float(self._probe_costs[form]), inf if is_spent else p_hoped + hoped.charge
        return [
            msgspec.structs.replace(node, kind="probe", cost=cost, heuristic=heuristic, picks=hoped.picks),
            msgspec.structs.replace(node, kind="item", cost=p_correct + best.charge, heuristic=0.0),
        ]


def _take_estimated(
    odds_model: OddsModel, quotas: Sequence[Quota], aim: float = 0, taken: Collection[Form] = ()
) -> list[SelectedItem]:
    bounds, items = odds_model.bound_costs(aim=aim).round(DECIMALS).tolist(), []
    for forms in odds_model.effects.forms_of.values():
        free = (
            form
            for form in sorted(forms, key=bounds.__getitem__)
            if odds_model.effects.forms[form] not in taken
        )
        for form in islice(free, _FORMS_WEIGHED):
            candidate, reference = odds_model.effects.forms[form]
            p_correct, pick = odds_model.find_hardest(form)
            items.append(SelectedItem(candidate, pick, p_correct, reference))
    return hardest(items, quotas, aim)


def _draw_fairly(
    candidates: Sequence[Candidate], count: int, rng: random.Random, taken: Collection[Form] = ()
) -> list[SelectedItem]:
    draws = []
    for candidate in candidates:
        rank, pick = candidate.fairly_drawn(rng, reference := candidate.draw_reference(rng))
        if (candidate, reference) not in taken:
            draws.append((rank, SelectedItem(candidate, pick, reference=reference)))
    return [item for _, item in sorted(draws, key=lambda draw: draw[0])[:count]]


def _sweep_pools(candidates: Sequence[Candidate], objective: Objective) -> Iterator[tuple[Candidate, Picks]]:
    """Every question gets a probe before any gets a second."""
    while candidates:
        covers = []
        for candidate in candidates:
            order = shuffled(range(len(candidate.pool.distractors)), objective.rng)
            covers.append(_cover_pool(candidate, order, objective.most_options))
        for turn in zip_longest(*covers):
            yield from filter(None, turn)


def _cover_pool(candidate: Candidate, order: list[int], most: int) -> Iterator[tuple[Candidate, Picks]]:
    """Splits the pool into probes of up to `most` options. The last is filled up from the first."""
    start = 0
    while start < len(order):
        picks = tuple(order[start:] + order[:start])
        lengths = list(accumulate(len(candidate.pool.distractors[at].text) for at in picks))
        size = max(candidate.slots, min(most - 1, bisect(lengths, _PROBE_CHARACTERS)))
        yield candidate, picks[:size]
        start += size
