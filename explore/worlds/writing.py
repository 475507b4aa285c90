"""Has the judge write what templates cannot: prose for a run's stories, and new settings.

Nothing that it writes is kept unchecked. It answers questions about each piece, with the options both ways.
"""

import logging
import random
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from msgspec import convert

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.judge.verification import Judge, clean, list_schema, object_schema, read_text, text_field
from explore.models.backends import open_model
from explore.prompts.render import Prompt
from explore.runner.pool import Worker, open_searched, open_worker
from explore.runner.stage import StageSpec, open_stage
from explore.runs.records import Prose
from explore.runs.run import PROSE, Run
from explore.settings.schema import Settings
from explore.stories.json_fields import Field
from explore.stories.story import Story
from explore.worlds.actions import Distrust
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import WorldObjective
from explore.worlds.questions import YES, YES_OR_NO, ask_about_beliefs, ask_about_facts
from explore.worlds.stage import replay_result
from explore.worlds.tracker import LONGEST_NAME, Change, StorySetting, read_setting

_RETELL = """The next thing that happens is this: {sentence}

Retell just that in one to three sentences of natural prose, to follow on from any story above. Keep every \
name, and keep clear who does and does not see or hear it. Add no event, and do not say what anyone \
believes. Reply with the sentences only."""
_MOST_GROWTH, _ROOM_TO_GROW = 4, 200
_CHECKS_PER_ANSWER, _CHECKED_ORDER = 4, 2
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


async def retell_run(run: Run, settings: Settings, afresh: bool, progress: Progress) -> None:
    if not run.kind.is_proved:
        raise ExploreError(f"{run.path} was not made by `explore worlds search`, so it has no tracker.")
    if not settings.has_judge:
        raise ExploreError("Prose needs a model to write it. Name one with --judge MODEL.")
    names = ("scoring", "system_prompt", "attempts", "max_tokens")
    fixed = {"seed": settings.seed, **{f"judge.{name}": getattr(settings.judge, name) for name in names}}
    spec, wanted = StageSpec(PROSE, fixed, "judge", afresh=afresh), list(run.results)[: settings.limit]
    async with open_stage(run, spec, partial(_open_models, run.for_workers()), settings, progress) as stage:
        await stage.map(wanted, partial(_retell_story, run.for_workers()), set(run.prose))


@asynccontextmanager
async def _open_models(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(settings.judge) as judge, open_searched(run, settings) as target:
        yield Worker([judge, target], settings, progress)


async def _retell_story(run: Run, worker: Worker, name: str) -> None:
    """A step whose retelling fails keeps its plain sentence."""
    result, settings = run.results[name], worker.settings
    sequence, items = replay_result(result), result.kept
    texts, retold = list[str](), list[bool]()
    with worker.asking(run, PROSE, name) as model:
        for end, action in enumerate(sequence.actions, 1):
            judge = Judge(model, Story.of_text(name, " ".join(texts)), settings.judge, settings.seed)
            text = await _retell_last_step(judge, replay(sequence.world.setting, sequence.actions[:end]))
            texts.append(text or action.sentence())
            retold.append(text is not None)
    if any(retold):
        with run.replies(f"{PROSE}/target", name) as replies:
            items = await WorldObjective(worker.cached(replies, 1)).measure_items(" ".join(texts), items)
    run.prose[name] = Prose(name, tuple(texts), tuple(retold), items)


async def _retell_last_step(judge: Judge, sequence: ActionSequence) -> str | None:
    sentence = sequence.actions[-1].sentence()
    checks = choose_checks(sequence, stream(judge.seed, sequence.text()))
    for request in judge.attempts(_RETELL.format(sentence=sentence)):
        completion = await judge.write(request)
        text = clean(completion.text)
        is_whole = completion.complete and _keeps_names(text, sentence, sequence.world.setting)
        if is_whole and await _passes_checks(judge, text, checks):
            return text
    return None


def _keeps_names(text: str, sentence: str, setting: StorySetting) -> bool:
    """The text names what the step names, and brings in no other container, which a question might offer."""
    if text == sentence or len(text) > _MOST_GROWTH * len(sentence) + _ROOM_TO_GROW:
        return False
    told, names = text.casefold(), (*setting.people, *setting.room_of, *setting.objects)
    others = (name for containers in setting.rooms.values() for name in containers if name not in sentence)
    has_all = all(name.casefold() in told for name in names if name in sentence)
    return has_all and not any(name.casefold() in told for name in others)


async def _passes_checks(judge: Judge, text: str, checks: Sequence[tuple[str, bool]]) -> bool:
    for question, answer in checks:
        if await says_yes(judge, question, f"{judge.context} {text}".strip()) is not answer:
            return False
    return True


def choose_checks(sequence: ActionSequence, rng: random.Random) -> list[tuple[str, bool]]:
    """Some checks of the last step want a yes and some a no, so a judge who always agrees passes nothing.

    What the step changed comes first. Then come false beliefs, which a retelling most easily loses.
    """
    before = replay(sequence.world.setting, sequence.actions[:-1])
    earlier = {text: is_true for text, is_true, _ in _list_checks(before)}
    ranked = shuffled(_list_checks(sequence), rng)
    ranked.sort(key=lambda check: (earlier.get(check[0]) == check[1], not check[2]))
    checks: list[tuple[str, bool]] = []
    for answer in (True, False):
        fitting = [(text, needs_tom) for text, is_true, needs_tom in ranked if is_true == answer]
        false_belief = [(text, needs_tom) for text, needs_tom in fitting if needs_tom][:1]
        checks += [(text, answer) for text, _ in dict.fromkeys(false_belief + fitting)][:_CHECKS_PER_ANSWER]
    return checks


def _list_checks(sequence: ActionSequence) -> Iterator[tuple[str, bool, bool]]:
    """Yields each question, whether its answer is yes, and whether it needs theory of mind."""
    for person in dict.fromkeys(action.actor for action in sequence.actions):
        for room, people in sequence.world.present.items():
            yield f"Is {person} in the {room} now?", person in people, False
            yield f"Is {person} outside the {room} now?", person not in people, False
    for action in sequence.actions:
        if isinstance(action, Distrust):
            yield f"Does {action.actor} still trust {action.speaker}?", False, False
    for question in (*ask_about_beliefs(sequence.world, _CHECKED_ORDER), *ask_about_facts(sequence)):
        if question.answer in YES_OR_NO:
            yield question.text, question.answer == YES, question.needs_tom
        else:
            for place in (question.answer, *question.rivals):
                yield f"{question.text} Is it the {place}?", place == question.answer, question.needs_tom


async def says_yes(judge: Judge, question: str, context: str = "") -> bool | None:
    answer = await ask_both_ways(judge, question, YES_OR_NO, context)
    return None if answer is None else answer == YES


async def ask_both_ways(judge: Judge, question: str, options: tuple[str, ...], context: str) -> str | None:
    """Returns None if the judge gives no answer, or if the order of the options decides it."""
    orders = (options, options[::-1])
    choices = [await judge.choose(Prompt(context, question, order)) for order in orders]
    first, second = (None if at is None else order[at] for order, at in zip(orders, choices, strict=True))
    return first if first == second else None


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
