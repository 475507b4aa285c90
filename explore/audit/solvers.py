"""Runs every story-blind solver, and says which of them beat chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from explore.audit.exhibits import Exhibit, by_type
from explore.audit.rules import RULES, Blind, credit
from explore.stats import Estimate, Tally

ALLOWANCE = 0.05
# Some seventy attempts are made, so at 95% a few would beat chance by luck.
_BEYOND_LUCK = 0.999
# Of one type, to learn from.
FEWEST_ITEMS, FEWEST_STORIES = 50, 5


@dataclass(frozen=True)
class Attempt:
    """How one solver did on one type of question. `lead` is its accuracy less chance."""

    type: str
    solver: str
    accuracy: Estimate
    chance: float
    lead: Estimate
    is_shortcut: bool


def attempt(kind: str, solver: str, exhibits: Sequence[Exhibit], credits: Sequence[float]) -> Attempt:
    right, lead = Tally(), Tally()
    for each, value in zip(exhibits, credits, strict=True):
        right.add(each.story, value)
        lead.add(each.story, value - 1 / len(each.options))
    accuracy, chance = right.share(), fmean(1 / len(each.options) for each in exhibits)
    is_shortcut = accuracy.is_above(chance + ALLOWANCE) and right.share(_BEYOND_LUCK).is_above(chance)
    return Attempt(kind, solver, accuracy, chance, lead.difference(), is_shortcut)


def attempts(exhibits: Sequence[Exhibit]) -> list[Attempt]:
    found = []
    for kind, group in by_type(exhibits).items():
        items = list(map(Blind, group))
        scores = {name: list(map(rule, items)) for name, rule in RULES.items()}
        if len(group) >= FEWEST_ITEMS and len({each.story for each in group}) >= FEWEST_STORIES:
            from explore.audit.learned import learned_scores  # scikit-learn takes seconds to load.

            scores |= learned_scores(group, items)
        for name, rows in scores.items():
            credits = [credit(row, each.answer) for row, each in zip(rows, group, strict=True)]
            found.append(attempt(kind, name, group, credits))
    return found
