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
from explore.models.backends import is_served, settled
from explore.models.identity import as_trained, read_provenance
from explore.models.served.replicas import check_scoring
from explore.prompts.render import render_story
from explore.questions.workspace import write_shortcut_proof_valid
from explore.rounds.estimate import (
    MARGIN,
    Estimator,
    Speeds,
    estimator_for,
    guessed_speeds,
    shown_speeds,
    stories_that_fit,
)
from explore.rounds.preflight import PlayInputs, digest, read_inputs
from explore.rounds.record import STAGE, Name, PlayRun, number_of, plain_name
from explore.rounds.round import RoundContext
from explore.rounds.serving import ServeNextError, open_servers
from explore.rounds.submission import submissions, submit, submit_best_so_far
from explore.rounds.task import add_questions
from explore.rounds.vllm_servers import ROLES, manages, plan_servers, section, vllm_executable, weights_of
from explore.runner.stage import StageSpec, begin_stage
from explore.runs.default_paths import default_path
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings.schema import STYLE, Settings, changed, dotted, with_published
from explore.system.files import refuse_unwritable
from explore.system.processes import visible_gpus
from explore.train.base_model import base_name, load_base
from explore.train.llamafactory import Nodes, drop_leftovers, find_llamafactory, find_script
from explore.train.stage import check_training
from explore.train.task import check_task, task_of

log = logging.getLogger(__name__)

_PUBLISHED = "train.mix.published"
# A game that began with it in the laptop profile has it in its name.
_FIRST_LAPTOP_COUNT = 12.0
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
    # That count was once the default, and so was left out of the name.
    fixed = {
        name: value for name, value in fixed_settings(settings).items() if (name, value) != (_PUBLISHED, 1)
    }
    named, begun = (
        default_path(STAGE, settings.target, fixed | count, workspace.resolve())
        for count in ({}, {_PUBLISHED: _FIRST_LAPTOP_COUNT})
    )
    is_left_open = "published" not in settings.train.mix.model_fields_set
    return begun if is_left_open and begun.exists() and not named.exists() else named


async def with_base(settings: Settings, run: Run) -> Settings:
    """Settles which model is the untouched one. On a rerun, the user's server may hold a later one."""
    if is_served(settings.target.model) and not (settings.train.model or settings.target.weights):
        if before := run.manifest().stages.get(STAGE):
            settings = changed(settings, "target", weights=before.model.name)
        elif not settings.serve.manage:
            settings = settings.model_copy(update={"target": await settled(settings.target)})
    return settings.model_copy(
        update={"target": as_trained(settings.target, read_provenance(base_name(settings)), False)}
    )


async def play(job: PlayJob, settings: Settings, progress: Progress) -> float:
    """Returns the seconds that the last start of servers took."""
    workspace, run = job.workspace, job.run
    settings, inputs = await check_game(job, settings)
    await check_programs(settings, PlayRun(run))
    base, fixed = load_base(base_name(settings)), fixed_settings(settings) | _fixed_inputs(inputs)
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


def with_begun_mix(settings: Settings, run: Run) -> Settings:
    """A game that began with a count of published-style questions keeps it, unless another is given."""
    before, mix = run.manifest().stages.get(STAGE), settings.train.mix
    count = before.fixed.get(_PUBLISHED, 1) if before else "all"
    if count == "all" or "published" in mix.model_fields_set:
        return settings
    return with_published(settings, count)


def _write_shortcut_proof(job: PlayJob, settings: Settings) -> None:
    folder, limit = PlayRun(job.run).shortcut_proof, settings.play.valid_stories
    if folder.exists() or job.is_rehearsal:
        return
    if not write_shortcut_proof_valid(job.workspace, folder, settings.seed, limit):
        log.warning("No valid story has all its published questions, so there is no shortcut-proof set.")


async def _play_and_submit(rounds: "_Rounds") -> None:
    """Nobody may be watching, so a round that fails does not cost the submission."""
    context = rounds.context
    if not context.game.round(0):
        await rounds.play(0, None)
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
    if seen := [story for text, story in inputs.tested_stories.items() if text in trained]:
        raise ExploreError(
            f"{base_name(settings)} was trained on {len(seen)} of the stories that a game tests on, such as "
            f"{seen[0]}. Remove them from valid, test and the transfer set, or start from another model."
        )
    job.run.check(STAGE, fixed_settings(settings) | _fixed_inputs(inputs))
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
    if settings.play.rounds and not game.is_trained(1):
        await check_training(game.folder(1), settings, afresh=True)


