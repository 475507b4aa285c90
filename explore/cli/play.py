"""`explore play`, and `serve` and `doctor`, which get a machine ready for it."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from explore.api import find_stories
from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import run_stage
from explore.cli.search import STRATEGY
from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError
from explore.core.secrets import without_logins
from explore.judge.stage import GateError
from explore.models.backends import is_served
from explore.models.identity import name_to_serve
from explore.reports.blocks import literal
from explore.reports.costs import present_plan, present_rehearsal, present_verdict
from explore.reports.judging import present_gate
from explore.reports.rounds import present_game
from explore.rounds import serving
from explore.rounds.arm import Arm
from explore.rounds.doctor import Check, check_server, list_checks, run_checks
from explore.rounds.plan import check_the_way, list_obstacles, make_plan
from explore.rounds.play import check_game, default_game
from explore.rounds.play import play as play_rounds
from explore.rounds.preflight import read_inputs
from explore.rounds.record import PlayRun
from explore.rounds.rehearsal import find_speeds, rehearsal_game, rehearse
from explore.rounds.round import PlayJob
from explore.rounds.serving import ServeNextError
from explore.rounds.task import task_settings
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.task import task_at
from explore.system.processes import visible_gpus

SERVE_NEXT = 3
_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}
_GAME_FLAGS = (
    Flag("--rounds R", "play.rounds", "The most rounds to play."),
    options.TARGET,
    options.JUDGE,
    Flag("--manage-servers/--own-servers", "serve.manage", "Whether play starts and stops vLLM, or you do."),
    Flag(
        "--control", "play.control", "Compare each round that trains on searched items with unsearched ones."
    ),
    Flag("--worlds", "play.worlds", "Also search for whole stories in each round."),
    Flag(
        "--plain-sft/--no-plain-sft", "play.plain_sft", "Compare each round with plain SFT on as many tokens."
    ),
    Flag("--fill/--no-fill", "play.fill", "After the rounds, try more in the time that is left."),
    Flag("--transfer PATH", "play.transfer", "Stories with answers, such as ToMi's, to score in each round."),
    Flag("--forgetting FILE", "play.forgetting", "Multiple-choice questions to score in each round."),
    options.COLUMNS,
    Flag("--prune", "play.prune", "Delete models that are neither the best nor the last."),
    Flag("--limit STORIES", "limit", "Stories to search in each round."),
)


@takes(
    *_GAME_FLAGS,
    Flag("--budget N", "search.budget", "The search's budget for each story."),
    STRATEGY,
    Flag(
        "--time-limit TIME",
        "play.time_limit",
        "For this command, final inference included, as in 47h or 90m.",
    ),
    Flag("--deadline DATE_TIME", "play.deadline", "When all must be done, as in '2030-05-30 18:00'."),
    Flag("--out FILE", "play.out", "Where the best answers go, besides the run's test.json."),
    Flag("--patience N", "play.patience", "Stop after so many rounds with no new best."),
    Flag("--override-gate", "play.override_gate", "Go on with a judge that fails."),
    *options.RAY,
    options.SEED,
)
def play(
    flags: Flags,
    workspace: Annotated[
        Path | None,
        Argument(
            metavar="[WORKSPACE]",
            help="A folder with train/, valid/ and test/, or the task's folder with data/ and task/.",
            show_default="the bundled stories",
        ),
    ] = None,
    run: options.RunDir = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Run every stage on a few stories, and estimate the whole job.")
    ] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Start the unfinished round's judging or training again.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the game, print what is left, and stop.")
    ] = False,
    config: options.Config = None,
) -> None:
    source, settings, game = _open_game(workspace, run, config, flags, dry_run)
    hours = settings.play.hours
    job = PlayJob(source, game, afresh, None if hours is None else time.monotonic() + 3600 * hours)
    console.note(
        f"Rounds {settings.play.rounds}, budget {settings.search.budget}, story limit "
        f"{settings.limit or 'none'}, judge {settings.judge.model or 'none'}, run {game.run.path}"
    )
    if hours is not None and hours <= 0:
        console.note(f"The deadline, {settings.play.deadline}, has passed, so no round is played.", "yellow")
    if dry_run:
        _dry_run(job, settings)
    elif rehearse:
        _rehearse(job, settings)
    else:
        _play(job, settings)


def _open_game(
    place: Path | None, run: Path | None, config: str | None, flags: Flags, is_plan: bool = False
) -> tuple[Path, Settings, PlayRun]:
    """Returns the workspace, the settings and the game."""
    task, workspace = place and task_at(place), find_stories(place)
    settings = task_settings(task, config, flags, is_plan) if task else load_settings(config, flags)
    if task and run:
        task.refuse_read_only(run)
    return workspace, settings, PlayRun(Run(run or default_game(workspace, settings)))


def _dry_run(job: PlayJob, settings: Settings) -> None:
    """The plan comes before any fault of this machine, since it may be wanted for another."""
    settings, inputs = run_stage(lambda _: check_game(job, settings), "Stopped.")
    plan = run_stage(lambda _: make_plan(job, settings, inputs), "Stopped.")
    if plan.commands:
        console.say("\n".join((*plan.commands, "")))
    console.show(present_plan(plan))
    run_stage(lambda _: check_the_way(job, settings, inputs), "Stopped.")


def _rehearse(job: PlayJob, settings: Settings) -> None:
    with _explaining(game := rehearsal_game(job.game), job.afresh):
        rehearsal = run_stage(lambda progress: rehearse(job, settings, progress))
    if (gate := game.folder(Arm(1)).gate()) and gate.plants:
        console.show(present_gate(gate))
    console.show(present_rehearsal(rehearsal))
    inputs = read_inputs(job.workspace, settings)
    console.show(present_plan(plan := run_stage(lambda _: make_plan(job, settings, inputs), "Stopped.")))
    console.show(present_verdict(list(list_obstacles(job.game, rehearsal, plan))))


def _play(job: PlayJob, settings: Settings) -> None:
    speeds = run_stage(lambda progress: find_speeds(job, settings, progress))
    with _explaining(job.game, job.afresh):
        run_stage(lambda progress: play_rounds(job, settings, progress, speeds))
    console.show(present_game(job.game))
    console.say(f"Wrote {job.game.submission.file}")
    if settings.play.out:
        console.say(f"Hand in {settings.play.out}")


@contextmanager
def _explaining(game: PlayRun, afresh: bool) -> Iterator[None]:
    """Shows what the user needs when a game waits for their server, or stops at the judge's gate."""
    try:
        yield
    except ServeNextError as waiting:
        console.say(str(waiting))
        if afresh:
            console.say("Leave out --afresh then, or this round starts over again.")
        raise Exit(SERVE_NEXT) from None
    except GateError:
        for arm in game.begun("round", "control"):
            if (gate := game.folder(arm).gate()) and not gate.passed and not game.round(arm):
                console.show(present_gate(gate))
        raise


