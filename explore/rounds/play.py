"""Plays rounds until a rule stops them, then answers the test set with the best."""

import logging
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.judge.gate import FEWEST_PLANTED
from explore.models.backends import is_served, resolve_model
from explore.models.identity import read_provenance, with_trained_prompt
from explore.models.served.replicas import check_scoring
from explore.questions.workspace import write_questions, write_shortcut_proof_valid
from explore.rounds.arm import UNTOUCHED, Arm, ArmKind
from explore.rounds.estimate import Speeds
from explore.rounds.preflight import PlayInputs, read_inputs
from explore.rounds.record import FORGETTING, STAGE, PlayRun, Submission
from explore.rounds.round import PlayJob, RoundContext
from explore.rounds.schedule import Schedule
from explore.rounds.serving import (
    ROLES,
    ServeNextError,
    manages,
    plan_servers,
    section,
    vllm_executable,
    weights_of,
)
from explore.rounds.submission import submissions, submit, submit_best_so_far
from explore.rounds.time_limit import TimeLimit
from explore.runner.stage import StageSpec, begin_stage, check_settings, default_path
from explore.runs.manifest import METHOD_KEY
from explore.runs.run import Run
from explore.settings.schema import STYLE, Settings, dotted
from explore.system.files import refuse_unwritable
from explore.system.processes import visible_gpus
from explore.train.base_model import base_name, load_base
from explore.train.llamafactory import Nodes, drop_leftovers, find_llamafactory, find_script
from explore.train.stage import prepare_training
from explore.train.task import check_task, task_of

log = logging.getLogger(__name__)

# Raise it whenever a new round would not compare with a game's earlier ones.
_METHOD = 3
_FIXED = (
    *("seed", "limit", "target.scoring", "target.system_prompt", "train.worlds"),
    *("play.train_from", "play.valid_stories", "play.worlds"),
    *(f"target.{name}" for name in STYLE),
)


async def play(job: PlayJob, settings: Settings, progress: Progress, speeds: Speeds | None = None) -> float:
    """`speeds` are a rehearsal's. Returns the seconds that the last start of servers took."""
    workspace, game = job.workspace, job.game
    settings, inputs = await check_game(job, settings)
    await check_programs(settings, game)
    context = RoundContext(job, settings, inputs, progress)
    recorded = {"stories": str(workspace.resolve()), **settings.model_dump(mode="json")}
    spec = StageSpec(STAGE, fixed_settings(settings) | inputs.fixed, recorded=recorded, keeps_status=False)
    with begin_stage(game.run, spec, context.base.identity(), settings):
        if not job.is_rehearsal:
            _write_questions(job, settings)
        async with context.servers:
            with game.run.working(STAGE):  # Stopping the servers is no part of it.
                await _play_and_submit(context, speeds)
    return context.servers.start_seconds


def _write_questions(job: PlayJob, settings: Settings) -> None:
    """Writes the question files that a task's training stories lack, and the shortcut-proof set."""
    if task := task_of(settings.train):
        written = write_questions(task.workspace, task.workspace / "train", settings.seed, None)
        if count := written.counts["stories"]:
            log.info("Added question files to %d training stories.", count)
    folder, limit = job.game.shortcut_proof, settings.play.valid_stories
    if not (folder.exists() or write_shortcut_proof_valid(job.workspace, folder, settings.seed, limit)):
        log.warning("No valid story has all its published questions, so there is no shortcut-proof set.")


async def _play_and_submit(context: RoundContext, speeds: Speeds | None) -> None:
    """Nobody may be watching, so a round that fails does not cost the submission."""
    if not context.game.round(UNTOUCHED):
        await context.servers.restarting(partial(context.play, UNTOUCHED))
    try:
        stopped = await _play_rounds(context, speeds)
    except (ExploreError, OSError) as error:
        if context.job.is_rehearsal or isinstance(error, ServeNextError):
            raise
        log.warning("%s\nAnswering the test set with the best model so far. Ctrl-C skips that.", error)
        try:
            await context.servers.stop()
            await submit(context, f"A round failed: {str(error).strip().splitlines()[0]}")
        except (ExploreError, OSError) as second:
            log.warning("The test set could not be answered either. %s", second)
        raise
    await submit(context, stopped)


async def _play_rounds(context: RoundContext, speeds: Speeds | None) -> str:
    """Returns why no more were played. An optional arm's error is raised once the others have been tried."""
    game, settings, schedule = context.game, context.settings, context.schedule
    afresh, given_up, errors = context.job.afresh, set[ArmKind](), list[ExploreError]()
    time_limit = context.job.end and TimeLimit(context, context.job.end, speeds)
    while True:
        played = len(game.rounds()) - 1
        await submit_best_so_far(context)
        if settings.play.prune:
            _prune_models(context)
        if not (arm := next(iter(schedule.arms_left(given_up)), None)):
            break
        if afresh and game.folder(arm).exists():
            context.restart(arm)
            afresh = False
        try:
            if not time_limit or game.is_trained(arm):  # A trained model is always worth its validation.
                await context.servers.restarting(partial(context.play, arm))
            else:
                await time_limit.play(arm)
        except ExploreError as error:
            if isinstance(error, ServeNextError) or not schedule.is_optional(arm):
                raise
            log.warning("%s failed, so the game goes on without it. %s", arm.name, error)
            errors.append(error)
            await context.servers.stop()
        if not game.round(arm):
            given_up.update([arm.kind] if arm.is_closing else [arm.kind, "round"])
            if arm.kind == "final":
                log.warning("The final training did not fit, so the rounds' models lack some stories.")
    if errors:
        raise errors[0]
    if "round" in given_up:
        if len(game.contenders()) == 1:
            log.warning("No training finished in time, so the untouched model answers the test set.")
        return "The time limit left no room for another round. A rerun goes on from here."
    if played >= settings.play.rounds:
        return "The rounds that were asked for are played."
    return "Valid accuracy stopped rising. A higher --patience goes on."


