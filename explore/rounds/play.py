"""Plays rounds until a rule stops them, then answers the test set with the best."""

import asyncio
import logging
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.judge.gate import FEWEST_PLANTED
from explore.models.backends import is_served, resolve_model
from explore.models.identity import read_provenance, with_trained_prompt
from explore.models.served.replicas import check_scoring
from explore.questions.workspace import write_shortcut_proof_valid
from explore.rounds.estimate import (
    MARGIN,
    Estimator,
    Speeds,
    build_estimator,
    guessed_speeds,
    shown_speeds,
    stories_that_fit,
)
from explore.rounds.preflight import PlayInputs, read_inputs
from explore.rounds.record import FORGETTING, STAGE, UNTOUCHED, Arm, PlayRun
from explore.rounds.round import RoundContext
from explore.rounds.serving import ServeNextError, open_servers
from explore.rounds.submission import submissions, submit, submit_best_so_far
from explore.rounds.task import add_questions
from explore.rounds.vllm_servers import ROLES, manages, plan_servers, section, vllm_executable, weights_of
from explore.runner.resume import check_settings, default_path
from explore.runner.stage import StageSpec, begin_stage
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
_METHOD = 2
_FIXED = (
    *("seed", "limit", "target.scoring", "target.system_prompt", "train.worlds"),
    *("play.train_from", "play.valid_stories", "play.worlds"),
    *(f"target.{name}" for name in STYLE),
)


@dataclass(frozen=True)
class PlayJob:
    """`end` is the monotonic time by which all must be done, and `speeds` are a rehearsal's."""

    workspace: Path
    run: Run
    afresh: bool = False
    end: float | None = None
    speeds: Speeds | None = None
    is_rehearsal: bool = False


def default_game(workspace: Path, settings: Settings) -> Path:
    if task := task_of(settings.train):
        return task.outputs / "game"
    return default_path(STAGE, settings.target, fixed_settings(settings), workspace.resolve())


async def with_base(settings: Settings, run: Run) -> Settings:
    """Settles which model is the untouched one. On a rerun, the user's server may hold a later one."""
    if is_served(settings.target.model) and not (settings.train.model or settings.target.weights):
        if before := run.stage(STAGE):
            settings = settings.replace_in("target", weights=before.model.name)
        elif not settings.serve.manage:
            settings = settings.replace(target=await resolve_model(settings.target))
    return settings.replace(
        target=with_trained_prompt(settings.target, read_provenance(base_name(settings)), False)
    )


async def play(job: PlayJob, settings: Settings, progress: Progress) -> float:
    """Returns the seconds that the last start of servers took."""
    workspace, run = job.workspace, job.run
    settings, inputs = await check_game(job, settings)
    await check_programs(settings, PlayRun(run))
    base, fixed = load_base(base_name(settings)), fixed_settings(settings) | inputs.fixed
    recorded = {"stories": str(workspace.resolve()), **settings.model_dump(mode="json")}
    with begin_stage(
        run, StageSpec(STAGE, fixed, recorded=recorded, keeps_status=False), base.identity(), settings
    ):
        if (task := task_of(settings.train)) and not job.is_rehearsal:
            add_questions(task, settings.seed)
        _write_shortcut_proof(job, settings)
        async with open_servers(settings, run.path / STAGE / "servers") as servers:
            context = RoundContext(
                PlayRun(run), workspace, base.name, settings, inputs, servers, progress, job.is_rehearsal
            )
            with run.working(STAGE):  # Stopping the servers is no part of it.
                await _play_and_submit(_Rounds(context, job))
    return servers.start_seconds


def _write_shortcut_proof(job: PlayJob, settings: Settings) -> None:
    folder, limit = PlayRun(job.run).shortcut_proof, settings.play.valid_stories
    if folder.exists() or job.is_rehearsal:
        return
    if not write_shortcut_proof_valid(job.workspace, folder, settings.seed, limit):
        log.warning("No valid story has all its published questions, so there is no shortcut-proof set.")


async def _play_and_submit(rounds: "_Rounds") -> None:
    """Nobody may be watching, so a round that fails does not cost the submission."""
    context = rounds.context
    if not context.game.round(UNTOUCHED):
        await rounds.play(UNTOUCHED, None)
    try:
        stopped = await rounds.play_all()
    except ServeNextError:
        raise
    except (ExploreError, OSError) as error:
        if context.is_rehearsal:
            raise
        log.warning("%s\nAnswering the test set with the best round so far. Ctrl-C skips that.", error)
        try:
            await context.servers.stop()
            await submit(context, f"A round failed: {str(error).strip().splitlines()[0]}")
        except (ExploreError, OSError) as second:
            log.warning("The test set could not be answered either. %s", second)
        raise
    await submit(context, stopped)


