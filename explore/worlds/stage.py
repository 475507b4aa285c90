"""Checks a request for whole stories, and searches for them into a run, resuming whatever is there."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Union

import msgspec

from explore.core.difficulty import DifficultyModel, Observation
from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.models.identity import read_trained_stories
from explore.models.protocol import Model, count_inexact, mean_mass
from explore.runner.pool import Worker, open_worker
from explore.runner.stage import OpenStage, StageSpec, check_settings, default_path, open_stage, resume_error
from explore.runs.manifest import BUILT, METHOD_KEY
from explore.runs.records import StoryResult
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Judgement, Verdict
from explore.search.experience import split_waves
from explore.search.worker import STAGE
from explore.settings.schema import Settings, WorldSettings, prompting
from explore.stories.story import Story
from explore.worlds.actions import KEY_ACTIONS, Distrust, Enter, Leave, Talk
from explore.worlds.generator import ActionSequence, StoryGenerator, cut_to_size, replay
from explore.worlds.objective import ORDERS, PROMPTS_PER_PAIR, QuestionSet, WorldObjective
from explore.worlds.paraphrase import paraphrase_story
from explore.worlds.questions import write_rationale
from explore.worlds.search import STRATEGIES, WorldSearch
from explore.worlds.tracker import BUNDLED, StorySetting, read_settings

# Raise it whenever the same replies would give other stories.
_METHOD = 3
_OBSERVED = f"{STAGE}/observed"
_MOST_CHAINS = 5000
# Settings to try. A request that passed at first should not fail later by bad luck.
_TRIES_AT_FIRST, _TRIES_LATER = 6, 300

_AnyAction: Any = Union[Enter, Leave, Distrust, *KEY_ACTIONS.values()]


@dataclass(frozen=True)
class _Script:
    setting: StorySetting
    actions: tuple[_AnyAction, ...]


async def search_worlds(settings: Settings, run: Run, progress: Progress) -> None:
    """The tracker stands in for the judge, so the run is ready for training."""
    places = find_usable_settings(settings.worlds)
    if (before := run.stage(STAGE)) and not run.kind.is_proved:
        raise resume_error(run, STAGE, f"it is a search of {before.settings['stories']}")
    fixed = _list_fixed(settings, places) | {METHOD_KEY: _METHOD}
    check_settings(run, STAGE, fixed)
    spec = StageSpec(STAGE, fixed, recorded={"stories": None, **settings.model_dump(mode="json")}, kind=BUILT)
    async with open_stage(run, spec, partial(open_worker, "target"), settings, progress) as stage:
        with run.working("judge"):
            await _search_in_waves(stage, places, settings.worlds)


async def search_world(
    name: str, places: Sequence[StorySetting], model: Model, settings: Settings, known: DifficultyModel
) -> tuple[StoryResult, Judgement, list[Observation]]:
    """Finds a hard story, and a random one from the same setting. Only these are asked in plain text."""
    trained = read_trained_stories(settings.target)
    search = _start_search(name, places, settings.worlds, settings.seed, _TRIES_LATER, trained)
    search.difficulty, objective = deepcopy(known), WorldObjective(model)
    best = await STRATEGIES[settings.worlds.strategy](search, objective)
    usual = search.draw_unsearched(best.questions)
    kept, unsearched = [await objective.measure_items(asked.text, asked.items) for asked in (best, usual)]
    script = {"setting": best.sequence.world.setting.as_json(), "actions": best.sequence.actions}
    result = StoryResult(
        Story.of_text(name, best.text),
        kept,
        (),
        len(objective.scores),
        sum(score.tokens for score in objective.scores),
        mean_mass(objective.scores),
        unsearched=unsearched,
        ordinary_story=Story.of_text(name, usual.text),
        script=msgspec.to_builtins(script),
        inexact=count_inexact(objective.scores),
        paraphrase=paraphrase_story(best, stream(settings.seed, name)),
    )
    verdicts = (
        Verdict(item, "proved", rationale=write_rationale(best.sequence, question))
        for item, question in zip(kept, best.questions, strict=True)
    )
    return result, Judgement(name, tuple(verdicts)), search.observations


def draw_question_set(
    name: str, places: Sequence[StorySetting], request: WorldSettings, seed: int
) -> QuestionSet:
    """Draws a story and its questions, with no model."""
    search = _start_search(name, places, request.replace(strategy="random"), seed, _TRIES_LATER)
    return search.draw_unsearched()


def replay_result(result: StoryResult) -> ActionSequence:
    script = msgspec.convert(result.script, _Script)
    return replay(script.setting, script.actions)


def find_usable_settings(request: WorldSettings) -> list[StorySetting]:
    """Refuses a request that no story can meet, before any model is loaded."""
    places = _read_fitting_settings(request)
    _start_search("trial", places, request, 0, _TRIES_AT_FIRST)
    return places


def default_run(settings: Settings) -> Path:
    fixed = _list_fixed(settings, _read_fitting_settings(settings.worlds))
    return default_path(WORLDS, settings.target, fixed, fixed["the settings' hash"])


async def _search_in_waves(
    stage: OpenStage[Worker], places: Sequence[StorySetting], request: WorldSettings
) -> None:
    """A search knows what the earlier waves observed, so neither workers nor restarts change any story."""
    wanted = [f"world{at + 1}" for at in range(request.stories)]
    left = set(wanted) - set(stage.run.results)
    observed, difficulty = stage.run.store(_OBSERVED, list[Observation]), DifficultyModel()
    stage.progress.start(len(wanted), len(wanted) - len(left))
    for wave in split_waves(wanted) if request.strategy == "astar" else [wanted]:
        task = partial(_search_and_store, stage.run.for_workers(), places, difficulty)
        waiting = [name for name in wave if name in left]
        await stage.work(waiting, task, lambda *_: stage.progress.finish_one())
        left -= set(wave)
        if left:
            difficulty.learn(observation for name in wave for observation in observed[name])


async def _search_and_store(
    run: Run, places: Sequence[StorySetting], known: DifficultyModel, worker: Worker, name: str
) -> None:
    with worker.asking(run, STAGE, name) as model:
        result, judgement, observed = await search_world(name, places, model, worker.settings, known)
    run.store(_OBSERVED, list[Observation])[name] = observed
    run.judged[name] = judgement
    run.results[name] = result  # Last, since it marks the story as done.


def _start_search(
    name: str,
    places: Sequence[StorySetting],
    request: WorldSettings,
    seed: int,
    tries: int,
    trained: frozenset[str] = frozenset(),
) -> WorldSearch:
    """Draws settings until one can give such stories."""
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


def _list_fixed(settings: Settings, places: Sequence[StorySetting]) -> dict[str, Any]:
    request = settings.worlds.model_dump(mode="json", exclude={"stories", "settings"})
    written = json.dumps([place.as_json() for place in places])
    return {
        "seed": settings.seed,
        **prompting(settings.target),
        "the settings' hash": hashlib.sha256(written.encode()).hexdigest()[:16],
        **{f"worlds.{name}": value for name, value in request.items()},
    }


def _read_fitting_settings(request: WorldSettings) -> list[StorySetting]:
    for reason in chain(_find_bad_kinds(request), _find_bad_sizes(request)):
        raise ExploreError(reason)
    path = Path(request.settings) if request.settings else BUNDLED
    if places := [place for place in read_settings(path) if _fits(place, request)]:
        return places
    raise ExploreError(
        f"No setting in {path} has enough for people {request.people}, rooms {request.rooms} and objects "
        f"{request.objects}, with the topics and changes that are needed. Ask for less, or give other "
        "--settings."
    )


def _find_bad_kinds(request: WorldSettings) -> Iterator[str]:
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


def _find_bad_sizes(request: WorldSettings) -> Iterator[str]:
    actions, people, required = request.actions, request.people, set(request.require)
    if any(KEY_ACTIONS[name].NEEDS_OBJECT for name in required):
        required.add("put")
    counts = {"rooms": request.rooms, "objects": request.objects, "kinds of action": len(required)}
    for what, wanted in counts.items():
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
