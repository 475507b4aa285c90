"""`explore search`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from explore.cli import options
from explore.core.errors import ModelError


def search(
    stories: options.StoriesOrTable = None,
    budget: Annotated[
        int | None, Option(metavar="N", help="The most prompts to score for one story.", show_default="100")
    ] = None,
    keep: Annotated[
        int | None, Option(metavar="K", help="Items to keep for each story.", show_default="min(10, N/10)")
    ] = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="One of {strategies}.", show_default="astar")
    ] = None,
    shortcut_proof: Annotated[
        bool | None,
        Option(
            "--shortcut-proof/--allow-shortcuts",
            help="Whether to keep options from giving the answer away.",
            show_default="shortcut-proof",
        ),
    ] = None,
    composed: Annotated[
        bool | None,
        Option(
            "--composed/--by-number",
            help="Whether a question may find its scenario by a quote or a state, and by steps from it.",
            show_default="composed",
        ),
    ] = None,
    target: options.Target = None,
    scoring: options.ScoringName = None,
    run: options.RunDir = None,
    after: Annotated[
        Path | None,
        Option(metavar="RUN", help="A judged run. Its written distractors and its rulings carry over."),
    ] = None,
    columns: options.Columns = None,
    dry_run: options.DryRun = False,
    token_limit: options.TokenLimit = None,
    executor: options.Executor = None,
    workers: options.Workers = None,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    """Search each story for the target's hardest questions. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage, settle_target, stories_or_examples
    from explore.config.loading import load_settings
    from explore.reports.costs import dry_run_blocks
    from explore.reports.hardness import search_blocks
    from explore.reports.summary import summarise
    from explore.runs.run import Run
    from explore.search.cost import search_cost
    from explore.search.stage import SearchJob, check_search, default_run, search_corpus
    from explore.stories.columns import parse_column_names

    flags: dict[str, object] = {"search.budget": budget, "search.keep": keep, "search.strategy": strategy}
    flags |= {"target.model": target, "target.scoring": scoring, "seed": seed, "limit": limit}
    flags |= {"executor": executor, "ray.workers": workers, "token_limit": token_limit}
    flags |= {"columns": parse_column_names(columns), "search.composed": composed}
    settings = load_settings(config, flags | {"search.shortcut_proof": shortcut_proof})
    source = SearchJob(stories_or_examples(stories), Run.open(after) if after else None)
    try:
        settings = settle_target(settings, keep_scoring=scoring is not None)
    except ModelError as error:
        if not dry_run:  # That needs the server only to find a run that has begun.
            raise
        console.note(f"The search itself would stop: {error}", "yellow")
    directory = Run(run or default_run(source, settings))
    if dry_run:
        check_search(source, settings, directory)
        costs = search_cost(source, settings, directory)
        console.show(dry_run_blocks(costs, "that no search ends early", settings.token_limit))
        return
    console.note(
        f"Searching with {settings.search.strategy} and {settings.target.scoring} scoring: budget "
        f"{settings.search.budget}, keep {settings.search.kept}, story limit {settings.limit or 'none'}, "
        f"seed {settings.seed}, run {directory.path}"
    )
    run_stage(lambda progress: search_corpus(source, settings, directory, progress))
    model, how = settings.target, settings.search
    console.say(f"Target {model.model}, {model.scoring} scoring, {how.strategy}, budget {how.budget}.")
    console.show(search_blocks(directory, summary := summarise(directory)))
    path = shlex.quote(str(directory.path))
    console.say(f"\nRead the items:  explore show {path} {shlex.quote(directory.story_ids()[0])}")
    console.say(f"Browse them:     explore report {path} --html report.html")
    console.say(f"Export them:     explore export {path} --format items --out items.jsonl")
    if summary.sources and not after:
        console.say(f"Judge them:      explore judge {path} --judge MODEL --write-distractors 4")
        console.say(f"Then harden them with what it wrote: search again with --after {path} and a new --run.")
    else:
        console.say(f"Judge them:      explore judge {path} --judge MODEL")
