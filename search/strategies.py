"""The ways to choose a story's items. All get the same pools, references, prices, quotas and budget."""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, repeat, zip_longest
from statistics import fmean

import numpy as np

from explore.core.rounding import DECIMALS
from explore.core.seeds import shuffled
from explore.questions.choices import Picks
from explore.runs.records import Spread
from explore.search.candidates import Candidate, SelectedItem
from explore.search.estimates import OddsModel
from explore.search.item_astar import probe_with_astar
from explore.search.objective import Objective
from explore.search.quotas import Quota, hardest, in_turns
from explore.search.variances import Spreads, variances_of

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
