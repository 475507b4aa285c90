"""Stories are searched in waves, each with the experience that the earlier waves have left.

The experience holds the prices of shortcuts, which steps fool the target, and how far each kind of effect
sways it. Some targets like the same words in every question, and others go astray at the same anchors. The
search can only tell which prompts are worth asking once it knows which kind it faces.

A wave's place depends only on the order of the stories. So neither the number of workers, nor a restart, nor
a limit that grows changes any item.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple, TypeVar, get_args

from explore.core.difficulty import DifficultyModel, Features, Observation, hash_features
from explore.prompts.render import Scoring
from explore.questions.choices import NO_PRICES, Balance, KeptItem, Prices
from explore.questions.composing import MOST_STEPS, AnchorKind, Reference
from explore.questions.features import Options, StoryWords
from explore.questions.types import TYPES, questions_by_id
from explore.runs.records import Spread, StoryResult

T = TypeVar("T")
# A route is a kind of anchor and the steps from it. A question that gives the number has neither.
AnchorAndSteps = tuple[AnchorKind, int] | None
Spreads = Mapping[str, Spread]

_ROUTES: tuple[AnchorAndSteps, ...] = (
    None,
    *product(get_args(AnchorKind), range(-MOST_STEPS, MOST_STEPS + 1)),
)
# Small waves correct a shortcut sooner, and large ones keep more servers busy.
_SMALLEST_WAVE, _LARGEST_WAVE = 4, 512
_SHARE_OF_EARLIER = 1 / 8
# These are shares of the variance between one prompt's scores. See "Tuning" in docs/reference/benchmarks.md.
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
# A usual variance counts for these degrees of freedom. A kind that fell to zero could never be seen again.
_FREEDOM_ASSUMED, _LEAST_SHARE = 0.3, 0.05


class Experience(NamedTuple):
    """`forecasts` give the `p_correct` to expect by type and route. `spreads` are the last wave's."""

    prices: Prices
    forecasts: Mapping[str, Mapping[AnchorAndSteps, float]]
    spreads: Sequence[Spreads]


NO_EXPERIENCE = Experience(NO_PRICES, {}, ())


class Learner:
    """Carries the `experience` from wave to wave."""

    def __init__(self) -> None:
        self._balance, self._difficulty = Balance(), DifficultyModel()
        self.experience = NO_EXPERIENCE

    def add_results(self, results: Sequence[StoryResult]) -> None:
        kept = (item for result in results for item in _list_kept(result))
        observed = (observation for result in results for observation in result.observed)
        self.add(kept, observed, (result.spreads for result in results))

    def add(
        self, kept: Iterable[KeptItem], observed: Iterable[Observation], spreads: Iterable[Spreads]
    ) -> None:
        self._balance.add(kept)
        self._difficulty.learn(observed)
        predict = self._difficulty.predict
        forecasts = {kind: {route: predict(hash_route(kind, route)) for route in _ROUTES} for kind in TYPES}
        self.experience = Experience(self._balance.prices, forecasts, tuple(spreads))


def split_waves(stories: Sequence[T]) -> Iterator[Sequence[T]]:
    start = 0
    while start < len(stories):
        size = min(_LARGEST_WAVE, max(_SMALLEST_WAVE, int(_SHARE_OF_EARLIER * start)))
        yield stories[start : start + size]
        start += size


def learn_variances(scoring: Scoring, wave: Sequence[Spreads] = ()) -> dict[str, float]:
    """Applies MacKay's update: the squares of the estimated effects, over their degrees of freedom.

    Each wave is one step of it, from the variances that the wave was searched with.
    """
    variances = {}
    for name, usual in USUAL[scoring].items():
        spreads = [story[name] for story in wave if name in story]
        squares = sum(spread.squares for spread in spreads) + _FREEDOM_ASSUMED * usual
        freedom = sum(spread.freedom for spread in spreads) + _FREEDOM_ASSUMED
        variances[name] = max(squares / freedom, _LEAST_SHARE * usual)
    return variances


def route_of(reference: Reference | None) -> AnchorAndSteps:
    return (reference.anchor.kind, reference.steps) if reference else None


@cache
def hash_route(question_type: str, route: AnchorAndSteps) -> Features:
    kind, steps = route or ("number", None)
    names = ["", f"by {kind}"]
    if steps is not None:
        names += ["composed", f"steps {steps}", f"distance {abs(steps)}", f"by {kind} {abs(steps)}"]
    return hash_features([*names, *(f"{question_type} {name}" for name in names[:4])])


def _list_kept(result: StoryResult) -> list[KeptItem]:
    """Options are priced beside the question that gives the number, whatever its reference."""
    words, questions = StoryWords.of(result.story), questions_by_id(result.story)
    return [
        KeptItem(item.type, Options(questions[item.id].text, item.texts, words), item.answer, item.leads)
        for item in result.kept
    ]
