"""The `astar` strategy: passes of A* over the same evidence, each more demanding than the last.

A heuristic that is certain to be optimistic has to measure everything before it returns anything. So hope
starts low, where a pass is cheap, and grows without bound while the budget lasts.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from explore.search.astar import astar
from explore.search.drafts import Find
from explore.search.evidence import Evidence
from explore.search.examiner import Examiner
from explore.search.quotas import Quota
from explore.search.space import Effort, ItemSpace, first_probe

# Tuned on the simulated target of benchmarks/search_simulated.py, with other seeds than it reports.
_EFFORTS = (
    Effort(hope=1.1, probes=1, orders=0),
    Effort(hope=1.3, probes=1, orders=1),
    Effort(hope=1.6, probes=2, orders=2),
    Effort(hope=2.0, probes=2, orders=3),
    Effort(hope=2.5, probes=3, orders=4),
    *(Effort(math.inf, probes, min(12, probes)) for probes in (5, 9, 14, 22, 34, 52, 80, 120)),
)
_AS_MEASURED = Effort(hope=None, probes=1, orders=0)
# Where options do not interact, a probe tells more than a whole item does.
_ORDERS_TO_TELL = 3
# The fewest questions from which the rest of their quota can be judged.
_PEERS = 3
_WIDTH = 4
_GROWTH_TO_RECALIBRATE = 2.5


async def astar_search(examiner: Examiner, quotas: Sequence[Quota]) -> list[Find]:
    opening = [draft for quota in quotas for draft in quota.drafts[: max(_PEERS, quota.count)]]
    evidence = Evidence(await examiner.put([first_probe(examiner, draft) for draft in opening]))
    for effort in _EFFORTS:
        await _pass(examiner, evidence, quotas, _needed(effort, evidence))
        if examiner.left == 0 or (evidence.is_exact and effort.hope == math.inf):
            break
        evidence = evidence.recalibrated(_GROWTH_TO_RECALIBRATE)
    evidence = evidence.recalibrated(_GROWTH_TO_RECALIBRATE / 2)
    return evidence.with_spares(await _pass(examiner, evidence, quotas, _AS_MEASURED))


def _needed(effort: Effort, evidence: Evidence) -> Effort:
    if evidence.is_exact:
        return Effort(effort.hope, 1, min(1, effort.orders))
    return effort if evidence.interaction else replace(effort, orders=min(effort.orders, _ORDERS_TO_TELL))


async def _pass(
    examiner: Examiner, evidence: Evidence, quotas: Sequence[Quota], effort: Effort
) -> list[Find]:
    space = ItemSpace(examiner, evidence, quotas, effort)
    finds = []
    async for goal in astar(space, space.starts(), _WIDTH):
        space.take(goal)
        finds.append(Find(goal.draft, goal.chosen, math.exp(space.cost(goal))))
    return finds
