"""The `astar` strategy: passes of A* over the same evidence, each more demanding than the last.

A heuristic that is certain to be optimistic has to measure everything before it returns anything. So hope
starts low, where a pass is cheap, and grows without bound while the budget lasts.
"""

import math
from collections.abc import Iterator, Sequence

from explore.search.astar import astar
from explore.search.drafts import Find
from explore.search.evidence import Evidence
from explore.search.examiner import Examiner
from explore.search.quotas import Quota
from explore.search.space import Effort, ItemSpace, first_probe

# Tuned on the simulated target of benchmarks/search_simulated.py, with other seeds than it reports.
_FIRST_HOPE, _HOPE_STEP, _LAST_FINITE_HOPE = 1.1, 0.25, 3.5
_PASSES, _PASSES_PER_PROBE, _PASSES_PER_ORDER = 40, 3, 2
# The fewest questions from which the rest of their quota can be judged.
_PEERS = 3

_AS_MEASURED = Effort(hope=None, probes=1, orders=0)


async def astar_search(examiner: Examiner, quotas: Sequence[Quota]) -> list[Find]:
    opening = [draft for quota in quotas for draft in quota.drafts[: max(_PEERS, quota.count)]]
    evidence = Evidence(await examiner.put([first_probe(examiner, draft) for draft in opening]))
    for effort in _efforts():
        left = examiner.left
        if evidence.is_exact:
            effort = Effort(effort.hope, 1, min(1, effort.orders))
        await _pass(examiner, evidence, quotas, effort)
        if examiner.left < left:
            evidence = evidence.recalibrated()
        if examiner.left == 0 or (evidence.is_exact and effort.hope == math.inf):
            break
    return evidence.with_spares(await _pass(examiner, evidence, quotas, _AS_MEASURED))


def _efforts() -> Iterator[Effort]:
    for number in range(_PASSES):
        hope = _FIRST_HOPE + number * _HOPE_STEP
        yield Effort(
            hope=hope if hope <= _LAST_FINITE_HOPE else math.inf,
            probes=1 + number // _PASSES_PER_PROBE,
            orders=max(0, number - 1) // _PASSES_PER_ORDER,
        )


async def _pass(
    examiner: Examiner, evidence: Evidence, quotas: Sequence[Quota], effort: Effort
) -> list[Find]:
    space = ItemSpace(examiner, evidence, quotas, effort)
    finds = []
    async for goal in astar(space, space.starts()):
        space.take(goal)
        finds.append(Find(goal.draft, goal.chosen, math.exp(space.cost(goal))))
    return finds
