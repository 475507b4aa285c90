"""`explore stories`: has the judge write new stories."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, run_stage
from explore.config.loading import Flags, load_settings
from explore.generation.cost import estimate_writing
from explore.generation.stage import WritingJob, write_stories
from explore.reports.costs import present_dry_run, present_writing
from explore.runs.run import Run


@takes(
    Flag("--judge MODEL", "judge.model", "The model that writes the stories and checks them."),
    Flag("--limit STORIES", "limit", "Use only the first so many training stories as examples."),
    options.TOKEN_LIMIT,
    *options.RAY,
    options.SEED,
)
def stories(
    flags: Flags,
    workspace: Annotated[
        Path, Argument(metavar="WORKSPACE", help="Real stories. Only training stories serve as examples.")
    ],
    count: Annotated[int, Option(min=1, metavar="N", help="Stories to write. Raising it adds more.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the trials.")],
    aim: Annotated[
        Path | None, Option(metavar="RUN", help="A search. Write more of what its target gets wrong.")
    ] = None,
    dry_run: options.DryRun = False,
    config: options.Config = None,
) -> None:
    settings = load_settings(config, flags, whole=True)
    job = WritingJob(workspace, Run(out), count, Run.open(aim) if aim else None)
    if dry_run:
        costs, assumed = estimate_writing(job, settings), "that every draft passes with no repair"
        console.show(present_dry_run(costs, assumed, settings.token_limit))
        return
    written = run_stage(lambda progress: write_stories(job, settings, progress))
    console.show(present_writing(job.out, written))
    console.say(f"\nSearch them:  explore search {quote(out)}")
