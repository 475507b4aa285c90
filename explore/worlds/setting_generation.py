"""Has the judge invent settings, and then check them."""

import logging
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from msgspec import convert

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.judge.verification import Judge, list_schema, object_schema, read_text, text_field
from explore.runner.pool import Worker, open_worker
from explore.runner.stage import StageSpec, open_stage
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.json_fields import Field
from explore.stories.story import Story
from explore.worlds.prose import ask_both_ways, says_yes
from explore.worlds.tracker import LONGEST_NAME, Change, StorySetting, read_setting

_TRIES_FOR_EACH = 4
_PLACES = """farm hospital ship museum school hotel factory theatre airport laboratory bakery castle
campsite library stadium monastery observatory mine zoo market train lighthouse studio"""
# None would hide a key. Answers about a story with such a container would be wrong, and yet count as proved.
_PLANTED = ("glass cabinet", "fish tank", "wire cage", "easel", "table", "coat hook")
_INVENT = """Invent setting number {number} for a short story, in or around this place: {place}. Reply \
with one JSON object that has these fields:
"people": four different first names, capitalised
"rooms": two rooms, each with a "name" and three "containers" in it that are not see-through
"object": a small thing that fits in every container
"changes": two things that someone could do to it, each with a past-tense "verb", the "state" that it is \
then in, as a word or two that can follow "It is", and whether that is "visible" at a glance
"topics": two things that people there might tell each other about
Use short lower-case names for things, and no name twice."""
_NAME = text_field(LONGEST_NAME)
_FIELDS: dict[str, object] = {
    "people": list_schema(_NAME, 4),
    "rooms": list_schema(object_schema(name=_NAME, containers=list_schema(_NAME, 3)), 2),
    "object": _NAME,
    "changes": list_schema(object_schema(verb=_NAME, state=_NAME, visible={"type": "boolean"}), 2),
    "topics": list_schema(_NAME, 2),
}

log = logging.getLogger(__name__)


async def sample_settings(count: int, run: Run, settings: Settings, progress: Progress) -> list[StorySetting]:
    """Returns up to `count` settings. One that fails a check is dropped, and nothing is made up for it."""
    passed: list[StorySetting] = []
    most = _TRIES_FOR_EACH * count
    names = (f"setting{number}" for number in range(1, most + 1))
    fixed = {"judge.system_prompt": settings.judge.system_prompt, "judge.scoring": settings.judge.scoring}
    spec = StageSpec("settings/model", fixed, "judge", per_model=True)
    run.require_run_or_empty_folder()
    async with open_stage(run, spec, partial(open_worker, "judge"), settings, progress) as stage:
        progress.start(count, 0, "settings")
        await stage.work(["planted"], partial(_test_judge, run.for_workers(), stage.name), lambda *_: None)
        while batch := list(islice(names, count - len(passed))):
            drawn: dict[str, StorySetting | None] = {}
            await stage.work(batch, partial(_invent, run.for_workers(), stage.name), drawn.__setitem__)
            for setting in map(drawn.get, batch):
                if setting and setting not in passed:
                    passed.append(setting)
                    progress.finish_one()
    if not passed:
        raise ExploreError(f"None of the judge's {most} settings passed the checks. Use a stronger --judge.")
    return passed


async def _test_judge(run: Run, stage: str, worker: Worker, name: str) -> None:
    with worker.asking(run, stage, name) as model:
        judge = Judge(model, Story.of_text(name, ""), worker.settings.judge, worker.settings.seed)
        passed = [container for container in _PLANTED if await _hides(judge, container, "key")]
    if passed:
        raise ExploreError(
            f"The judge cannot check containers: it takes these to hide a key: {', '.join(passed)}. "
            "Use a stronger --judge, or write the settings yourself."
        )


async def _invent(run: Run, stage: str, worker: Worker, name: str) -> StorySetting | None:
    number = int(name.removeprefix("setting"))
    place = stream(worker.settings.seed, name).choice(_PLACES.split())
    with worker.asking(run, stage, name) as model:
        judge = Judge(model, Story.of_text(name, ""), worker.settings.judge, worker.settings.seed)
        setting = await judge.fill(_INVENT.format(number=number, place=place), _FIELDS, _read_invention)
        if setting is None:
            log.info("Setting %d was malformed.", number)
        elif (setting := await _drop_unsound_parts(judge, setting)) is None:
            log.info(
                "Setting %d has no room with two containers that passed, or too heavy an object.", number
            )
    return setting


def _read_invention(fields: Any) -> StorySetting:
    fields = _read_texts(fields)
    rooms = [convert(room, dict) for room in convert(fields["rooms"], list)]
    value = {
        "people": fields["people"],
        "rooms": {convert(room["name"], str): room["containers"] for room in rooms},
        "objects": {convert(fields["object"], str): fields["changes"]},
        "topics": fields["topics"],
    }
    try:
        return read_setting(Field(value, "the reply"))
    except DataError as error:
        raise ValueError(str(error)) from None


def _read_texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _read_texts(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(_read_texts, value))
    return read_text(value, LONGEST_NAME) if isinstance(value, str) else value


async def _drop_unsound_parts(judge: Judge, setting: StorySetting) -> StorySetting | None:
    """Few settings pass every one of some twenty checks, so the parts that pass are kept."""
    [(thing, changes)] = setting.objects.items()
    if not await _is_more(judge, "heavier", "a grown person", f"the {thing}"):
        return None
    rooms = {}
    for room, containers in setting.rooms.items():
        if len(hiding := [name for name in containers if await _hides(judge, name, thing)]) >= 2:
            rooms[room] = tuple(hiding)
    if not rooms:
        return None
    sound = [change for change in changes if await _is_sound(judge, change, thing)]
    return replace(setting, rooms=rooms, objects={thing: tuple(sound)})


async def _hides(judge: Judge, container: str, thing: str) -> bool:
    return (
        await _is_more(judge, "bigger", f"the {container}", f"the {thing}")
        and await says_yes(judge, f"Is the {container} usually see-through?") is False
        and await says_yes(judge, f"Can the {thing} be put inside the {container}, out of sight?") is True
    )


async def _is_more(judge: Judge, comparative: str, more: str, less: str) -> bool:
    """Asked for a yes or no, a small model denies that a key fits in a briefcase."""
    return await ask_both_ways(judge, f"Which is usually {comparative}?", (more, less), context="") == more


async def _is_sound(judge: Judge, change: Change, thing: str) -> bool:
    follows = f"Someone {change.verb} the {thing}. Is it {change.state} now?"
    shows = f"In everyday life, can you see that the {thing} is {change.state} just by looking at it?"
    return bool(await says_yes(judge, follows)) and await says_yes(judge, shows) is change.visible
