"""Refuses a request that no story can meet, and finds the settings that can serve the rest."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from explore.core.errors import ExploreError
from explore.settings.schema import WorldSettings
from explore.worlds.actions import KEY_ACTIONS
from explore.worlds.actions.talk import Talk
from explore.worlds.objective import ORDERS, PROMPTS_PER_PAIR
from explore.worlds.setting import BUNDLED, StorySetting, read_settings

_MOST_CHAINS = 5000


def fitting_settings(request: WorldSettings) -> list[StorySetting]:
    for reason in chain(_bad_kinds(request), _bad_sizes(request)):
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
        elif KEY_ACTIONS[name].NEEDS_OBJECT and "put" not in request.kinds:
            yield f"'{name}' needs an object that has been placed. Add 'put' to --kinds."
    are_chosen = set(request.kinds) != set(WorldSettings().kinds)
    for name in request.kinds if are_chosen else request.require:
        if request.rooms < (least := KEY_ACTIONS[name].NEEDS_ROOMS):
            yield f"'{name}' needs {least} rooms. Raise --rooms."


def _bad_sizes(request: WorldSettings) -> Iterator[str]:
    actions, people, required = request.actions, request.people, set(request.require)
    if any(KEY_ACTIONS[name].NEEDS_OBJECT for name in required):
        required.add("put")
    for wanted, what in (
        (request.rooms, "rooms"),
        (request.objects, "objects"),
        (len(required), "kinds of action"),
    ):
        if wanted > actions:
            yield f"{wanted} {what} need more key actions than {actions}. Raise --actions, or ask for fewer."
    # A witness takes a step to enter. Only private talk and watching involve people without one.
    talks = actions if any(issubclass(KEY_ACTIONS[name], Talk) for name in request.kinds) else 0
    most = request.steps - actions + talks + bool(talks) + min(request.twists, actions)
    if actions > request.steps or people > most:
        yield (
            f"A story of {request.steps} steps, {actions} of them key actions, cannot involve {people} "
            "people. Lower --people, or raise worlds.steps."
        )
    if people * (people - 1) ** (request.order - 1) > _MOST_CHAINS:
        yield f"{people} people have over {_MOST_CHAINS:,} beliefs of that order. Lower --order."
    if request.budget < (least := max(PROMPTS_PER_PAIR, 2 * len(ORDERS) * request.questions)):
        yield f"{request.questions} questions a story need a budget of at least {least}. Raise --budget."


def _fits(setting: StorySetting, request: WorldSettings) -> bool:
    needs_topics = "topic" in request.require or "put" not in request.kinds
    return (
        len(setting.people) >= request.people
        and len(setting.rooms) >= request.rooms
        and len(setting.objects) >= request.objects
        and (bool(setting.topics) or not needs_topics)
        and ("change" not in request.require or all(setting.objects.values()))
    )