def _check_out(settings: Settings, run: Run) -> None:
    if settings.play.out:
        run.refuse_to_overwrite(out := Path(settings.play.out))
        if out.resolve().is_relative_to(run.path.resolve()):
            raise ExploreError(f"{run.path} gets a test.json of its own. Choose an --out elsewhere, or none.")
        refuse_unwritable(out)


def fixed_settings(settings: Settings) -> dict[str, Any]:
    """Rounds must compare with each other. The trainer's arguments may change, to mend a failure."""
    sections = ("search.", "train.mix.", *(["worlds."] if settings.play.worlds else []))
    return {name: value for name, value in dotted(settings) if name in _FIXED or name.startswith(sections)}


def _fixed_inputs(inputs: PlayInputs) -> dict[str, Any]:
    rows = [
        (render_story(story) + asked.question, asked.options, asked.answer)
        for story, asked in inputs.forgetting
    ]
    hashes = {"the valid questions' hash": inputs.valid_hash, "the forgetting file's hash": digest(rows)}
    return hashes | {"the transfer set's hash": inputs.transfer_hash}


@dataclass(frozen=True)
class _Rounds:
    context: RoundContext
    job: PlayJob

    async def play(self, name: Name, limit: int | None) -> None:
        await self.context.servers.restarting(lambda: self.context.play(name, limit))

    async def play_all(self) -> str:
        """Returns why no more were played."""
        game, play, afresh = self.context.game, self.context.settings.play, self.job.afresh
        while True:
            played = len(game.rounds()) - 1
            await submit_best_so_far(self.context)
            self._prune()
            if not (left := game.names_left(play)):
                if played >= play.rounds:
                    return "The rounds that were asked for are played."
                return "Valid accuracy stopped rising. A higher --patience goes on."
            name = left[0]
            if afresh and game.folder(name).exists():
                self.context.set_aside(name)
                afresh = False
            if not await self._play_in_time(name):
                if not played:
                    log.warning("No round finished in time, so the untouched model answers the test set.")
                return "The time limit left no room for another round. A rerun goes on from here."

    async def _play_in_time(self, name: Name) -> bool:
        """A round that overruns its estimate is stopped, with its work saved, to make room for the end."""
        context, game = self.context, self.context.game
        limit = game.stories_planned(number_of(name)) or context.settings.limit
        # A model that is trained is always worth its validation.
        if self.job.end is None or game.is_trained(name):
            await self.play(name, limit)
            return True
        estimator, speeds = self._estimates()
        left = self.job.end - time.monotonic()
        reserve = MARGIN * (context.servers.start_seconds + speeds.seconds(estimator.final()))
        log.info("%.1f hours are left, and %.1f of them are kept for the end.", left / 3600, reserve / 3600)
        if (room := left - reserve) <= 0:
            return False
        if speeds.is_measured and isinstance(name, int) and not game.folder(name).exists():
            if not (stories := stories_that_fit(estimator, speeds, name, room)):
                return False
            hours, whole = speeds.seconds(estimator.with_plain(name, stories)) / 3600, estimator.stories
            log.info("round%d: %d of %d stories fit, in about %.1f hours.", name, stories, whole, hours)
            limit = stories if stories < whole else limit
        elif speeds.is_measured:
            work = estimator.round(name, min(limit or estimator.stories, estimator.stories))
            if speeds.seconds(work) - game.seconds(name) > room:
                log.warning("This round may not end in time. To shorten it, lower its training's epochs.")
        try:
            async with asyncio.timeout(room) as deadline:
                await self.play(name, limit)
        except TimeoutError:
            if not deadline.expired():
                raise
        return not deadline.expired()

    def _estimates(self) -> tuple[Estimator, Speeds]:
        context, gpus = self.context, len(visible_gpus())
        estimator = estimator_for(context.settings, context.inputs, gpus)
        before = self.job.speeds or guessed_speeds(context.settings, gpus)
        return estimator, shown_speeds(context.game, estimator, before, context.servers.start_seconds)

    def _prune(self) -> None:
        game = self.context.game
        if not self.context.settings.play.prune:
            return
        submitted = {source.round for each in submissions(self.context) if (source := each.own_source())}
        last = (len(game.rounds()) - 1, plain_name(len(game.plain_rounds())))
        for name in game.contenders().keys() - {0, game.best(), game.winner(), *last, *submitted}:
            if (files := TrainingFiles(game.folder(name))).model.exists():
                log.info("Deleting the model of round %s, which is neither the best nor the last.", name)
                drop_leftovers(files.output)
                shutil.rmtree(files.model)
