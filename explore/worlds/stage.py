"""Searches for whole stories into a run directory, resuming whatever is there."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from explore.crews.crew import open_crew
from explore.crews.worker import Worker, open_worker
from explore.errors import ExploreError
from explore.models.protocol import Model, mean_mass
from explore.progress import Progress
from explore.runs.naming import default_path
from explore.runs.records import Milestone, StoryResult
from explore.runs.run import WORLDS, Run
from explore.runs.verdicts import Judgement, Verdict
from explore.search.milestones import SHARES
from explore.search.worker import STAGE
from explore.seeds import stream
from explore.settings import Settings, WorldSettings, prompting
from explore.stories.story import Story
from explore.worlds.actions import AnyAction
from explore.worlds.examiner import Examiner, Paper
from explore.worlds.plots import Plot, Plotter, cut_to_size, replay
from explore.worlds.reasons import rationale
from explore.worlds.request import fitting_settings
from explore.worlds.setting import Setting
from explore.worlds.space import STRATEGIES, Find, Hunt

# Settings to try. A request that passed at first should not fail later by bad luck.
_TRIES_AT_FIRST, _TRIES_LATER = 6, 300


@dataclass(frozen=True)
class _Script:
    setting: Setting
    actions: tuple[AnyAction, ...]


def plot_of(result: StoryResult) -> Plot:
    script = msgspec.convert(result.script, _Script)
    return replay(script.setting, script.actions)


def usable_settings(request: WorldSettings) -> list[Setting]:
    """Refuses a request that no story can meet, before any model is loaded."""
    settings = fitting_settings(request)
    _hunt("trial", settings, request, 0, _TRIES_AT_FIRST)
    return settings


def default_run(settings: Settings) -> Path:
    places = fitting_settings(settings.worlds)
    return default_path(WORLDS, settings.target, _fixed(settings, places), _places_hash(places))


async def search_worlds(settings: Settings, run: Run, progress: Progress) -> None:
    """The tracker stands in for the judge, so the run is ready for training."""
    places = usable_settings(settings.worlds)
    fixed, wanted = _fixed(settings, places), [f"world{at + 1}" for at in range(settings.worlds.stories)]
    if (before := run.manifest().stages.get(STAGE)) and not run.is_of_worlds():
        raise run.mismatch(STAGE, f"it is a search of {before.settings['stories']}")
    run.check(STAGE, fixed)
    async with open_crew(partial(open_worker, "target"), settings, progress) as crew:
        with run.locked():
            run.begin(STAGE, {"stories": None, **settings.model_dump(mode="json")}, fixed, crew.identity)
            done = set(run.story_ids())
            waiting = [each for each in wanted if each not in done]
            progress.start(len(wanted), len(wanted) - len(waiting))

            with run.working(STAGE), run.working("judge"):
                await crew.results(waiting, partial(_write, run.for_workers(), places), run.unchecked(STAGE))


async def search_world(
    name: str, places: Sequence[Setting], model: Model, settings: Settings
) -> tuple[StoryResult, Judgement]:
    """The hardest story found. Its ordinary items are those of a random story from the same setting."""
    hunt, examiner = _hunt(name, places, settings.worlds, settings.seed, _TRIES_LATER), Examiner(model)
    usual = hunt.random_paper()
    ordinary = await examiner.measured(usual.text, usual.items)
    await STRATEGIES[settings.worlds.strategy](hunt, examiner)
    best, scores = min(hunt.found, key=lambda find: find.p_correct), examiner.scores
    plot = best.paper.plot
    result = StoryResult(
        Story.of_text(name, best.paper.text),
        best.items,
        ordinary,
        len(scores),
        sum(score.tokens for score in scores),
        mean_mass(scores),
        tuple(_milestones(hunt.found, len(scores))),
        ordinary_story=Story.of_text(name, usual.text),
        script=msgspec.to_builtins({"setting": plot.world.setting.as_json(), "actions": plot.actions}),
    )
    verdicts = (
        Verdict(item, "proved", rationale=rationale(plot, question))
        for item, question in zip(best.items, best.paper.questions, strict=True)
    )
    return result, Judgement(name, tuple(verdicts))


def random_paper(name: str, places: Sequence[Setting], request: WorldSettings, seed: int) -> Paper:
    """A story and its questions, with no model."""
    return _hunt(name, places, request, seed, _TRIES_LATER).random_paper()


def _milestones(found: Sequence[Find], spent: int) -> Iterator[Milestone]:
    for share in SHARES:
        if so_far := [find for find in found if find.spent <= share * spent]:
            best = min(so_far, key=lambda find: find.p_correct)
            yield Milestone(share, round(share * spent), len(best.items), best.p_correct)


async def _write(run: Run, places: Sequence[Setting], worker: Worker, name: str) -> None:
    with worker.asking(run, STAGE, name) as model:
        result, judgement = await search_world(name, places, model, worker.settings)
    run.save_judgement(judgement)
    run.save_result(result)  # Last, since it marks the story as done.


def _hunt(name: str, places: Sequence[Setting], request: WorldSettings, seed: int, tries: int) -> Hunt:
    """In the first setting drawn that can give such stories."""
    rng = stream(seed, name, "plots")
    for _ in range(tries):
        plotter = Plotter(cut_to_size(rng.choice(places), request, rng), request, rng)
        if (hunt := Hunt(plotter, request, f"{seed} {name}")).is_promising():
            return hunt
    raise ExploreError(
        "Hardly any random story has the people, rooms and actions that are asked for, with enough "
        "questions and one that needs theory of mind. Allow more --actions, --kinds or worlds.steps, or "
        "ask for less."
    )


def _fixed(settings: Settings, places: Sequence[Setting]) -> dict[str, Any]:
    request = settings.worlds.model_dump(mode="json", exclude={"stories", "settings"})
    return {
        "seed": settings.seed,
        **prompting(settings.target),
        "the settings' hash": _places_hash(places),
        **{f"worlds.{name}": value for name, value in request.items()},
    }


def _places_hash(places: Sequence[Setting]) -> str:
    return hashlib.sha256(json.dumps([each.as_json() for each in places]).encode()).hexdigest()[:16]
