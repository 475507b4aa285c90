"""A game's dry run: what is left to do, and the checks that the game itself would make only on its way."""

import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.models.backends import find_model_name, is_served, open_model
from explore.models.protocol import low_mass_warning
from explore.prompts.render import render_story
from explore.rounds.arm import SFT, UNTOUCHED, Arm
from explore.rounds.estimate import (
    FIRST_CLOSING,
    GPU_PARAMETERS,
    LESS_DISK,
    MARGIN,
    Estimator,
    Speeds,
    Work,
    build_estimator,
    disk_bytes,
)
from explore.rounds.play import check_programs
from explore.rounds.preflight import PlayInputs
from explore.rounds.record import DIRECT, STAGE, PlayRun
from explore.rounds.rehearsal import Rehearsal, read_rehearsed_speeds, rehearsal_game, rehearses_first
from explore.rounds.round import PlayJob, RoundContext
from explore.rounds.schedule import Schedule
from explore.rounds.serving import ROLES, assume_gpus, manages, plan_servers, section, shell_lines
from explore.runner.stage import check_executor, check_model
from explore.runs.run import WORLDS, Run
from explore.settings.schema import Settings
from explore.system.processes import Gpu, visible_gpus
from explore.train import recipe
from explore.train.base_model import base_name, load_base
from explore.train.dataset import TrainingData, build_stock_dataset
from explore.train.llamafactory import CONFIG, LAUNCHER, script_folder
from explore.train.mix import make_plain_examples
from explore.train.stage import prepare_training
from explore.train.task import TaskTraining, list_changes, read_users_arguments, task_of


@dataclass(frozen=True)
class Plan:
    """`speeds` is None where none are known for this model on this machine. `notes` come before the work.

    `edits` are those that the next training makes to the task's YAML.
    """

    commands: list[str]
    notes: list[str]
    work: list[Work]
    speeds: Speeds | None
    disk_bytes: int
    assumptions: list[str]
    hours_allowed: float | None
    edits: list[dict[str, Any]]

    @property
    def hours(self) -> float | None:
        return self.speeds.seconds(self.work) / 3600 if self.speeds else None

    @property
    def overruns(self) -> bool:
        return 0 < (self.hours_allowed or 0) < (self.hours or 0)


async def make_plan(job: PlayJob, settings: Settings, inputs: PlayInputs) -> Plan:
    game, gpus, notes, hours = job.game, visible_gpus(), [], settings.play.hours
    # A task's YAML is adapted to a CPU, so there only the servers tell whether GPUs are needed.
    is_split = settings.serve.manage and any(section(settings, role).gpus > 1 for role in ROLES)
    if not gpus and (is_split or not recipe.choose_arguments(settings.train, 0)[1].get("use_cpu")):
        gpus = assume_gpus(settings)
        notes.append(f"No GPU is visible here. This is the plan for the {len(gpus)} that the settings need.")
    try:
        parameters = load_base(base_name(settings)).parameters()
    except ExploreError:
        parameters = GPU_PARAMETERS
        notes.append("The model's config cannot be read here, so it is assumed to be the size of Qwen2-7B.")
    if rehearses_first(job, settings, inputs):
        notes.append("play would begin with a rehearsal, to measure this machine. That is not counted.")
    if game.run.exists():
        notes.append("This game has begun, so only what is left is counted.")
    schedule = Schedule(game, settings, inputs)
    estimator, arms = await build_estimator(schedule, len(gpus)), schedule.arms_left()
    if hours is not None and hours <= 0:  # Past its deadline, a game only validates the models that it has.
        arms = list(takewhile(lambda arm: arm == UNTOUCHED or game.is_trained(arm), arms))
    speeds = read_rehearsed_speeds(game) or estimator.guess_speeds()
    if game.round(Arm(1)) and len(gpus) == len(visible_gpus()):
        speeds = estimator.measure_speeds(game, speeds, 0)
    are_known = speeds.is_measured or estimator.guesses_hold(parameters)
    if hours is not None and are_known:
        arms = _fit_optional(estimator, arms, speeds, 3600 * hours)
    trained = [arm for arm in arms if arm != UNTOUCHED and arm.kind != "average"]
    # A round's commands include those of plain SFT.
    next_trained = next((arm for arm in trained if arm != SFT), next(iter(trained), None))
    return Plan(
        list(_list_commands(estimator, game, next_trained, gpus)) if next_trained else [],
        notes,
        [work for work in _count_work_left(estimator, game, arms, job.afresh) if work.prompts],
        speeds if are_known else None,
        disk_bytes(schedule, arms, parameters, estimator.arguments),
        estimator.list_assumptions(),
        hours,
        await _list_edits(estimator, game, trained[0], len(gpus)) if trained else [],
    )


