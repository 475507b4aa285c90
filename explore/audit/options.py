"""Checks of the options themselves: where the answer stands, and whether any two are the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from explore.audit.exhibits import Exhibit, by_type
from explore.audit.rules import Blind
from explore.audit.solvers import Attempt, attempt
from explore.questions.question import LETTERS
from explore.questions.similarity import plain, share_most_words
from explore.stats import Estimate, Tally

_EXAMPLES = 3


@dataclass(frozen=True)
class Twins:
    """Shares of one type's items. `examples` name some whose answer has a twin."""

    type: str
    duplicate: Estimate
    near: Estimate
    of_answer: Estimate
    examples: tuple[str, ...]


def letter_balance(exhibits: Sequence[Exhibit]) -> list[Attempt]:
    """How a solver does that always gives one letter, on the items that offer it."""
    groups = {
        letter: [each for each in exhibits if each.lettered and len(each.options) > at]
        for at, letter in enumerate(LETTERS)
    }
    return [
        attempt("all", letter, group, [LETTERS[each.answer] == letter for each in group])
        for letter, group in groups.items()
        if group
    ]


def twins(exhibits: Sequence[Exhibit]) -> list[Twins]:
    found = []
    for kind, group in by_type(exhibits).items():
        duplicate, near, of_answer, examples = Tally(), Tally(), Tally(), []
        for each in group:
            pairs = _alike_pairs(each)
            duplicate.add(each.story, any(pairs.values()))
            near.add(each.story, not all(pairs.values()))
            of_answer.add(each.story, has_twin := any(each.answer in pair for pair in pairs))
            if has_twin:
                examples.append(f"{each.story} {each.id}")
        found.append(
            Twins(kind, duplicate.share(), near.share(), of_answer.share(), tuple(examples[:_EXAMPLES]))
        )
    return found


def _alike_pairs(exhibit: Exhibit) -> dict[tuple[int, int], bool]:
    """Whether each such pair is the very same. Changes and sequences are compared state by state."""
    options = [[frozenset(plain(part).split()) for part in parts] for parts in Blind(exhibit).parts]
    return {
        (first, second): plain(exhibit.options[first]) == plain(exhibit.options[second])
        for (first, one), (second, other) in combinations(enumerate(options), 2)
        if len(one) == len(other) and all(map(share_most_words, one, other))
    }
