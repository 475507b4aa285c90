"""Refuses a request that no story can meet, and finds the settings that can serve the rest."""

from collections.abc import Iterator
from pathlib import Path

from explore.errors import ExploreError
from explore.settings import WorldSettings
from explore.worlds.actions import KEY_ACTIONS
from explore.worlds.examiner import ORDERS
from explore.worlds.plots import NEEDING_AN_OBJECT
from explore.worlds.setting import BUNDLED, Setting, read_settings

_MOST_CHAINS = 5000


def fitting_settings(request: WorldSettings) -> list[Setting]:
    for reason in (*_bad_kinds(request), *_bad_sizes(request)):
        raise ExploreError(reason)
    path = Path(request.settings) if request.settings else BUNDLED
    if settings := [each for each in read_settings(path) if _fits(each, request)]:
        return settings
    raise ExploreError(
        f"No setting in {path} has enough for people {request.people}, rooms {request.rooms} and objects "
        f"{request.objects}, with the topics and changes that are needed. Ask for less, or give other "
        "--settings."
    )


def _bad_kinds(request: WorldSettings) -> Iterator[str]:
    for name in (*request.kinds, *request.require):
        if name not in KEY_ACTIONS:
            yield f"There is no key action '{name}'. Choose from {', '.join(KEY_ACTIONS)}."
        elif name not in request.kinds:
            yield f"'{name}' is required, so it must be among --kinds too."
        elif name in NEEDING_AN_OBJECT and "put" not in request.kinds:
            yield f"'{name}' needs an object that has been placed. Add 'put' to --kinds."
    is_chosen = "carry" in request.kinds and set(request.kinds) != set(WorldSettings().kinds)
    if (is_chosen or "carry" in request.require) and request.rooms < 2:
        yield "'carry' needs two rooms. Raise --rooms."


def _bad_sizes(request: WorldSettings) -> Iterator[str]:
    actions, people, required = request.actions, request.people, set(request.require)
    if required.intersection(NEEDING_AN_OBJECT):
        required.add("put")
    for wanted, what in (
        (request.rooms, "rooms"),
        (request.objects, "objects"),
        (len(required), "kinds of action"),
    ):
        if wanted > actions:
            yield f"{wanted} {what} need more key actions than {actions}. Raise --actions, or ask for fewer."
    # A witness takes a step to enter. Only private talk and watching involve people without one.
    talks = actions if {"topic", "report", "lie"}.intersection(request.kinds) else 0
    most = request.steps - actions + talks + bool(talks) + min(request.twists, actions)
    if actions > request.steps or people > most:
        yield (
            f"A story of {request.steps} steps, {actions} of them key actions, cannot involve {people} "
            "people. Lower --people, or raise worlds.steps."
        )
    if people * (people - 1) ** (request.order - 1) > _MOST_CHAINS:
        yield f"{people} people have over {_MOST_CHAINS:,} beliefs of that order. Lower --order."
    if request.budget < (least := 2 * len(ORDERS) * request.questions):
        yield f"{request.questions} questions a story need a budget of at least {least}. Raise --budget."


def _fits(setting: Setting, request: WorldSettings) -> bool:
    needs_topics = "topic" in request.require or "put" not in request.kinds
    return (
        len(setting.people) >= request.people
        and len(setting.rooms) >= request.rooms
        and len(setting.objects) >= request.objects
        and (bool(setting.topics) or not needs_topics)
        and ("change" not in request.require or all(setting.objects.values()))
    )