def _fit_optional(estimator: Estimator, arms: list[Arm], speeds: Speeds, room: float) -> list[Arm]:
    """Keeps the optional arms that fit: a stretch and the averages, then rounds, then more stretches."""
    schedule, groups = estimator.schedule, defaultdict[object, set[Arm]](set)
    optional = sorted(filter(schedule.is_optional, arms), key=lambda arm: arm not in FIRST_CLOSING)
    for arm in optional:
        groups[arm if arm.is_closing else arm.round].add(arm)
    kept = set(arms) - set(optional)
    for group in groups.values():
        work = _count_work_left(estimator, schedule.game, list(kept | group), afresh=False)
        if MARGIN * speeds.seconds(work) <= room:
            kept |= group
    return [arm for arm in arms if arm in kept]


def list_obstacles(game: PlayRun, rehearsal: Rehearsal, plan: Plan) -> Iterator[str]:
    """Says what the game's rehearsal has found that should change before the job, and how."""
    rehearsed = rehearsal_game(game)
    folder, outcome = rehearsed.folder(Arm(1)), rehearsed.outcome()
    # Without GPUs, the rehearsal's gate is too small to pass.
    if rehearsal.gpus and (gate := folder.gate()) and gate.plants and not gate.passed:
        yield "The judge fails its gate, so the hardest items would not train. Use another --judge."
    if rehearsal.letter_mass is not None and (warning := low_mass_warning(rehearsal.letter_mass)):
        yield f"{warning} Set target.answer_prefix to the words that its replies begin with."
    if too_long := folder.training.read_report().too_long:
        longest = max(example.tokens for example in too_long)
        yield f"Some questions are too long to train on. Raise train.cutoff above {longest}."
    for workflow in outcome.failed if outcome else ():
        yield f"'{workflow}' mostly gave no answer. Raise infer.max_tokens, or drop it from play.workflows."
    if plan.overruns:
        yield "The job would be cut short. Give it more time, or lower --limit, --budget or the epochs."
    if plan.disk_bytes > (free := shutil.disk_usage(rehearsed.run.path).free):
        yield f"Only {free / 2**30:,.0f} GiB of disk are free. {LESS_DISK}"


async def _list_edits(estimator: Estimator, game: PlayRun, arm: Arm, gpus: int) -> list[dict[str, Any]]:
    """The longest story's rows stand for all."""
    settings, schedule, run = arm.adapt(estimator.settings), estimator.schedule, game.folder(arm)
    if not (task := task_of(settings.train)) or run.stage("train"):
        return []
    training = await prepare_training(run, settings, afresh=True, gpus=gpus)
    longest = max(schedule.stories, key=lambda story: len(render_story(story)))
    data = TrainingData(make_plain_examples([longest], settings))
    sample = await build_stock_dataset(data, training.settings, training.layout)
    rows = training.epochs * estimator.training(arm, schedule.count_stories(arm)).prompts
    wanted = TaskTraining(task, run.training, settings.train).plan_arguments(sample, training.arguments, rows)
    if (parent := schedule.parent(arm)) != UNTOUCHED:
        wanted["model_name_or_path"] = str(game.folder(parent).training.model)
    return list_changes(read_users_arguments(task.config), wanted)


