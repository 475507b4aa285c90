"""`explore play`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from explore.cli import options

if TYPE_CHECKING:
    from explore.rounds.play import PlayJob
    from explore.rounds.record import PlayRun
    from explore.settings.schema import Settings

SERVE_NEXT = 3


def play(
    workspace: options.Workspace = None,
    rounds: options.Rounds = None,
    run: options.RunDir = None,
    target: options.Target = None,
    judge: options.JudgeName = None,
    budget: Annotated[int | None, Option(metavar="N", help="The search's budget for each story.")] = None,
    manage: options.Manage = None,
    time_limit: Annotated[
        str | None,
        Option(metavar="TIME", help="For this command, final inference included, as in 47h or 90m."),
    ] = None,
    deadline: Annotated[
        str | None, Option(metavar="DATE_TIME", help="When all must be done, as in '2030-05-30 18:00'.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Where the best answers go, besides the run's test.json.")
    ] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Run every stage on a few stories, and estimate the whole job.")
    ] = False,
    patience: Annotated[
        int | None, Option(metavar="N", help="Stop after so many rounds with no new best.", show_default="1")
    ] = None,
    control: options.Control = False,
    worlds: options.WithWorlds = False,
    plain_sft: options.PlainSft = None,
    transfer: options.Transfer = None,
    forgetting: options.Forgetting = None,
    columns: options.Columns = None,
    prune: options.Prune = False,
    override_gate: Annotated[bool, Option("--override-gate", help="Go on with a judge that fails.")] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Start the unfinished round's judging or training again.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check the game, print what is left, and stop.")
    ] = False,
    executor: options.Executor = None,
    workers: options.Workers = None,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.RoundLimit = None,
) -> None:
    """Search, judge, train and validate, round after round, then answer the test set. Rerun to resume."""
    from explore.cli import console
    from explore.cli.running import open_game
    from explore.rounds.play import PlayJob
    from explore.stories.columns import parse_column_names

    flags: dict[str, object] = {"target.model": target, "judge.model": judge, "search.budget": budget}
    flags |= {"limit": limit, "serve.manage": manage, "play.rounds": rounds, "play.time_limit": time_limit}
    flags |= {"play.patience": patience, "play.forgetting": forgetting, "play.control": control or None}
    flags |= {"play.prune": prune or None, "play.override_gate": override_gate or None, "seed": seed}
    flags |= {"executor": executor, "ray.workers": workers, "play.worlds": worlds or None}
    flags |= {
        "play.deadline": deadline,
        "play.out": out,
        "play.plain_sft": plain_sft,
        "play.transfer": transfer,
        "columns": parse_column_names(columns),
    }
    source, settings, game = open_game(workspace, run, config, flags)
    hours = settings.play.hours
    job = PlayJob(source, game, afresh, None if hours is None else time.monotonic() + 3600 * hours)
    console.note(
        f"Rounds {settings.play.rounds}, budget {settings.search.budget}, story limit "
        f"{settings.limit or 'none'}, judge {settings.judge.model or 'none'}, run {game.path}"
    )
    if hours is not None and hours <= 0:
        console.note(f"The deadline, {settings.play.deadline}, has passed, so no round is played.", "yellow")
    if dry_run:
        _dry_run(job, settings)
    elif rehearse:
        _rehearse(job, settings)
    else:
        _play(job, settings)


def _dry_run(job: "PlayJob", settings: "Settings") -> None:
    """The plan comes before any fault of this machine, since it may be wanted for another."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.reports.costs import plan_blocks
    from explore.rounds.plan import check_the_way, make_plan
    from explore.rounds.play import check_game

    settings, inputs = run_stage(lambda _: check_game(job, settings), "Stopped.")
    plan = make_plan(job, settings, inputs)
    if plan.commands:
        console.say("\n".join((*plan.commands, "")))
    console.show(plan_blocks(plan))
    run_stage(lambda _: check_the_way(job, settings, inputs), "Stopped.")


def _rehearse(job: "PlayJob", settings: "Settings") -> None:
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.reports.costs import plan_blocks, rehearsal_blocks
    from explore.reports.judging import gate_blocks
    from explore.rounds.plan import make_plan
    from explore.rounds.preflight import read_inputs
    from explore.rounds.rehearsal import rehearsal_game, rehearse

    with _explaining(game := rehearsal_game(job.run), job.afresh):
        rehearsal = run_stage(lambda progress: rehearse(job, settings, progress))
    if (gate := game.folder(1).gate()) and gate.plants:
        console.show(gate_blocks(gate))
    console.show(rehearsal_blocks(rehearsal))
    console.show(plan_blocks(make_plan(job, settings, read_inputs(job.workspace, settings))))


def _play(job: "PlayJob", settings: "Settings") -> None:
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.reports.rounds import game_blocks
    from explore.rounds.play import play as play_rounds
    from explore.rounds.record import PlayRun
    from explore.rounds.rehearsal import speeds_to_plan_with

    speeds = run_stage(lambda progress: speeds_to_plan_with(job, settings, progress))
    with _explaining(game := PlayRun(job.run), job.afresh):
        run_stage(lambda progress: play_rounds(replace(job, speeds=speeds), settings, progress))
    console.show(game_blocks(game))
    console.say(f"Wrote {game.submission.file}")
    if settings.play.out:
        console.say(f"Hand in {settings.play.out}")


@contextmanager
def _explaining(game: "PlayRun", afresh: bool) -> Iterator[None]:
    """Shows what the user needs when a game waits for their server, or stops at the judge's gate."""
    from explore.cli import console
    from explore.judge.stage import GateError
    from explore.reports.judging import gate_blocks
    from explore.rounds.record import CONTROL
    from explore.rounds.serving import ServeNextError

    try:
        yield
    except ServeNextError as waiting:
        console.say(str(waiting))
        if afresh:
            console.say("Leave out --afresh then, or this round starts over again.")
        raise Exit(SERVE_NEXT) from None
    except GateError:
        for name in (CONTROL, len(game.rounds())):
            if (gate := game.folder(name).gate()) and not gate.passed and not game.round(name):
                console.show(gate_blocks(gate))
        raise
