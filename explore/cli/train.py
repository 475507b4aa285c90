"""`explore train`."""

import shlex
from typing import Annotated

from typer import Option

from explore.cli.options import Afresh, Config, Limit, RunPath, Seed


def train(
    run: RunPath,
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="The folder or hub name to start from.",
            show_default="the target",
        ),
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="full, lora, cpu or cpu-lora.", show_default="by the GPUs")
    ] = None,
    overlay: Annotated[
        str | None, Option(metavar="YAML", help="Your LLaMA-Factory YAML, to lay over the recipe.")
    ] = None,
    script: Annotated[
        str | None, Option(metavar="FILE", help="Your training script, to run in place of LLaMA-Factory.")
    ] = None,
    executable: Annotated[str | None, Option(metavar="FILE", help="Where llamafactory-cli is.")] = None,
    worlds: Annotated[
        list[str] | None,
        Option(metavar="RUN", help="A run of `explore worlds` to train on too. Can be repeated."),
    ] = None,
    afresh: Afresh = False,
    config: Config = None,
    seed: Seed = None,
    limit: Limit = None,
) -> None:
    """Fine-tune on a judged run with LLaMA-Factory. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config import continued_settings
    from explore.reports.text import duration
    from explore.reports.training import data_view
    from explore.runs.run import Run, read_record
    from explore.runs.training import DataReport, TrainingFiles
    from explore.train.factory import Nodes
    from explore.train.stage import Lesson, train_run

    directory = Run.open(run)
    flags: dict[str, object] = {"train.model": model, "train.recipe": recipe, "train.overlay": overlay}
    flags |= {"train.script": script, "train.executable": executable, "seed": seed, "limit": limit}
    flags |= {"train.worlds": worlds or None}
    settings = continued_settings(directory.search_settings(), config, flags)
    run_stage(lambda progress: train_run(Lesson(directory, afresh), settings, progress))
    if Nodes.from_environment().rank:
        return
    files = TrainingFiles(directory)
    console.out.print(data_view(read_record(files.report, DataReport)))
    console.say(f"Trained in {duration(directory.status('train').seconds)}. The model is in {files.model}")
    console.say(
        f"\nAnswer with it:  explore infer TEST --model {shlex.quote(str(files.model))} --out test.json"
    )
