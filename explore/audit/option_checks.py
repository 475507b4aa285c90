"""Checks of the options themselves: where the answer stands, and whether any two are the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from explore.audit.items import AuditItem, by_type
from explore.audit.solvers import SolverResult, solver_result
from explore.core.stats import ClusteredMean, Estimate
from explore.questions.question import LETTERS
from explore.questions.similarity import plain, share_most_words

_EXAMPLES = 3


@dataclass(frozen=True)
class Duplicates:
    """Shares of one type's items. `examples` name some whose answer has a twin."""

    type: str
    duplicate: Estimate
    near: Estimate
    of_answer: Estimate
    examples: tuple[str, ...]


def letter_balance(items: Sequence[AuditItem]) -> list[SolverResult]:
    """How a solver does that always gives one letter, on the items that offer it."""
    groups = {
        letter: [each for each in items if each.lettered and len(each.options) > at]
        for at, letter in enumerate(LETTERS)
    }
    return [
        solver_result("all", letter, group, [LETTERS[each.answer] == letter for each in group])
        for letter, group in groups.items()
        if group
    ]


def twins(items: Sequence[AuditItem]) -> list[Duplicates]:
    found = []
    for kind, group in by_type(items).items():
        duplicate, near, of_answer, examples = ClusteredMean(), ClusteredMean(), ClusteredMean(), []
        for each in group:
            pairs = _alike_pairs(each)
            duplicate.add(each.story, any(pairs.values()))
            near.add(each.story, not all(pairs.values()))
            of_answer.add(each.story, has_twin := any(each.answer in pair for pair in pairs))
            if has_twin:
                examples.append(f"{each.story} {each.id}")
        found.append(
            Duplicates(kind, duplicate.share(), near.share(), of_answer.share(), tuple(examples[:_EXAMPLES]))
        )
    return found


def _alike_pairs(item: AuditItem) -> dict[tuple[int, int], bool]:
    """Whether each such pair is the very same. Changes and sequences are compared state by state."""
    options = [[frozenset(plain(part).split()) for part in parts] for parts in item.unkeyed().parts]
    return {
        (first, second): plain(item.options[first]) == plain(item.options[second])
        for (first, one), (second, other) in combinations(enumerate(options), 2)
        if len(one) == len(other) and all(map(share_most_words, one, other))
    }
