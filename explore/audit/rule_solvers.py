"""Solvers that need no training. Each gives every option a score, and picks the highest."""

import re
from collections.abc import Callable, Sequence

from explore.questions import features
from explore.questions.features import Measure


def _least(measure: Measure) -> Measure:
    return lambda options, sets: -measure(options, sets)


def _all_but(measure: Measure) -> Measure:
    """Picks evenly among the options that `measure` would not pick."""
    return lambda options, sets: -features.credits(measure(options, sets))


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
