"""`explore judge`."""

import shlex
from typing import Annotated

from typer import Option

from explore.cli import options


def judge(
    run: options.RunPath,
    model: options.JudgeName = None,
    target: options.MovedTarget = None,
    planted: Annotated[
        int | None, Option(metavar="N", help="Planted items of each kind, for each type.", show_default="30")
    ] = None,
    override_gate: Annotated[
        bool, Option("--override-gate", help="Go on with a judge that fails; its items are unverified.")
    ] = False,
    write_distractors: Annotated[
        int | None, Option(metavar="N", help="New distractors to write for each kept question.")
    ] = None,
    published: Annotated[
        bool, Option("--published", help="Judge the published-style questions too, which training uses.")
    ] = False,
    afresh: options.Afresh = False,
    dry_run: options.DryRun = False,
    token_limit: options.TokenLimit = None,
    executor: options.Executor = None,
    workers: options.Workers = None,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    """Verify a run's kept items, repair them and write rationales. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import continued_settings
    from explore.export.origins import is_for_testing
    from explore.judge.cost import judging_cost
    from explore.judge.stage import GateError, Start, judge_run
    from explore.reports.cost import cost_blocks
    from explore.reports.judging import gate_blocks, judging_blocks, summarise_judging
    from explore.runs.run import Run

    directory = Run.open(run)
    flags: dict[str, object] = {"judge.model": model, "target.model": target, "seed": seed, "limit": limit}
    flags |= {
        "judge.planted": planted,
        "judge.write_distractors": write_distractors,
        "token_limit": token_limit,
    }
    flags |= {"executor": executor, "ray.workers": workers, "judge.published": published or None}
    settings = continued_settings(directory.settings_for("judge"), config, flags)
    if not settings.has_judge:
        console.note(
            "There is no judge, so the answers stand unchecked. Name one with --judge MODEL.", "yellow"
        )
    if dry_run:
        costs, assumed = (
            judging_cost(directory, settings, afresh),
            "no repairs or second attempts, short replies",
        )
        console.show(cost_blocks(costs, assumed, settings.token_limit))
        return
    try:
        run_stage(lambda progress: judge_run(directory, settings, Start(override_gate, afresh), progress))
    except GateError:
        if gate := directory.gate():
            console.show(gate_blocks(gate))
        raise
    console.show(judging_blocks(summarise_judging(directory)))
    if is_for_testing(directory.table_sources()):
        console.say(f"\nExport them:  explore export {shlex.quote(str(run))} --out items.jsonl")
    else:
        console.say(f"\nTrain on them:  explore train {shlex.quote(str(run))}")
