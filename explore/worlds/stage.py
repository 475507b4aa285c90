"""Searches for whole stories into a run directory, resuming whatever is there.

Refuses a request that no story can meet, and finds the settings that can serve the rest.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from explore.core.difficulty import DifficultyModel, Observation
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.models.identity import read_trained_stories
from explore.models.protocol import Model, count_inexact, mean_mass
from explore.runner.pool import Worker, open_worker
from explore.runner.resume import check_settings, default_path, resume_error
from explore.runner.stage import OpenStage, StageSpec, open_stage
from explore.runs.manifest import BUILT, METHOD_KEY
from explore.runs.records import StoryResult
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Judgement, Verdict
from explore.search.waves import waves_of
from explore.search.worker import STAGE
from explore.settings.schema import Settings, WorldSettings, prompting
from explore.stories.story import Story
from explore.worlds.actions import KEY_ACTIONS, AnyAction
from explore.worlds.actions.talk import Talk
from explore.worlds.generator import ActionSequence, StoryGenerator, cut_to_size, replay
from explore.worlds.objective import ORDERS, PROMPTS_PER_PAIR, QuestionSet, WorldObjective, question_set_for
from explore.worlds.paraphrase import paraphrased
from explore.worlds.questions import rationale
from explore.worlds.search import WorldSearch, astar_search, filter_search, random_search
from explore.worlds.tracker import BUNDLED, StorySetting, read_settings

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


STRATEGIES = {"astar": astar_search, "filter": filter_search, "random": random_search}
# Raise it whenever the same replies would give other stories.
_METHOD = 3
_OBSERVED = f"{STAGE}/observed"
# Settings to try. A request that passed at first should not fail later by bad luck.
_TRIES_AT_FIRST, _TRIES_LATER = 6, 300


@dataclass(frozen=True)
class _Script:
    setting: StorySetting
    actions: tuple[AnyAction, ...]


def sequence_of(result: StoryResult) -> ActionSequence:
    script = msgspec.convert(result.script, _Script)
    return replay(script.setting, script.actions)


def usable_settings(request: WorldSettings) -> list[StorySetting]:
    """Refuses a request that no story can meet, before any model is loaded."""
    settings = fitting_settings(request)
    _new_search("trial", settings, request, 0, _TRIES_AT_FIRST)
    return settings


def default_run(settings: Settings) -> Path:
    places = fitting_settings(settings.worlds)
    return default_path(WORLDS, settings.target, _fixed(settings, places), _places_hash(places))


async def search_worlds(settings: Settings, run: Run, progress: Progress) -> None:
    """The tracker stands in for the judge, so the run is ready for training."""
    places = usable_settings(settings.worlds)
    fixed, wanted = _fixed(settings, places), [f"world{at + 1}" for at in range(settings.worlds.stories)]
    if (before := run.stage(STAGE)) and not run.kind.is_proved:
        raise resume_error(run, STAGE, f"it is a search of {before.settings['stories']}")
    fixed[METHOD_KEY] = _METHOD
    check_settings(run, STAGE, fixed)
    spec = StageSpec(STAGE, fixed, recorded={"stories": None, **settings.model_dump(mode="json")}, kind=BUILT)
    async with open_stage(run, spec, partial(open_worker, "target"), settings, progress) as stage:
        with run.working("judge"):
            await _search_in_waves(stage, wanted, places, learns=settings.worlds.strategy == "astar")


async def _search_in_waves(
    stage: OpenStage[Worker], wanted: Sequence[str], places: Sequence[StorySetting], learns: bool
) -> None:
    """A search knows what the earlier waves observed, so neither workers nor restarts change any story."""
    run, difficulty = stage.run, DifficultyModel()
    left = set(wanted) - set(run.results)
    stage.progress.start(len(wanted), len(wanted) - len(left))
    for wave in waves_of(wanted) if learns else [wanted]:
        task = partial(_write, run.for_workers(), places, difficulty)
        await stage.work(
            [each for each in wave if each in left], task, lambda *_: stage.progress.finish_one()
        )
        left -= set(wave)
        if left:
            records = (run.store(_OBSERVED, list[Observation])[name] for name in wave)
            difficulty.learn(chain.from_iterable(records))


async def search_world(
    name: str, places: Sequence[StorySetting], model: Model, settings: Settings, known: DifficultyModel
) -> tuple[StoryResult, Judgement, list[Observation]]:
    """The hardest story found, and a random one from the same setting. Only these are asked in plain text."""
    search = _new_search(
        name, places, settings.worlds, settings.seed, _TRIES_LATER, read_trained_stories(settings.target)
    )
    search.difficulty, objective = deepcopy(known), WorldObjective(model)
    best = await STRATEGIES[settings.worlds.strategy](search, objective)
    usual = search.unsearched_like(best)
    kept, unsearched = [await objective.measured(asked.text, asked.items) for asked in (best, usual)]
    sequence, scores = best.sequence, objective.scores
    result = StoryResult(
        Story.of_text(name, best.text),
        kept,
        (),
        len(scores),
        sum(score.tokens for score in scores),
        mean_mass(scores),
        unsearched=unsearched,
        ordinary_story=Story.of_text(name, usual.text),
        script=msgspec.to_builtins(
            {"setting": sequence.world.setting.as_json(), "actions": sequence.actions}
        ),
        inexact=count_inexact(scores),
        paraphrase=paraphrased(best, stream(settings.seed, name)),
    )
    verdicts = (
        Verdict(item, "proved", rationale=rationale(sequence, question))
        for item, question in zip(kept, best.questions, strict=True)
    )
    return result, Judgement(name, tuple(verdicts)), search.observations


def random_question_set(
    name: str, places: Sequence[StorySetting], request: WorldSettings, seed: int
) -> QuestionSet:
    """A story and its questions, with no model."""
    search = _new_search(name, places, request.replace(strategy="random"), seed, _TRIES_LATER)
    story = search.random_story()
    return question_set_for(story.sequence, story.drawn, search.salt)


async def _write(
    run: Run, places: Sequence[StorySetting], known: DifficultyModel, worker: Worker, name: str
) -> None:
    with worker.asking(run, STAGE, name) as model:
        result, judgement, observed = await search_world(name, places, model, worker.settings, known)
    run.store(_OBSERVED, list[Observation])[name] = observed
    run.judged[name] = judgement
    run.results[name] = result  # Last, since it marks the story as done.


def _new_search(
    name: str,
    places: Sequence[StorySetting],
    request: WorldSettings,
    seed: int,
    tries: int,
    trained: frozenset[str] = frozenset(),
) -> WorldSearch:
    """In the first setting drawn that can give such stories."""
    rng = stream(seed, name, "plots")
    for _ in range(tries):
        generator = StoryGenerator(cut_to_size(rng.choice(places), request, rng), request, rng)
        if (search := WorldSearch(generator, request, f"{seed} {name}", trained)).is_promising():
            return search
    raise ExploreError(
        "Hardly any random story has the people, rooms and actions that are asked for, with enough "
        "questions and one that needs theory of mind, and is new to the target. Allow more --actions, "
        "--kinds or worlds.steps, or ask for less."
    )


def _fixed(settings: Settings, places: Sequence[StorySetting]) -> dict[str, Any]:
    request = settings.worlds.model_dump(mode="json", exclude={"stories", "settings"})
    return {
        "seed": settings.seed,
        **prompting(settings.target),
        "the settings' hash": _places_hash(places),
        **{f"worlds.{name}": value for name, value in request.items()},
    }


def _places_hash(places: Sequence[StorySetting]) -> str:
    return hashlib.sha256(json.dumps([each.as_json() for each in places]).encode()).hexdigest()[:16]
