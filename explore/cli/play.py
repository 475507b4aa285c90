"""`explore play`."""

from typing import Annotated

from typer import Exit, Option

from explore.cli.options import (
    Config,
    Control,
    Executor,
    Forgetting,
    JudgeName,
    Manage,
    Prune,
    RoundLimit,
    Rounds,
    RunDir,
    Seed,
    Target,
    WithWorlds,
    Workers,
    Workspace,
)

SERVE_NEXT = 3


def play(
    workspace: Workspace = None,
    rounds: Rounds = None,
    run: RunDir = None,
    target: Target = None,
    judge: JudgeName = None,
    budget: Annotated[int | None, Option(metavar="N", help="The search's budget for each story.")] = None,
    manage: Manage = None,
    time_limit: Annotated[
        str | None,
        Option(metavar="TIME", help="For this command, final inference included, as in 47h or 90m."),
    ] = None,
    patience: Annotated[
        int | None, Option(metavar="N", help="Stop after so many rounds with no new best.", show_default="1")
    ] = None,
    control: Control = False,
    worlds: WithWorlds = False,
    forgetting: Forgetting = None,
    prune: Prune = False,
    override_gate: Annotated[bool, Option("--override-gate", help="Go on with a judge that fails.")] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Start the unfinished round's judging or training again.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and start nothing.")] = False,
    executor: Executor = None,
    workers: Workers = None,
    config: Config = None,
    seed: Seed = None,
    limit: RoundLimit = None,
) -> None:
    """Search, judge, train and validate, round after round, then answer the test set. Rerun to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage, stories_or_examples
    from explore.config import load_settings
    from explore.judge.stage import GateError
    from explore.reports.judging import gate_blocks
    from explore.reports.plan import plan_blocks
    from explore.reports.rounds import game_blocks
    from explore.rounds import play as rounds_of_play
    from explore.rounds.hosting import ServeNextError
    from explore.rounds.plan import make_plan
    from explore.rounds.record import CONTROL, Game
    from explore.runs.run import Run

    flags: dict[str, object] = {
        "target.model": target,
        "judge.model": judge,
        "search.budget": budget,
        "seed": seed,
    }
    flags |= {"limit": limit, "serve.manage": manage, "play.rounds": rounds, "play.time_limit": time_limit}
    flags |= {"play.patience": patience, "play.forgetting": forgetting, "play.control": control or None}
    flags |= {"play.prune": prune or None, "play.override_gate": override_gate or None}
    flags |= {"executor": executor, "ray.workers": workers, "play.worlds": worlds or None}
    settings, source = load_settings(config, flags), stories_or_examples(workspace)
    game = Game(Run(run or rounds_of_play.default_game(source, settings)))
    console.note(
        f"Rounds {settings.play.rounds}, budget {settings.search.budget}, story limit "
        f"{settings.limit or 'none'}, judge {settings.judge.model or 'none'}, run {game.run.path}"
    )
    if dry_run:
        plan = make_plan(source, settings, game.run)
        console.say("\n".join((*plan.commands, "")))
        console.show(plan_blocks(plan))
        return
    try:
        run_stage(lambda progress: rounds_of_play.play(source, settings, game.run, progress, afresh))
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
    console.show(game_blocks(game))
    console.say(f"Wrote {game.run.path / 'test.json'}")
