"""A game's dry run: what is left to do, and the checks that the game itself would make only on its way."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.models.backends import find_model_name, is_served, open_model
from explore.rounds.estimate import (
    Estimator,
    Speeds,
    Work,
    build_estimator,
    disk_bytes,
    guessed_speeds,
    guesses_hold,
    shown_speeds,
)
from explore.rounds.play import PlayJob, check_programs
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import (
    DIRECT,
    STAGE,
    UNTOUCHED,
    Arm,
    PlayRun,
)
from explore.rounds.rehearsal import measured_speeds, rehearses_first
from explore.rounds.round import RoundContext
from explore.rounds.serving import ModelServers
from explore.rounds.vllm_servers import (
    ROLES,
    Role,
    assumed_gpus,
    check_startable,
    manages,
    plan_servers,
    section,
    shell_lines,
)
from explore.runner.resume import check_model
from explore.runner.stage import check_executor
from explore.runs.run import WORLDS, Run
from explore.settings.schema import Settings
from explore.system.processes import Gpu, visible_gpus
from explore.train import recipe
from explore.train.base_model import base_name, load_base
from explore.train.llamafactory import CONFIG, LAUNCHER, script_folder
from explore.train.task import task_of

_ASSUMED_PARAMETERS = 7_600_000_000


@dataclass(frozen=True)
class Plan:
    """`speeds` is None where none are known for this model on this machine. `notes` come before the work."""

    commands: list[str]
    notes: list[str]
    work: list[Work]
    speeds: Speeds | None
    disk_bytes: int
    assumptions: list[str]
    hours_allowed: float | None


async def make_plan(job: PlayJob, settings: Settings, inputs: PlayInputs) -> Plan:
    game, gpus, notes = PlayRun(job.run), visible_gpus(), []
    if not gpus and _needs_gpus(settings):
        gpus = assumed_gpus(settings)
        notes.append(f"No GPU is visible here. This is the plan for the {len(gpus)} that the settings need.")
    try:
        parameters = load_base(base_name(settings)).parameters()
    except ExploreError:
        parameters = _ASSUMED_PARAMETERS
        notes.append("The model's config cannot be read here, so it is assumed to be the size of Qwen2-7B.")
    if rehearses_first(job, settings, inputs):
        notes.append("play would begin with a rehearsal, to measure this machine. That is not counted.")
    if job.run.exists():
        notes.append("This game has begun, so only what is left is counted.")
    estimator, arms = await build_estimator(settings, inputs, len(gpus)), _arms_left(game, settings)
    recipe_name, arguments = recipe.chosen_arguments(settings.train, len(gpus))
    to_train = [arm for arm in arms if arm != UNTOUCHED][:1]
    return Plan(
        [line for arm in to_train for line in _commands(estimator, game, arm, gpus, recipe_name)],
        notes,
        [work for work in _work_left(estimator, game, arms, job.afresh) if work.prompts],
        _speeds(estimator, game, len(gpus), parameters),
        disk_bytes(settings, game, parameters, arguments),
        estimator.assumptions(),
        settings.play.hours,
    )


def _needs_gpus(settings: Settings) -> bool:
    """A task's YAML is adapted to a CPU, so there only the servers tell."""
    is_split = settings.serve.manage and any(section(settings, role).gpus > 1 for role in ROLES)
    return is_split or not recipe.chosen_arguments(settings.train, 0)[1].get("use_cpu")


def _speeds(estimator: Estimator, game: PlayRun, gpus: int, parameters: int) -> Speeds | None:
    speeds = measured_speeds(game.run) or guessed_speeds(estimator.settings, gpus)
    if game.round(Arm(1)) and gpus == len(visible_gpus()):
        speeds = shown_speeds(game, estimator, speeds, 0)
    return speeds if speeds.is_measured or guesses_hold(estimator.settings, gpus, parameters) else None


def _arms_left(game: PlayRun, settings: Settings) -> list[Arm]:
    """Past its deadline, a game only validates the models that it has."""
    arms, hours = game.arms_left(settings.play), settings.play.hours
    if hours is None or hours > 0:
        return arms
    return list(takewhile(lambda arm: arm == UNTOUCHED or game.is_trained(arm), arms))