def serve(
    which: Annotated[serving.ServedRole, Argument(metavar="target|judge", help="Whose servers to start.")],
    model: Annotated[
        str | None,
        Option(
            "--model", metavar="MODEL", help="The hub name or folder to serve.", show_default="its weights"
        ),
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="The name to serve it under.")] = None,
    host: Annotated[str | None, Option(help="The address to listen on.", show_default="127.0.0.1")] = None,
    logs: Annotated[Path, Option(metavar="DIR", help="Where the servers' logs go.")] = Path("runs/servers"),
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands and start nothing.")] = False,
    config: options.Config = None,
) -> None:
    settings = load_settings(config, {f"{which}.weights": model, "serve.host": host})
    settings = serving.with_address(settings, which)
    weights = serving.weights_of(settings, which)
    served_name = name or serving.section(settings, which).served_name or name_to_serve(weights, weights)
    if (wanted := name_to_serve(weights, served_name)) != served_name:
        raise ExploreError(f"{weights} replaced an earlier fine-tune, so serve it with --name {wanted}.")
    gpus = visible_gpus()
    if dry_run and not gpus and len(assumed := serving.assume_gpus(settings)) > 1:
        gpus = assumed
        console.note(f"No GPU is visible here, so {len(gpus)} are assumed.")
    servers = serving.plan_servers(settings, which, weights, served_name, gpus)
    if dry_run:
        console.say("\n".join(server.shell_line() for server in servers))
        try:
            serving.vllm_executable(settings)
            for server in servers:
                server.check_startable()
        except ExploreError as error:  # The lines may be wanted for another machine.
            console.note(f"Here the command itself would stop: {error}", "yellow")
        return

    async def keep_serving(_: object) -> None:
        async with serving.ModelServers(settings, logs) as running:
            await running.start(which, weights, served_name)
            await running.wait_until_healthy()
            console.say(f"Ready: {','.join(server.url for server in servers)}")
            while not (death := running.find_death()):
                await asyncio.sleep(1)
            raise death

    run_stage(keep_serving, "Stopped the servers.")


@takes(*_GAME_FLAGS)
def doctor(
    flags: Flags,
    workspace: Annotated[
        str | None,
        Argument(
            metavar="[WORKSPACE]",
            help="What `play` would be given, or a server's URL to check only that.",
            show_default="the bundled stories",
        ),
    ] = None,
    run: options.RunDir = None,
    config: options.Config = None,
) -> None:
    checks: Mapping[str, Check]
    if is_served(workspace):
        target_settings = load_settings(config, {"target.model": workspace}).target
        checks = {"server": partial(check_server, target_settings)}
    else:
        place = Path(workspace) if workspace else None
        checks = list_checks(*_open_game(place, run, config, flags))

    async def print_checks(_: object) -> bool:
        failed = False
        async for name, (level, detail) in run_checks(checks):
            line = literal(f"{level:<8}", _STYLES[level]) + literal(f"{name}: {without_logins(detail)}")
            console.out.print(line, soft_wrap=True)
            failed |= level == "failed"
        return failed

    if run_stage(print_checks, "Stopped."):
        raise Exit(1)
