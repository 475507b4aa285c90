"""Has the judge invent settings, and then check them."""

import logging
from collections.abc import Iterator
from typing import Any

from msgspec import convert

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.judge.client import Judge, clean, object_schema
from explore.models.backends import open_model
from explore.models.protocol import Model
from explore.models.wrappers import Counted
from explore.settings.schema import Settings
from explore.stories.json_fields import Field
from explore.stories.story import Story
from explore.worlds.prose import says_yes
from explore.worlds.setting import StorySetting, read_setting

log = logging.getLogger(__name__)

_TRIES_FOR_EACH = 4
_PLACES = """farm hospital ship museum school hotel factory theatre airport laboratory bakery castle
campsite library stadium monastery observatory mine zoo market train lighthouse studio"""
_INVENT = """Invent setting number {number} for a short story, in or around this place: {place}. Reply \
with one JSON object that has these fields:
"people": four different first names
"rooms": two rooms, each with a "name" and three "containers" in it that are not see-through
"object": a small thing that fits in every container
"changes": two things that someone could do to it, each with a past-tense "verb", the "state" that it is \
then in, and whether that is "visible" at a glance
"topics": two things that people there might tell each other about
Use short lower-case names for things, and no name twice."""


def _list(items: object, count: int) -> dict[str, object]:
    return {"type": "array", "items": items, "minItems": count, "maxItems": count}


_NAME = {"type": "string", "maxLength": 40}
_FIELDS: dict[str, object] = {
    "people": _list(_NAME, 4),
    "rooms": _list(object_schema(name=_NAME, containers=_list(_NAME, 3)), 2),
    "object": _NAME,
    "changes": _list(object_schema(verb=_NAME, state=_NAME, visible={"type": "boolean"}), 2),
    "topics": _list(_NAME, 2),
}


async def sample_settings(count: int, settings: Settings, progress: Progress) -> list[StorySetting]:
    """Up to `count`. Those that fail a check are dropped, and nothing is made up in their place."""
    found: list[StorySetting] = []
    async with open_model(settings.judge) as backend:
        model = Counted(backend, progress.count)
        progress.start(count, 0, "settings")
        for number in range(1, _TRIES_FOR_EACH * count + 1):
            if (setting := await _sampled(number, model, settings)) and setting not in found:
                found.append(setting)
                progress.finish_one()
            if len(found) == count:
                break
    if not found:
        raise ExploreError(
            f"None of the judge's {number} settings passed the checks. Use a stronger --judge."
        )
    return found


async def _sampled(number: int, model: Model, settings: Settings) -> StorySetting | None:
    judge = Judge(model, Story.of_text(f"setting{number}", ""), settings.judge, settings.seed)
    place = stream(settings.seed, judge.story.id).choice(_PLACES.split())
    setting = await judge.fill(_INVENT.format(number=number, place=place), _FIELDS, _read)
    if setting is None:
        log.info("Setting %d was malformed.", number)
        return None
    for question, answer in _checks(setting):
        if await says_yes(judge, "", question) is not answer:
            log.info("Setting %d failed on: %s", number, question)
            return None
    return setting


def _read(fields: Any) -> StorySetting:
    rooms = [convert(room, dict) for room in convert(fields["rooms"], list)]
    value = {
        "people": fields["people"],
        "rooms": {clean(room["name"]): room["containers"] for room in rooms},
        "objects": {clean(fields["object"]): fields["changes"]},
        "topics": fields["topics"],
    }
    try:
        return read_setting(Field(value, "the reply"))
    except DataError as error:
        raise ValueError(str(error)) from None


def _checks(setting: StorySetting) -> Iterator[tuple[str, bool]]:
    """Right answers are both yes and no, so a judge that always agrees passes nothing."""
    for thing, changes in setting.objects.items():
        for room, containers in setting.rooms.items():
            yield f"Could one person carry the {thing} out of the {room}?", True
            for container in containers:
                yield f"Would the {thing} fit in the {container}?", True
                yield f"Is the {container} usually see-through?", False
        for change in changes:
            yield f"Someone {change.verb} the {thing}. Is it {change.state} now?", True
            yield f"Could you tell at a glance that the {thing} is {change.state}?", change.visible