def _work_left(estimator: Estimator, game: PlayRun, arms: list[Arm], afresh: bool) -> Iterator[Work]:
    restarted = next((arm for arm in arms if afresh and arm != UNTOUCHED and game.folder(arm).exists()), None)
    for arm in arms:
        if arm == UNTOUCHED:
            yield estimator.validation(arm)
        else:
            stories = min(game.stories_planned(arm) or estimator.stories, estimator.stories)
            done = _shares_done(game, arm, stories, estimator.settings.worlds.stories)
            done |= {game.last_begun(arm): 0} if arm == restarted else {}
            for work in estimator.round(arm, stories):
                yield work.scaled(1 - done.get(work.name.split()[-1], 0))
        if not arm.is_baseline:
            yield estimator.answering(f"{arm.name} test", DIRECT)
    answered = _answered(game, arms, estimator.inputs)
    yield from (work for work in estimator.final() if work.kind not in answered)


def _answered(game: PlayRun, arms: list[Arm], inputs: PlayInputs) -> set[str]:
    """The workflows whose final answers will be there already."""
    if any(not arm.is_baseline for arm in arms):
        return {DIRECT}
    source = game.submission.own_source()
    if not (source and source.round == game.winner().label and source.questions == inputs.questions_hash):
        return set()
    outcome = None if arms else game.outcome()
    return {DIRECT, *(outcome.workflows if outcome else ())}


def _shares_done(game: PlayRun, arm: Arm, stories: int, worlds: int) -> dict[str | None, float]:
    def share(run: Run, stage: str, whole: int) -> float:
        return 1 if run.status(stage).finished else min(1, len(run.store(stage, object)) / whole)

    folder = game.folder(arm)
    return {
        "search": share(folder, "search", stories),
        WORLDS: share(Run(folder.path / WORLDS), "search", worlds),
        "judge": share(folder, "judge", stories),
        "train": game.is_trained(arm),
    }


def _commands(estimator: Estimator, game: PlayRun, arm: Arm, gpus: list[Gpu], recipe_name: str) -> list[str]:
    """Those of one round. Later rounds differ only in their paths and names."""
    settings, train, folder = estimator.settings, estimator.settings.train, game.folder(arm)

    def servers(role: Role, weights: str | None, served_name: str) -> list[str]:
        if not is_served(section(settings, role).model):
            return []
        return shell_lines(settings, role, weights or "WEIGHTS", served_name, gpus)

    def target(of: Arm) -> list[str]:
        weights = str(game.folder(of).training.model) if of.round else train.model or settings.target.weights
        return servers("target", weights, of.name)

    before = servers("judge", settings.judge.weights, "judge") + target(Arm(arm.round - 1))
    who, after = "play starts" if settings.serve.manage else "you run", target(arm)
    if task := task_of(train):
        trainer, place = ["bash", str(task.script)], f"by {task.config.name}, in {script_folder(train)}"
    else:
        own = [train.script, str(folder.training / CONFIG)] if train.script else None
        program = ["python", "-m", LAUNCHER] if estimator.has_shared_rows else [train.executable]
        trainer = own or [*program, "train", f"train/{CONFIG}"]
        place = f"with the recipe '{recipe_name}', in {folder.path}"
        if estimator.has_shared_rows:
            place += ", by LLaMA-Factory's Python with our launcher on its path"
    is_searching = before and arm.finds_items and not folder.status("judge").finished
    return [
        *([f"# To search and judge, {who}:", *before] if is_searching else []),
        *([] if game.is_trained(arm) else [f"# To train {place}:", shlex.join(trainer)]),
        *([f"# To validate, {who}:", *after] if after else []),
    ]


async def check_the_way(job: PlayJob, settings: Settings, inputs: PlayInputs) -> None:
    """It writes nothing, and asks a server of the user's only for its model's name."""
    game = PlayRun(job.run)
    await check_programs(settings, game)
    base, left = (
        load_base(base_name(settings)),
        [arm for arm in game.arms_left(settings.play) if arm != UNTOUCHED],
    )
    check_model(job.run, STAGE, base.identity())
    check_executor(settings)
    will_judge = any(arm.finds_items and not game.folder(arm).status("judge").finished for arm in left)
    for role in (role for role in ROLES if role == "target" or (will_judge and settings.has_judge)):
        if manages(settings, role):
            for server in plan_servers(settings, role, base.name, role, ()):
                check_startable(server, settings)
        elif is_served((model := section(settings, role)).model):
            await find_model_name(model)
        else:
            open_model(model)  # This imports the backend. Nothing is loaded until it is entered.
    if left and game.folder(left[0]).exists():
        servers = ModelServers(settings, Path())
        context = RoundContext(game, job.workspace, base.name, settings, inputs, servers, Progress())
        await context.check_resumable(left[0], job.afresh)
