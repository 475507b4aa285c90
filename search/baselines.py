"""The strategies that A* is measured against. They draw on the same pools, rules, quotas and budget."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice, zip_longest
from statistics import fmean

from explore.search.drafts import Draft, Find, Picks
from explore.search.evidence import SPARES, Evidence
from explore.search.examiner import Examiner
from explore.search.quotas import Quota, hardest, in_turns
from explore.seeds import shuffled

# On the simulated target, two orders an item does as well as one or three.
_FILTER_ORDERS = 2


async def random_search(examiner: Examiner, quotas: Sequence[Quota]) -> list[Find]:
    """Items with no selection at all."""
    items = [(draft, _draw(draft, examiner)) for quota in quotas for draft in quota.drafts[: quota.count]]
    return [
        Find(draft, picks, spares=tuple(at for at in range(len(draft.pool)) if at not in picks)[:SPARES])
        for draft, picks in items
    ]


async def filter_search(examiner: Examiner, quotas: Sequence[Quota]) -> list[Find]:
    """Scores random items and keeps the hardest."""
    drafts = islice(cycle(in_turns(quotas)), examiner.left // _FILTER_ORDERS)
    items = [(draft, _draw(draft, examiner)) for draft in drafts]
    asks = [examiner.shuffled(draft, picks, "score") for draft, picks in items for _ in range(_FILTER_ORDERS)]
    replies = await examiner.put(asks)
    seen: dict[tuple[Draft, Picks], list[float]] = defaultdict(list)
    for at, reply in enumerate(replies):
        seen[items[at // _FILTER_ORDERS]].append(reply.p_correct)
    finds = [Find(draft, picks, fmean(each)) for (draft, picks), each in seen.items()]
    return Evidence(replies).with_spares(hardest(finds, quotas))


async def greedy_search(examiner: Examiner, quotas: Sequence[Quota]) -> list[Find]:
    """Probes every pool, round and round, and takes each question's strongest."""
    probes = _sweeps(in_turns(quotas), examiner)
    asks = [examiner.shuffled(draft, picks, "probe") for draft, picks in islice(probes, examiner.left)]
    evidence = Evidence(await examiner.put(asks)).recalibrated()
    return evidence.with_spares(strongest_finds(evidence, quotas))


def strongest_finds(evidence: Evidence, quotas: Sequence[Quota]) -> list[Find]:
    """The hardest items, if the measurements are taken as they stand."""
    finds = []
    for draft in in_turns(quotas):
        if picks := draft.rule.fill(evidence.of(draft).strongest()):
            finds.append(Find(draft, picks, evidence.p_correct(draft, picks)))
    return hardest(finds, quotas)


def _sweeps(drafts: Sequence[Draft], examiner: Examiner) -> Iterator[tuple[Draft, Picks]]:
    """Every question gets a probe before any gets a second, and starts with the same one as under A*."""
    orders = [list(dict.fromkeys((*draft.first_fill, *range(len(draft.pool))))) for draft in drafts]
    while drafts:
        for turn in zip_longest(*map(_covering_probes, drafts, orders)):
            yield from ((draft, picks) for draft, picks in zip(drafts, turn, strict=True) if picks)
        orders = [shuffled(order, examiner.rng) for order in orders]


def _covering_probes(draft: Draft, order: list[int]) -> Iterable[Picks]:
    """Probes that between them hold the whole pool. The last is filled up with distractors seen before."""
    waiting = order
    while waiting:
        picks = draft.probe([*waiting, *order])
        yield picks
        waiting = waiting[len(picks) :]


def _draw(draft: Draft, examiner: Examiner) -> Picks:
    picks = draft.rule.fill(shuffled(range(len(draft.pool)), examiner.rng)) or draft.first_fill
    return tuple(sorted(picks))
