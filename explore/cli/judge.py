"""`explore judge`."""

import shlex
from typing import TYPE_CHECKING, Annotated

from typer import Option

from explore.cli import options

if TYPE_CHECKING:
    from explore.runs.run import Run


def judge(
    run: options.RunPath,
    model: options.JudgeName = None,
    target: options.MovedTarget = None,
    planted: Annotated[
        int | None, Option(metavar="N", help="Planted items of each kind, for each type.", show_default="30")
    ] = None,
    override_gate: Annotated[
        bool, Option("--override-gate", help="Let a judge that fails reject items; the rest are unverified.")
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
    from explore.judge.cost import judging_cost
    from explore.judge.stage import GateError, Start, check_judging, judge_run
    from explore.reports.costs import dry_run_blocks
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
    start = Start(override_gate, afresh)
    if dry_run:
        settings, _ = check_judging(directory, settings, start)
        costs, assumed = (
            judging_cost(directory, settings, afresh),
            "no repairs or second attempts, short replies",
        )
        console.show(dry_run_blocks(costs, assumed, settings.token_limit))
        return
    try:
        run_stage(lambda progress: judge_run(directory, settings, start, progress))
    except GateError:
        if gate := directory.gate():
            console.show(gate_blocks(gate))
        raise
    console.show(judging_blocks(summarise_judging(directory)))
    console.say(f"\n{_next_steps(directory)}")


def _next_steps(run: "Run") -> str:
    from explore.export.dataset_card import is_for_testing

    path = shlex.quote(str(run.path))
    if not any(verdict.accepted for judgement in run.judgements() for verdict in judgement.verdicts):
        return (
            f"No judged item is left to train on or export. Read the judge's reasons with `explore review "
            f"{path}`, and overrule it there if it is wrong. Or judge again with a stronger --judge and "
            "--afresh, or search other stories."
        )
    hardness = f"See how hard they are now:  explore report {path}"
    if is_for_testing(run.table_sources()):
        return f"{hardness}\nExport them:  explore export {path} --out items.jsonl"
    return f"{hardness}\nTrain on them:  explore train {path}"
