"""Plays rounds until a rule stops them, then answers the test set with the best."""

import asyncio
import logging
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median_high
from typing import Any

from explore.errors import ExploreError
from explore.models.loading import is_url, settled
from explore.models.origin import as_trained, read_origin
from explore.models.server import check_scoring
from explore.progress import Progress
from explore.rounds.estimate import workflow_cost
from explore.rounds.hosting import ServeNextError, hosting
from explore.rounds.inputs import Inputs, digest, read_inputs
from explore.rounds.record import CONTROL, STAGE, Game
from explore.rounds.round import Name, Table
from explore.rounds.submission import submit
from explore.rounds.vllm import ROLES, manages, vllm_executable
from explore.runs.naming import default_path
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings import Settings, changed, dotted
from explore.train.base import base_name, load_base
from explore.train.factory import Nodes, find_llamafactory
from explore.train.weights import drop_leftovers

log = logging.getLogger(__name__)

# Estimates of time are raised by this much.
_MARGIN = 1.25
_FIXED = (
    *("seed", "limit", "target.scoring", "target.system_prompt", "train.worlds"),
    *("play.train_from", "play.valid_stories", "play.worlds"),
)


def default_game(workspace: Path, settings: Settings) -> Path:
    return default_path(STAGE, settings.target, _fixed(settings), workspace.resolve())


async def with_base(settings: Settings, run: Run) -> Settings:
    """Settles which model is the untouched one. On a rerun, the user's server may hold a later one."""
    if is_url(settings.target.model or "") and not (settings.train.model or settings.target.weights):
        if before := run.manifest().stages.get(STAGE):
            settings = changed(settings, "target", weights=before.model.name)
        elif not settings.serve.manage:
            settings = settings.model_copy(update={"target": await settled(settings.target)})
    return settings.model_copy(
        update={"target": as_trained(settings.target, read_origin(base_name(settings)), False)}
    )


async def play(
    workspace: Path, settings: Settings, run: Run, progress: Progress, afresh: bool = False
) -> None:
    start = time.monotonic()
    inputs = read_inputs(workspace, settings)
    _check_programs(settings)
    settings = await with_base(settings, run)
    base, fixed = load_base(base_name(settings)), _fixed(settings) | _fixed_inputs(inputs)
    run.check(STAGE, fixed)
    with run.locked():
        run.begin(
            STAGE,
            {"stories": str(workspace.resolve()), **settings.model_dump(mode="json")},
            fixed,
            base.identity(),
        )
        async with hosting(settings, run.path / STAGE / "servers") as hosts:
            table = Table(Game(run), workspace, base.name, settings, inputs.forgetting, hosts, progress)
            with run.working(STAGE):
                await _play_and_submit(_Rounds(table, inputs, start), afresh)


async def _play_and_submit(rounds: "_Rounds", afresh: bool) -> None:
    """Nobody may be watching, so a round that fails does not cost the submission."""
    table = rounds.table
    if not table.game.round(0):
        await rounds.play(0)
    try:
        stopped = await rounds.play_all(afresh)
    except ServeNextError:
        raise
    except (ExploreError, OSError) as error:
        log.warning("%s\nAnswering the test set with the best round so far. Ctrl-C skips that.", error)
        try:
            await table.hosts.stop()
            await submit(table, f"A round failed: {str(error).strip().splitlines()[0]}")
        except (ExploreError, OSError) as second:
            log.warning("The test set could not be answered either. %s", second)
        raise
    await submit(table, stopped)


def _check_programs(settings: Settings) -> None:
    if Nodes.from_environment().count > 1:
        raise ExploreError("play runs on one node. Unset NNODES, or run the stages one by one.")
    for model in (settings.target, settings.judge):
        if is_url(model.model or ""):
            check_scoring(model)
    if settings.has_judge and not is_url(str(settings.judge.model)):
        load_base(str(settings.judge.model))
    if not settings.train.script:
        find_llamafactory(settings.train)
    if manages(settings, *ROLES):
        vllm_executable(settings)


def _fixed(settings: Settings) -> dict[str, Any]:
    """Rounds must compare with each other. The trainer's arguments may change, to mend a failure."""
    sections = ("search.", "train.mix.", *(["worlds."] if settings.play.worlds else []))
    return {name: value for name, value in dotted(settings) if name in _FIXED or name.startswith(sections)}


def _fixed_inputs(inputs: Inputs) -> dict[str, Any]:
    rows = [(each.prompt.question, each.prompt.options, each.answer) for each in inputs.forgetting]
    return {"the valid questions' hash": inputs.valid_hash, "the forgetting file's hash": digest(rows)}


@dataclass(frozen=True)
class _Rounds:
    table: Table
    inputs: Inputs
    start: float

    async def play(self, name: Name) -> None:
        await self.table.hosts.restarting(lambda: self.table.play(name))

    async def play_all(self, afresh: bool) -> str:
        """Returns why no more were played."""
        game, play = self.table.game, self.table.settings.play
        while True:
            played = len(game.rounds()) - 1
            self._prune()
            name: Name = CONTROL if play.control and played and not game.round(CONTROL) else played + 1
            if name != CONTROL and played >= play.rounds:
                return "The rounds that were asked for are played."
            if name != CONTROL and played - game.best() >= play.patience:
                return "Valid accuracy stopped rising. A higher --patience goes on."
            if afresh:
                self.table.set_aside(name)
                afresh = False
            if not await self._play_in_time(name, played):
                if not played:
                    log.warning("No round finished in time, so the untouched model answers the test set.")
                return "The time limit left no room for another round. A rerun goes on from here."

    async def _play_in_time(self, name: Name, played: int) -> bool:
        """A round that overruns its estimate is stopped, with its work saved, to make room for the end."""
        game, hours = self.table.game, self.table.settings.play.hours
        if hours is None:
            await self.play(name)
            return True
        left, reserve = 3600 * hours - (time.monotonic() - self.start), self._final_seconds()
        log.info("%.1f hours are left, and %.1f of them are kept for the end.", left / 3600, reserve / 3600)
        room = left - reserve
        expected = game.seconds(played) - game.seconds(name) if played else 0
        if room <= max(0, _MARGIN * expected):
            return False
        try:
            async with asyncio.timeout(room) as deadline:
                await self.play(name)
        except TimeoutError:
            if not deadline.expired():
                raise
        return not deadline.expired()

    def _final_seconds(self) -> float:
        """From the usual validation, since one that was interrupted may seem too slow or too quick."""
        settings, inputs = self.table.settings, self.inputs
        each = (
            median_high(record.valid_seconds for record in self.table.game.rounds()) / inputs.valid_questions
        )
        passes = sum(workflow_cost(workflow, settings) for workflow in settings.play.workflows)
        answering = each * passes * (inputs.valid_questions + inputs.test_questions)
        return _MARGIN * (self.table.hosts.start_seconds + answering)

    def _prune(self) -> None:
        game = self.table.game
        if self.table.settings.play.prune:
            last = len(game.rounds()) - 1
            for number in set(range(1, last)) - {game.best()}:
                if (files := TrainingFiles(game.folder(number))).model.exists():
                    log.info(
                        "Deleting the model of round %d, which is neither the best nor the last.", number
                    )
                    drop_leftovers(files.output)
                    shutil.rmtree(files.model)
