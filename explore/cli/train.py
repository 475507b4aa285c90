"""`explore judge` and `explore train`, the stages that follow a search."""

from pathlib import Path
from typing import Annotated

from typer import Option

from explore.api import prepare_judging
from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, run_stage
from explore.config.loading import Flags, load_settings, load_tuning_settings
from explore.core.errors import ExploreError
from explore.dialogue.states import train_states
from explore.export.dataset_card import is_for_testing
from explore.judge.cost import estimate_judging
from explore.judge.stage import GateError, Start, check_judging, judge_run
from explore.models.identity import name_to_serve
from explore.reports.blocks import duration
from explore.reports.costs import present_dry_run, present_training
from explore.reports.judging import present_gate, present_judging, summarise_judging
from explore.rounds.record import matched_round
from explore.runs.run import SOURCE, Run
from explore.train.llamafactory import Nodes
from explore.train.stage import TrainJob, train_run


@takes(
    options.JUDGE,
    options.MOVED_TARGET,
    Flag("--planted N", "judge.planted", "Planted items of each kind, for each type."),
    Flag(
        "--write-distractors N", "judge.write_distractors", "New distractors to write for each kept question."
    ),
    Flag("--published", "judge.published", "Judge the published-style questions too, which training uses."),
    options.TOKEN_LIMIT,
    *options.RAY,
    options.SEED,
    options.LIMIT,
)
def judge(
    flags: Flags,
    run: options.RunPath,
    override_gate: Annotated[
        bool, Option("--override-gate", help="Let a judge that fails reject items; the rest are unverified.")
    ] = False,
    afresh: options.Afresh = False,
    dry_run: options.DryRun = False,
    config: options.Config = None,
) -> None:
    directory = Run.open(run)
    settings, start = prepare_judging(directory, config, flags), Start(override_gate, afresh)
    if dry_run:
        check_judging(directory, settings, start)
        costs = estimate_judging(directory, settings, afresh)
        console.show(
            present_dry_run(costs, "no repairs or second attempts, short replies", settings.token_limit)
        )
        return
    try:
        run_stage(lambda progress: judge_run(directory, settings, start, progress))
    except GateError:
        if gate := directory.gate():
            console.show(present_gate(gate))
        raise
    console.show(present_judging(summarise_judging(directory)))
    console.say(f"\n{_suggest_next_steps(directory)}")


def _suggest_next_steps(run: Run) -> str:
    path = quote(run.path)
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


@takes(
    *options.TRAINER,
    Flag("--worlds RUN", "train.worlds", "A run of `explore worlds` to train on too. Can be repeated."),
    Flag("--state NAME", "train.state", "For annotated chats: belief, emotion or intent.", "all three"),
    options.SEED,
    options.LIMIT,
)
def train(
    flags: Flags, run: options.RunPath, afresh: options.Afresh = False, config: options.Config = None
) -> None:
    directory = Run.open(run)
    if annotated := directory.stage(SOURCE):
        settings = load_tuning_settings(annotated.settings, config, flags)
        run_stage(lambda progress: train_states(directory, settings, afresh, progress))
        if folder := report_training(directory, "chat"):
            console.say(
                f"\nReply with it:  explore reply {quote(run)} --model MODEL --states-from {quote(folder)}"
            )
        return
    if "train.state" in flags:
        raise ExploreError("--state is for chats that `explore annotate` wrote.")
    settings = load_settings(config, flags, recorded=directory.search_settings())
    job = TrainJob(directory, afresh, matched_round(directory))
    run_stage(lambda progress: train_run(job, settings, progress))
    if folder := report_training(directory):
        console.say(f"\nAnswer with it:  explore infer TEST --model {quote(folder)} --out test.json")


def report_training(run: Run, unit: str = "story") -> Path | None:
    """Prints what was trained on, and returns the model's folder. Other nodes than the first do neither."""
    if Nodes.from_environment().rank:
        return None
    files = run.training
    console.show(present_training(files.read_report(), unit))
    console.say(f"Trained in {duration(run.status('train').seconds)}. The model is in {files.model}")
    if (name := name_to_serve(str(files.model), "tuned")) != "tuned":
        console.say(f"It replaces an earlier one, so serve it anew with:  --served-model-name {name}")
    return files.model
