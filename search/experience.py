"""What a run has learned of which steps fool its target, from the prompts of its earlier stories.

How far each kind of effect sways the target. A run starts from the usual values, and learns its own.

Some targets like the same words in every question, and others go astray at the same anchors. The search
can only tell which prompts are worth asking once it knows which kind it faces.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import get_args

from explore.core.difficulty import DifficultyModel, Features, hash_features
from explore.prompts.render import Scoring
from explore.questions.composing import MOST_STEPS, AnchorKind, Reference
from explore.runs.records import Spread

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
    return hash_features([*names, *(f"{question_type} {name}" for name in names[:4])])


def forecasts_of(difficulty: DifficultyModel, types: Iterable[str]) -> Forecasts:
    return {
        kind: {route: difficulty.predict(features_of(kind, route)) for route in _ROUTES} for kind in types
    }


# As shares of the variance between one prompt's scores. See "Tuning" in docs/reference/benchmarks.md.
_SHARED = {
    "words": 0.18,
    "text in a question": 0.25,
    "text in a form": 0.09,
    "margin of a type": 0.12,
    "margin of a form": 0.1,
    "pull of an anchor": 0.08,
    "place of an anchor": 0.15,
    "pull of the steps": 0.04,
    "wording": 0.015,
    "pull of a wording": 0.08,
}
USUAL: dict[Scoring, Mapping[str, float]] = {
    "letter": _SHARED | {"order": 0.25, "letter": 0.1},
    "cloze": _SHARED | {"order": 0.01, "letter": 0.0},
}
# The degrees of freedom that a usual variance counts for. At none of it, a kind could never be seen again.
_FREEDOM_ASSUMED, _LEAST_SHARE = 0.3, 0.05

Spreads = Mapping[str, Spread]


def variances_of(scoring: Scoring, wave: Sequence[Spreads] = ()) -> dict[str, float]:
    """By MacKay's update: the squares of the estimated effects, over their degrees of freedom.

    Each wave is one step of it, from the variances that the wave was searched with.
    """
    variances = {}
    for name, usual in USUAL[scoring].items():
        seen = [story[name] for story in wave if name in story]
        squares, freedom = sum(each.squares for each in seen), sum(each.freedom for each in seen)
        learned = (squares + _FREEDOM_ASSUMED * usual) / (freedom + _FREEDOM_ASSUMED)
        variances[name] = max(learned, _LEAST_SHARE * usual)
    return variances