async def check_the_way(job: PlayJob, settings: Settings, inputs: PlayInputs) -> None:
    """Makes the game's later checks. It writes nothing, and asks the user's server only for a name."""
    await check_programs(settings, game := job.game)
    context = RoundContext(job, settings, inputs, Progress())
    check_model(game.run, STAGE, context.base.identity())
    check_executor(settings)
    left = [arm for arm in context.schedule.arms_left() if arm != UNTOUCHED]
    will_judge = any(arm.finds_items and not game.folder(arm).status("judge").finished for arm in left)
    for role in (role for role in ROLES if role == "target" or (will_judge and settings.has_judge)):
        if manages(settings, role):
            for server in plan_servers(settings, role, context.base.name, role, ()):
                server.check_startable()
        elif is_served((model := section(settings, role)).model):
            await find_model_name(model)
        else:
            open_model(model)  # This imports the backend. Nothing is loaded until it is entered.
    if left and game.folder(left[0]).exists():
        await context.check_resumable(left[0])


def _count_work_left(estimator: Estimator, game: PlayRun, arms: list[Arm], afresh: bool) -> Iterator[Work]:
    restarted = next((arm for arm in arms if afresh and arm != UNTOUCHED and game.folder(arm).exists()), None)
    for arm in arms:
        if arm == UNTOUCHED:
            yield estimator.validation(arm)
        else:
            folder, stories = game.folder(arm), estimator.schedule.count_stories(arm)
            done = {stage: _share_done(folder, stage, stories) for stage in ("search", "judge")}
            done[WORLDS] = _share_done(Run(folder.path / WORLDS), "search", estimator.settings.worlds.stories)
            done["train"] = game.is_trained(arm)
            if arm == restarted and (stage := game.last_begun(arm)):
                done[stage] = 0
            for work in estimator.round(arm, stories):
                left = 1 - done.get(work.name.split()[-1], 0)
                yield replace(work, prompts=round(left * work.prompts), tokens=round(left * work.tokens))
        if not arm.is_baseline:
            yield estimator.answering(f"{arm.name} test", DIRECT)
    answered = _find_answered(game, arms, estimator.inputs)
    yield from (work for work in estimator.final() if work.kind not in answered)


def _share_done(run: Run, stage: str, whole: int) -> float:
    return 1 if run.status(stage).finished else min(1, len(run.store(stage, object)) / whole)


def _find_answered(game: PlayRun, arms: list[Arm], inputs: PlayInputs) -> set[str]:
    """Finds the workflows whose final answers will be there already."""
    if any(not arm.is_baseline for arm in arms):
        return {DIRECT}
    source = game.submission.own_source()
    if not (source and source.round == game.winner().label and source.questions == inputs.questions_hash):
        return set()
    outcome = None if arms else game.outcome()
    return {DIRECT, *(outcome.workflows if outcome else ())}


def _list_commands(estimator: Estimator, game: PlayRun, arm: Arm, gpus: list[Gpu]) -> Iterator[str]:
    """Lists the commands of one round. Later rounds differ only in their paths and names."""
    settings, train, folder = estimator.settings, estimator.settings.train, game.folder(arm)

    def serve(target: Arm) -> list[str]:
        base = train.model or settings.target.weights or "WEIGHTS"
        weights = str(game.folder(target).training.model) if target != UNTOUCHED else base
        return shell_lines(settings, "target", weights, target.name, gpus)

    who = "play starts" if settings.serve.manage else "you run"
    judging = shell_lines(settings, "judge", settings.judge.weights or "WEIGHTS", "judge", gpus)
    before = judging + serve(estimator.schedule.previous(arm.round))
    if before and arm.finds_items and not folder.status("judge").finished:
        yield from (f"# To search and judge, {who}:", *before)
    if task := task_of(train):
        trainer, place = ["bash", str(task.script)], f"by {task.config.name}, in {script_folder(train)}"
    else:
        own = [train.script, str(folder.training / CONFIG)] if train.script else None
        program = ["python", "-m", LAUNCHER] if estimator.has_shared_rows else [train.executable]
        trainer = own or [*program, "train", f"train/{CONFIG}"]
        place = f"with the recipe '{estimator.recipe_name}', in {folder.path}"
        if estimator.has_shared_rows:
            place += ", by LLaMA-Factory's Python with our launcher on its path"
    if not game.is_trained(arm):
        yield from (f"# To train {place}:", shlex.join(trainer))
    if after := serve(arm):
        yield from (f"# To validate, {who}:", *after)
