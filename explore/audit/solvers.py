"""Runs every solver that lacks the story or the question, and says which of them beat chance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from explore.audit.items import AuditItem, by_type
from explore.audit.rule_solvers import BY_POSITION, COMPOSED_RULES, RULES, mentions
from explore.core.stats import ClusteredMean, Estimate
from explore.questions import features

ALLOWANCE = 0.05
# In place of a type, for the items whose every option the story names.
NAMED_IN_STORY = "named in the story"
# Such an item, and where each option is named.
Named = tuple[AuditItem, list[list[int]]]
# Over a hundred attempts are made, so at 95% a few would beat chance by luck.
_BEYOND_LUCK = 0.999
# Of one type, to learn from.
FEWEST_ITEMS, FEWEST_STORIES = 50, 5


@dataclass(frozen=True)
class SolverResult:
    """How one solver did on one type of question. `lead` is its accuracy less chance."""

    type: str
    solver: str
    accuracy: Estimate
    chance: float
    lead: Estimate
    is_shortcut: bool


def solver_result(
    kind: str, solver: str, items: Sequence[AuditItem], credits: Sequence[float]
) -> SolverResult:
    right, lead = ClusteredMean(), ClusteredMean()
    for each, value in zip(items, credits, strict=True):
        right.add(each.story, value)
        lead.add(each.story, value - 1 / len(each.options))
    accuracy, chance = right.share(), fmean(1 / len(each.options) for each in items)
    is_shortcut = accuracy.is_above(chance + ALLOWANCE) and right.share(_BEYOND_LUCK).is_above(chance)
    return SolverResult(kind, solver, accuracy, chance, lead.difference(), is_shortcut)


def solver_results(audit_items: Sequence[AuditItem]) -> list[SolverResult]:
    found = []
    for kind, group in by_type(audit_items).items():
        items = [each.unkeyed() for each in group]
        rules = RULES | (COMPOSED_RULES if any(item.anchor or item.lead_in for item in items) else {})
        scores = {name: [rule(item, item.all)[0] for item in items] for name, rule in rules.items()}
        if len(group) >= FEWEST_ITEMS and len({each.story for each in group}) >= FEWEST_STORIES:
            from explore.audit.learned_solvers import learned_scores  # scikit-learn takes seconds to load.

            scores |= learned_scores(group, items)
        for name, rows in scores.items():
            credits = [
                float(features.credits(row)[each.answer]) for row, each in zip(rows, group, strict=True)
            ]
            found.append(solver_result(kind, name, group, credits))
    return found


def named_in_story(items: Iterable[AuditItem]) -> Iterator[Named]:
    for each in items:
        if all(places := mentions(each.prompt.context, each.options)):
            yield each.without_story(), places


def position_results(named: Sequence[Named]) -> Iterator[SolverResult]:
    """Over all types together, since where a thing was at first is bound to be named first."""
    for name, rule in BY_POSITION.items() if named else ():
        credits = [float(features.credits(np.array(list(map(rule, at))))[each.answer]) for each, at in named]
        yield solver_result(NAMED_IN_STORY, name, [each for each, _ in named], credits)