async def check_game(job: PlayJob, settings: Settings) -> tuple[Settings, PlayInputs]:
    """Refuses the data and the settings that no machine could play with. It writes nothing.

    Returns the settings with the untouched model settled, and what the data holds.
    """
    inputs = read_inputs(job.workspace, settings)
    if settings.token_limit:
        raise ExploreError("play takes no token_limit. Use --time-limit, or run the stages one by one.")
    _check_out(settings, job.run)
    settings = await with_base(settings, job.run)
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
    check_settings(job.run, STAGE, fixed_settings(settings) | inputs.fixed)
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


def _check_out(settings: Settings, run: Run) -> None:
    if settings.play.out:
        run.refuse_to_overwrite(out := Path(settings.play.out))
        if out.resolve().is_relative_to(run.path.resolve()):
            raise ExploreError(f"{run.path} gets a test.json of its own. Choose an --out elsewhere, or none.")
        refuse_unwritable(out)


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """Rounds must compare with each other. The trainer's arguments may change, to mend a failure."""
    sections = ("search.", "train.mix.", *(["worlds."] if settings.play.worlds else []))
    fixed = {name: value for name, value in dotted(settings) if name in _FIXED or name.startswith(sections)}
    return fixed | {METHOD_KEY: _METHOD}


@dataclass
class _Rounds:
    context: RoundContext
    job: PlayJob
    estimator: Estimator | None = None

    async def play(self, arm: Arm, limit: int | None) -> None:
        await self.context.servers.restarting(lambda: self.context.play(arm, limit))

    async def play_all(self) -> str:
        """Returns why no more were played."""
        game, play, afresh = self.context.game, self.context.settings.play, self.job.afresh
        while True:
            played = len(game.rounds()) - 1
            await submit_best_so_far(self.context)
            self._prune()
            if not (left := game.arms_left(play)):
                if played >= play.rounds:
                    return "The rounds that were asked for are played."
                return "Valid accuracy stopped rising. A higher --patience goes on."
            arm = left[0]
            if afresh and game.folder(arm).exists():
                self.context.restart(arm)
                afresh = False
            if not await self._play_in_time(arm):
                if not played:
                    log.warning("No round finished in time, so the untouched model answers the test set.")
                return "The time limit left no room for another round. A rerun goes on from here."

    async def _play_in_time(self, arm: Arm) -> bool:
        """A round that overruns its estimate is stopped, with its work saved, to make room for the end."""
        context, game = self.context, self.context.game
        limit = game.stories_planned(arm) or context.settings.limit
        # A model that is trained is always worth its validation.
        if self.job.end is None or game.is_trained(arm):
            await self.play(arm, limit)
            return True
        gpus = len(visible_gpus())
        estimator = self.estimator = self.estimator or await build_estimator(
            context.settings, context.inputs, gpus
        )
        guessed = self.job.speeds or guessed_speeds(context.settings, gpus)
        speeds = shown_speeds(game, estimator, guessed, context.servers.start_seconds)
        left = self.job.end - time.monotonic()
        reserve = MARGIN * (context.servers.start_seconds + speeds.seconds(estimator.final()))
        log.info("%.1f hours are left, and %.1f of them are kept for the end.", left / 3600, reserve / 3600)
        if (room := left - reserve) <= 0:
            return False
        if speeds.is_measured and not arm.is_baseline and not game.folder(arm).exists():
            if not (stories := stories_that_fit(estimator, speeds, arm.round, room)):
                return False
            hours, whole = speeds.seconds(estimator.with_plain(arm.round, stories)) / 3600, estimator.stories
            log.info("%s: %d of %d stories fit, in about %.1f hours.", arm.name, stories, whole, hours)
            limit = stories if stories < whole else limit
        elif speeds.is_measured:
            work = estimator.round(arm, min(limit or estimator.stories, estimator.stories))
            if speeds.seconds(work) - game.seconds(arm) > room:
                log.warning("This round may not end in time. To shorten it, lower its training's epochs.")
        try:
            async with asyncio.timeout(room) as deadline:
                await self.play(arm, limit)
        except TimeoutError:
            if not deadline.expired():
                raise
        return not deadline.expired()

    def _prune(self) -> None:
        game = self.context.game
        if not self.context.settings.play.prune:
            return
        sources = filter(None, (submission.own_source() for submission in submissions(self.context)))
        last = (Arm(len(game.rounds()) - 1), Arm(len(game.plain_rounds()), "plain"))
        kept = {
            UNTOUCHED,
            game.best_round(),
            game.winner(),
            *last,
            *(Arm.of(source.round) for source in sources),
        }
        for arm in game.contenders().keys() - kept:
            if (files := game.folder(arm).training).model.exists():
                log.info("Deleting the model of round %s, which is neither the best nor the last.", arm.label)
                drop_leftovers(files.output)
                shutil.rmtree(files.model)
