"""What a run has learned of which steps fool its target, from the prompts of its earlier stories."""

from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product
from typing import get_args

from explore.core.difficulty import DifficultyModel, Features, hashed
from explore.questions.references import MOST_STEPS, AnchorKind, Reference

# The kind of anchor and the steps from it. A question that gives the number has neither.
Route = tuple[AnchorKind, int] | None
# For a type of question, the `p_correct` to expect by each route.
Forecasts = Mapping[str, Mapping[Route, float]]
NO_FORECASTS: Forecasts = {}

_ROUTES: tuple[Route, ...] = (None, *product(get_args(AnchorKind), range(-MOST_STEPS, MOST_STEPS + 1)))


def route_of(reference: Reference | None) -> Route:
    return (reference.anchor.kind, reference.steps) if reference else None


@cache
def features_of(question_type: str, route: Route) -> Features:
    kind, steps = route or ("number", None)
    names = ["", f"by {kind}"]
    if steps is not None:
        names += ["composed", f"steps {steps}", f"distance {abs(steps)}", f"by {kind} {abs(steps)}"]
    return hashed([*names, *(f"{question_type} {name}" for name in names[:4])])


def forecasts_of(difficulty: DifficultyModel, types: Iterable[str]) -> Forecasts:
    return {
        kind: {route: difficulty.predict(features_of(kind, route)) for route in _ROUTES} for kind in types
    }