def _prune_models(context: RoundContext) -> None:
    game, schedule = context.game, context.schedule
    kept = {UNTOUCHED, game.best_round(), game.winner(), Arm(len(game.rounds()) - 1)}
    kept |= {
        model for arm in schedule.arms_left() if arm.is_baseline for model in schedule.models_needed(arm)
    }
    begun = (parents for arm, parents in game.parents().items() if not game.round(arm))
    kept = kept.union(schedule.rank_models() if context.settings.play.fill else (), *begun)
    kept |= {Arm.of(source.round) for source in map(Submission.own_source, submissions(context)) if source}
    for arm in game.finished().keys() - kept:
        if (files := game.folder(arm).training).model.exists():
            log.info("Deleting the model of %s, which is neither the best nor the last.", arm.name)
            drop_leftovers(files.output)
            shutil.rmtree(files.model)


async def check_game(job: PlayJob, settings: Settings) -> tuple[Settings, PlayInputs]:
    """Refuses the data and the settings that no machine could play with. It writes nothing.

    Returns the settings with the untouched model settled, and what the data holds.
    """
    run, inputs = job.game.run, read_inputs(job.workspace, settings)
    if settings.token_limit:
        raise ExploreError("play takes no token_limit. Use --time-limit, or run the stages one by one.")
    if settings.play.out:
        run.refuse_to_overwrite(out := Path(settings.play.out))
        if out.resolve().is_relative_to(run.path.resolve()):
            raise ExploreError(f"{run.path} gets a test.json of its own. Choose an --out elsewhere, or none.")
        refuse_unwritable(out)
    settings = await with_base(settings, run)
    for model in (settings.target, settings.judge):
        if is_served(model.model):
            check_scoring(model)
    if settings.has_judge and 0 < settings.judge.planted < FEWEST_PLANTED and not settings.play.override_gate:
        raise ExploreError(f"No judge can pass its gate with judge.planted under {FEWEST_PLANTED}. Raise it.")
    trained = note.stories if (note := read_provenance(base_name(settings))) else {}
    tested = (story for name, test in inputs.tests.items() if name != FORGETTING for story, _ in test.stories)
    if seen := [story.id for story in tested if story.text_hash() in trained]:
        raise ExploreError(
            f"{base_name(settings)} was trained on {len(seen)} of the stories that a game tests on, such as "
            f"{seen[0]}. Remove them from valid, test and the transfer set, or start from another model."
        )
    check_settings(run, STAGE, fixed_settings(settings) | inputs.fixed)
    if settings.play.control and not Schedule(job.game, settings, inputs).trains_on_searched(
        settings.play.rounds
    ):
        log.warning("No round of this game trains on searched items, so there is no control. Raise --rounds.")
    return settings, inputs


async def check_programs(settings: Settings, game: PlayRun) -> None:
    """Refuses a machine that lacks what the game needs, now and not after hours. It writes nothing."""
    if Nodes.from_environment().count > 1:
        raise ExploreError("play runs on one node. Unset NNODES, or run the stages one by one.")
    if settings.has_judge and not is_served(settings.judge.model):
        load_base(str(settings.judge.model))
    if task := task_of(settings.train):
        check_task(task)
    elif settings.train.script:
        find_script(settings.train)
    else:
        find_llamafactory(settings.train)
    for role in (role for role in ROLES if manages(settings, role)):
        weights = base_name(settings) if role == "target" else weights_of(settings, role)
        if (wanted := section(settings, role).gpus) > 1 and not visible_gpus():
            raise ExploreError(
                f"The {role} is to be served on {wanted} GPUs, and nvidia-smi shows none. Play on a machine "
                "that has them, or start the servers yourself and pass --own-servers."
            )
        plan_servers(settings, role, weights, role, visible_gpus())
        vllm_executable(settings)
    if settings.play.rounds and not game.is_trained(Arm(1)):
        await prepare_training(game.folder(Arm(1)), settings, afresh=True)


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """Rounds must compare with each other. The trainer's arguments may change, to mend a failure."""
    sections = ("search.", "train.mix.", *(["worlds."] if settings.play.worlds else []))
    fixed = {name: value for name, value in dotted(settings) if name in _FIXED or name.startswith(sections)}
    return fixed | {METHOD_KEY: _METHOD}


async def with_base(settings: Settings, run: Run) -> Settings:
    """Settles which model is the untouched one. On a rerun, the user's server may hold a later one."""
    if is_served(settings.target.model) and not (settings.train.model or settings.target.weights):
        if before := run.stage(STAGE):
            settings = settings.replace_in("target", weights=before.model.name)
        elif not settings.serve.manage:
            settings = settings.replace(target=await resolve_model(settings.target))
    provenance = read_provenance(base_name(settings))
    return settings.replace(target=with_trained_prompt(settings.target, provenance, False))


def default_game(workspace: Path, settings: Settings) -> Path:
    if task := task_of(settings.train):
        return task.outputs / "game"
    return default_path(STAGE, settings.target, fixed_settings(settings), workspace.resolve())
