"""Accuracy by type and by mental state, and paired differences, with intervals by story."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean

from explore.core.errors import ExploreError
from explore.core.stats import ClusteredMean, Difference, Estimate
from explore.infer.answer_key import GoldAnswer, Place
from explore.questions.question import LETTERS, OTHER
from explore.questions.types import ALL_TYPES
from explore.stories.story import STATES

ALL = "all"
Key = Mapping[Place, GoldAnswer]


@dataclass(frozen=True)
class Accuracy:
    """`chance` is None unless every question's options are known."""

    accuracy: Estimate
    chance: float | None


@dataclass(frozen=True)
class Scorecard:
    """`groups` cover the answered questions. `of_key` covers all, and counts a missing answer as wrong.

    `invalid` answers name no offered option, and are wrong. `unknown` ones are not in the key.
    """

    groups: dict[str, Accuracy]
    of_key: Estimate
    missing: list[Place]
    unknown: list[Place]
    invalid: list[Place]


def score(predictions: Mapping[Place, str], key: Key) -> Scorecard:
    right = _marked(predictions, key)
    if not right:
        given, wanted = (" ".join(next(iter(each), ("nothing",))) for each in (predictions, key))
        raise ExploreError(
            f"No prediction is for a question that has an answer. The predictions start with {given}, and "
            f"the answers with {wanted}. Check that --answers is for the same split, file or run."
        )
    groups = {}
    for name, places in _grouped(right, key):
        counts = [count for place in places if (count := key[place].option_count)]
        chance = fmean(1 / count for count in counts) if len(counts) == len(places) else None
        groups[name] = Accuracy(ClusteredMean((place[0], right[place]) for place in places).share(), chance)
    return Scorecard(
        groups,
        of_key=ClusteredMean((place[0], right.get(place, False)) for place in key).share(),
        missing=[place for place in key if place not in predictions],
        unknown=[place for place in predictions if place not in key],
        invalid=[
            place for place in right if predictions[place] not in list(LETTERS[: key[place].option_count])
        ],
    )


def compare(first: Mapping[Place, str], second: Mapping[Place, str], key: Key) -> dict[str, Difference]:
    one, other = _marked(first, key), _marked(second, key)
    shared = {place: right for place, right in one.items() if place in other}
    if not shared:
        raise ExploreError("The two prediction files have no answered question in common.")
    return {
        name: Difference(
            fmean(one[place] for place in places),
            fmean(other[place] for place in places),
            ClusteredMean((place[0], one[place] - other[place]) for place in places).difference(),
        )
        for name, places in _grouped(shared, key)
    }


def _marked(predictions: Mapping[Place, str], key: Key) -> dict[Place, bool]:
    return {
        place: predictions[place] == LETTERS[truth.answer]
        for place, truth in key.items()
        if place in predictions
    }


def _grouped(places: Mapping[Place, bool], key: Key) -> Iterator[tuple[str, list[Place]]]:
    groups: dict[str, list[Place]] = defaultdict(list)
    for place in places:
        truth = key[place]
        for name in {ALL, truth.type, *truth.groups, "other state" if truth.state == OTHER else truth.state}:
            if name:
                groups[name].append(place)
    states = (*STATES, "other state") if groups.keys() & set(STATES) else ()
    others = sorted(
        {name for place in places for name in (key[place].type, *key[place].groups)}
        - {ALL, *ALL_TYPES, OTHER, *states}
    )
    return ((name, groups[name]) for name in (ALL, *ALL_TYPES, *others, OTHER, *states) if name in groups)
