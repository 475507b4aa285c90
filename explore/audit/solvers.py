"""Solvers that lack the story or the question, and checks of the options themselves.

A solver gives every option a score, by a rule or by learning from other stories, and picks the highest.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, get_args

import numpy as np

from explore.audit.items import AuditItem, group_by_type
from explore.core.stats import ClusteredMean, Estimate
from explore.questions import features
from explore.questions.blind_model import Floats
from explore.questions.composing import AnchorKind
from explore.questions.features import OF_OPTIONS, WITH_QUESTION, WITH_STORY, Measure, Options
from explore.questions.question import LETTERS
from explore.questions.similarity import plain, share_most_words


def _negate(measure: Measure) -> Measure:
    return lambda options, sets: -measure(options, sets)


def _avoid(measure: Measure) -> Measure:
    """Picks evenly among the options that `measure` would not pick."""
    return lambda options, sets: -features.rule_credits(measure(options, sets))


STORY_BLIND: dict[str, Measure] = {
    "longest": features.length,
    "shortest": _negate(features.length),
    "most names": features.names,
    "fewest names": _negate(features.names),
    "most like the others": features.closeness,
    "least like the others": _negate(features.closeness),
    "has the closest twin": features.twin,
    "most agreed order": features.consensus,
    "least agreed order": _negate(features.consensus),
    "next to the agreed order": features.beside_the_centre,
    "chain position": features.chain,
    "echoes the question": features.echo,
    "avoids the name in the question": _negate(features.asked_name),
}
QUESTION_BLIND: dict[str, Measure] = {
    "most in the story": features.share_in_story,
    "least in the story": _negate(features.share_in_story),
    "most words from the story": features.count_in_story,
    "most in one scenario": features.in_one_scenario,
    "least in one scenario": _negate(features.in_one_scenario),
    "told earliest": _negate(features.place_in_story),
    "told latest": features.place_in_story,
    "told one after the other": features.told_in_turn,
}
RULES = STORY_BLIND | QUESTION_BLIND
# These find the scenario that a composed question starts from, and take none of its steps.
STEP_BLIND: dict[str, Measure] = {
    "answers about the quoted scenario": features.told_at_the_anchor,
    "avoids the quoted scenario": _avoid(features.told_at_the_anchor),
}
# These are tried on the types that have composed questions.
COMPOSED_RULES = STEP_BLIND | {"avoids echoes of the question": _negate(features.echo)}
# The one learned solver that sees the story.
LEARNED_WITH_STORY = "learned from the story"
# These score an option by the places where the story names it.
BY_POSITION: dict[str, Callable[[list[int]], int]] = {"named first": lambda at: -at[0], "named last": max}

ALLOWANCE = 0.05
# This stands in place of a type, for the items whose every option the story names.
NAMED_IN_STORY = "named in the story"
# A type needs so many to learn from.
FEWEST_ITEMS, FEWEST_STORIES = 50, 5
# Over a hundred attempts are made, so at 95% a few would beat chance by luck.
_BEYOND_LUCK = 0.999
_FOLDS = 5
_EXAMPLES = 3

# An item, and the places where its story names each option.
Mentions = tuple[AuditItem, list[list[int]]]


@dataclass(frozen=True)
class SolverResult:
    """How one solver did on one type of question. `lead` is its accuracy minus chance."""

    type: str
    solver: str
    accuracy: Estimate
    chance: float
    lead: Estimate
    is_shortcut: bool


@dataclass(frozen=True)
class Duplicates:
    """Shares of one type's items. `examples` name some whose answer has a twin."""

    type: str
    duplicate: Estimate
    near: Estimate
    of_answer: Estimate
    examples: tuple[str, ...]


def try_solvers(items: Sequence[AuditItem]) -> list[SolverResult]:
    results = []
    for kind, group in group_by_type(items).items():
        unkeyed = [item.unkeyed() for item in group]
        rules = RULES | (COMPOSED_RULES if any(item.anchor or item.lead_in for item in unkeyed) else {})
        scores = {name: [rule(item, item.all)[0] for item in unkeyed] for name, rule in rules.items()}
        if len(group) >= FEWEST_ITEMS and len({item.story for item in group}) >= FEWEST_STORIES:
            scores |= _learn_scores(group, unkeyed)
        results += [_rate_scores(kind, name, group, rows) for name, rows in scores.items()]
    return results


def find_mentions(items: Iterable[AuditItem]) -> Iterator[Mentions]:
    """Yields the items whose every option the story names."""
    for item in items:
        story = item.prompt.context
        if all(option in story for option in item.options):
            patterns = (rf"\b{re.escape(option)}\b" for option in item.options)
            places = [[match.start() for match in re.finditer(pattern, story)] for pattern in patterns]
            if all(places):
                yield item.without_story(), places


def try_positions(mentions: Sequence[Mentions]) -> Iterator[SolverResult]:
    """All types are taken together, since where a thing was at first is bound to be named first."""
    for name, rule in BY_POSITION.items() if mentions else ():
        scores = (np.array(list(map(rule, places))) for _, places in mentions)
        yield _rate_scores(NAMED_IN_STORY, name, [item for item, _ in mentions], scores)


