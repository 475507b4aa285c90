"""Runs every solver that lacks the story or the question, and says which of them beat chance.

Solvers that need no training. Each gives every option a score, and picks the highest.

Solvers that learn from the items of other stories, without the story or without the question.

Checks of the options themselves: where the answer stands, and whether any two are the same.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any, get_args

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from explore.audit.items import AuditItem, by_type
from explore.core.stats import ClusteredMean, Estimate
from explore.questions import features
from explore.questions.composing import AnchorKind
from explore.questions.features import OF_OPTIONS, WITH_QUESTION, WITH_STORY, Floats, Measure, Options
from explore.questions.question import LETTERS
from explore.questions.similarity import plain, share_most_words


def _least(measure: Measure) -> Measure:
    return lambda options, sets: -measure(options, sets)


def _all_but(measure: Measure) -> Measure:
    """Picks evenly among the options that `measure` would not pick."""
    return lambda options, sets: -features.rule_credits(measure(options, sets))


STORY_BLIND: dict[str, Measure] = {
    "longest": features.length,
    "shortest": _least(features.length),
    "most names": features.names,
    "fewest names": _least(features.names),
    "most like the others": features.closeness,
    "least like the others": _least(features.closeness),
    "has the closest twin": features.twin,
    "most agreed order": features.consensus,
    "least agreed order": _least(features.consensus),
    "next to the agreed order": features.beside_the_centre,
    "chain position": features.chain,
    "echoes the question": features.echo,
    "avoids the name in the question": _least(features.asked_name),
}
QUESTION_BLIND: dict[str, Measure] = {
    "most in the story": features.share_in_story,
    "least in the story": _least(features.share_in_story),
    "most words from the story": features.count_in_story,
    "most in one scenario": features.in_one_scenario,
    "least in one scenario": _least(features.in_one_scenario),
    "told earliest": _least(features.place_in_story),
    "told latest": features.place_in_story,
    "told one after the other": features.told_in_turn,
}
RULES = STORY_BLIND | QUESTION_BLIND
# These find the scenario that a composed question starts from, and take none of its steps.
STEP_BLIND: dict[str, Measure] = {
    "answers about the quoted scenario": features.told_at_the_anchor,
    "avoids the quoted scenario": _all_but(features.told_at_the_anchor),
}
# Tried on the types that have composed questions.
COMPOSED_RULES = STEP_BLIND | {"avoids echoes of the question": _least(features.echo)}
# The one learned solver that sees the story.
LEARNED_WITH_STORY = "learned from the story"
# These score an option by the places where the story names it.
BY_POSITION: dict[str, Callable[[list[int]], int]] = {"named first": lambda at: -at[0], "named last": max}


def mentions(story: str, options: Sequence[str]) -> list[list[int]]:
    patterns = (rf"\b{re.escape(each)}\b" if each in story else None for each in options)
    return [[found.start() for found in re.finditer(each, story)] if each else [] for each in patterns]


_FOLDS = 5


def learned_scores(items: Sequence[AuditItem], options: Sequence[Options]) -> dict[str, list[Floats]]:
    """Each item is scored by a model that saw no item of its story."""
    form, asked, told = (_form(options, measures) for measures in (OF_OPTIONS, WITH_QUESTION, WITH_STORY))
    scenarios = np.repeat(list(map(_times, options)), [len(item.texts) for item in options], axis=0)
    words = FeatureHasher(2**16, input_type="string").transform(
        tokens for item in options for tokens in item.claims
    )
    trees = HistGradientBoostingClassifier(
        max_iter=40, max_depth=4, max_bins=63, early_stopping=False, random_state=0
    )
    return {
        "learned from form": _held_out(items, np.hstack([form, asked, scenarios]), trees),
        LEARNED_WITH_STORY: _held_out(items, np.hstack([form, told]), trees),
        "learned from words": _held_out(items, words, LogisticRegression(C=0.1, solver="liblinear")),
    }


def _times(item: Options) -> list[int]:
    """What the question's text tells of its scenarios. A number that it does not give is 0."""
    numbers = [number or 0 for number in item.scenarios] or [1]
    kind, steps, place = item.lead_in or (None, 0, 0)
    return [numbers[0], max(numbers), steps, place, *(kind == name for name in get_args(AnchorKind))]


def _held_out(items: Sequence[AuditItem], rows: Any, learner: Any) -> list[Floats]:
    right = np.array([at == each.answer for each in items for at in range(len(each.options))])
    stories = [each.story for each in items for _ in each.options]
    # On so little data more threads only wait for each other, and on a busy machine for very long.
    with threadpool_limits(1):
        scores = cross_val_predict(
            learner, rows, right, groups=stories, cv=GroupKFold(_FOLDS), method="decision_function"
        )
    ends = np.cumsum([len(each.options) for each in items])
    return np.split(scores, ends[:-1])


def _form(options: Sequence[Options], measures: Sequence[Measure]) -> Floats:
    """What the rules measure, for each option: as it is, against the others' mean, and as a rank."""
    rows = []
    for item in options:
        values = np.vstack([measure(item, item.all) for measure in measures]).T
        ranks = np.sign(values[:, None] - values[None]).mean(axis=1)
        rows.append(np.hstack([values, values - values.mean(axis=0), ranks]))
    return np.vstack(rows)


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
            scores |= learned_scores(group, items)
        for name, rows in scores.items():
            credits = [
                float(features.rule_credits(row)[each.answer]) for row, each in zip(rows, group, strict=True)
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
        credits = [
            float(features.rule_credits(np.array(list(map(rule, at))))[each.answer]) for each, at in named
        ]
        yield solver_result(NAMED_IN_STORY, name, [each for each, _ in named], credits)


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
