"""`explore train`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from explore.cli import options
from explore.core.errors import ExploreError

if TYPE_CHECKING:
    from explore.runs.run import Run


def train(
    run: options.RunPath,
    model: options.BaseModel = None,
    recipe: options.RecipeName = None,
    overlay: options.Overlay = None,
    script: options.Script = None,
    executable: options.Executable = None,
    worlds: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="A run of `explore worlds` to train on too. Can be repeated."),
    ] = None,
    state: Annotated[
        str | None,
        Option(
            metavar="NAME", help="For annotated chats: belief, emotion or intent.", show_default="all three"
        ),
    ] = None,
    afresh: options.Afresh = False,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    """Fine-tune on a judged run, or on annotated chats, with LLaMA-Factory. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import continued_settings, tuning_settings
    from explore.dialogue.training import train_states
    from explore.rounds.record import matched_round
    from explore.runs.run import SOURCE, Run
    from explore.train.stage import TrainJob, train_run

    directory, flags = Run.open(run), training_flags(model, recipe, overlay, script, executable)
    flags |= {"train.worlds": worlds or None, "seed": seed, "limit": limit}
    if directory.is_annotated():
        settings = tuning_settings(
            directory.manifest().stages[SOURCE].settings, config, flags | {"train.state": state}
        )
        run_stage(lambda progress: train_states(directory, settings, afresh, progress))
        if folder := report_training(directory, "chat"):
            console.say(
                f"\nReply with it:  explore reply {shlex.quote(str(run))} --model MODEL --states-from "
                f"{shlex.quote(str(folder))}"
            )
        return
    if state:
        raise ExploreError("--state is for chats that `explore annotate` wrote.")
    settings = continued_settings(directory.search_settings(), config, flags)
    job = TrainJob(directory, afresh, matched_round(directory))
    run_stage(lambda progress: train_run(job, settings, progress))
    if folder := report_training(directory):
        console.say(
            f"\nAnswer with it:  explore infer TEST --model {shlex.quote(str(folder))} --out test.json"
        )


def training_flags(*values: str | None) -> dict[str, object]:
    names = ("model", "recipe", "overlay", "script", "executable")
    return {f"train.{name}": value for name, value in zip(names, values, strict=True)}


def report_training(run: "Run", unit: str = "story") -> Path | None:
    """The model's folder, on the first node."""
    from explore.cli import console
    from explore.models.identity import name_to_serve
    from explore.reports.blocks import duration
    from explore.reports.training import training_blocks
    from explore.runs.training import DataReport, TrainingFiles
    from explore.system.files import read_record
    from explore.train.llamafactory import Nodes

    if Nodes.from_environment().rank:
        return None
    files = TrainingFiles(run)
    console.show(training_blocks(read_record(files.report, DataReport), unit))
    console.say(f"Trained in {duration(run.status('train').seconds)}. The model is in {files.model}")
    if (name := name_to_serve(str(files.model), "tuned")) != "tuned":
        console.say(f"It replaces an earlier one, so serve it anew with:  --served-model-name {name}")
    return files.model