def count_letters(items: Sequence[AuditItem]) -> tuple[SolverResult, ...]:
    """Rates the solvers that always give one letter, each on the items that offer it."""
    return tuple(
        rate_solver("all", letter, offering, [item.answer == at for item in offering])
        for at, letter in enumerate(LETTERS)
        if (offering := [item for item in items if item.lettered and len(item.options) > at])
    )


def count_twins(items: Sequence[AuditItem]) -> Duplicates:
    """The items must be of one type."""
    duplicate, near, of_answer, examples = ClusteredMean(), ClusteredMean(), ClusteredMean(), list[str]()
    for item in items:
        pairs = _find_alike_pairs(item)
        duplicate.add(item.story, any(pairs.values()))
        near.add(item.story, not all(pairs.values()))
        of_answer.add(item.story, has_twin := any(item.answer in pair for pair in pairs))
        if has_twin and len(examples) < _EXAMPLES:
            examples.append(f"{item.story} {item.id}")
    return Duplicates(items[0].type, duplicate.share(), near.share(), of_answer.share(), tuple(examples))


def rate_solver(kind: str, solver: str, items: Sequence[AuditItem], credits: Sequence[float]) -> SolverResult:
    right, lead = ClusteredMean(), ClusteredMean()
    for item, credit in zip(items, credits, strict=True):
        right.add(item.story, credit)
        lead.add(item.story, credit - item.chance)
    accuracy, chance = right.share(), fmean(item.chance for item in items)
    is_shortcut = accuracy.is_above(chance + ALLOWANCE) and right.share(_BEYOND_LUCK).is_above(chance)
    return SolverResult(kind, solver, accuracy, chance, lead.difference(), is_shortcut)


def _rate_scores(kind: str, solver: str, items: Sequence[AuditItem], rows: Iterable[Floats]) -> SolverResult:
    credits = [float(features.rule_credits(row)[item.answer]) for row, item in zip(rows, items, strict=True)]
    return rate_solver(kind, solver, items, credits)


def _learn_scores(items: Sequence[AuditItem], unkeyed: Sequence[Options]) -> dict[str, list[Floats]]:
    """Each item is scored by a model that saw no item of its story."""
    # These take a second to import, which the other commands should not wait for.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from threadpoolctl import threadpool_limits

    sizes = [len(item.options) for item in items]
    right = np.array([at == item.answer for item in items for at in range(len(item.options))])
    stories = [item.story for item in items for _ in item.options]

    def predict(rows: Any, learner: Any) -> list[Floats]:
        # On so little data more threads only wait for each other, and on a busy machine for very long.
        with threadpool_limits(1):
            scores = cross_val_predict(
                learner, rows, right, groups=stories, cv=GroupKFold(_FOLDS), method="decision_function"
            )
        return np.split(scores, np.cumsum(sizes)[:-1])

    form, asked, told = (_measure_options(unkeyed, kind) for kind in (OF_OPTIONS, WITH_QUESTION, WITH_STORY))
    scenarios = np.repeat(list(map(_encode_scenarios, unkeyed)), sizes, axis=0)
    claims = (tokens for item in unkeyed for tokens in item.claims)
    words = FeatureHasher(2**16, input_type="string").transform(claims)
    trees = HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, max_bins=63, early_stopping=False, random_state=0
    )
    return {
        "learned from form": predict(np.hstack([form, asked, scenarios]), trees),
        LEARNED_WITH_STORY: predict(np.hstack([form, told]), trees),
        "learned from words": predict(words, LogisticRegression(C=0.1, solver="liblinear")),
    }


def _measure_options(unkeyed: Sequence[Options], measures: Sequence[Measure]) -> Floats:
    """Each measure of an option is given as it is, against the others' mean, and as a rank."""
    rows = []
    for item in unkeyed:
        values = np.vstack([measure(item, item.all) for measure in measures]).T
        ranks = np.sign(values[:, None] - values[None]).mean(axis=1)
        rows.append(np.hstack([values, values - values.mean(axis=0), ranks]))
    return np.vstack(rows)


def _encode_scenarios(item: Options) -> list[int]:
    """Encodes what the question's text tells of its scenarios. A number that it does not give is 0."""
    numbers = [number or 0 for number in item.scenarios] or [1]
    kind, steps, place = item.lead_in or (None, 0, 0)
    return [numbers[0], max(numbers), steps, place, *(kind == name for name in get_args(AnchorKind))]


def _find_alike_pairs(item: AuditItem) -> dict[tuple[int, int], bool]:
    """Tells of each such pair whether it is the very same. Changes and sequences are compared by state."""
    words = [[frozenset(plain(part).split()) for part in parts] for parts in item.unkeyed().parts]
    return {
        (first, second): plain(item.options[first]) == plain(item.options[second])
        for (first, states), (second, others) in combinations(enumerate(words), 2)
        if len(states) == len(others) and all(map(share_most_words, states, others))
    }
