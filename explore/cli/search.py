"""`explore demo` and `search`, and `split` and `questions`, which prepare their stories."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from explore.api import find_stories, prepare_search, resolve_target
from explore.cli import console, options
from explore.cli.options import given_flags, setting
from explore.cli.running import quote, run_stage
from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.questions.workspace import Sizes, split_corpus, write_questions
from explore.reports.blocks import counted
from explore.reports.costs import present_dry_run
from explore.reports.hardness import present_search
from explore.reports.summary import summarise
from explore.reports.terminal import view_demo
from explore.runs.run import Run
from explore.search.stage import METHOD, SearchJob, check_search, default_run, estimate_search, search_corpus
from explore.search.strategies import STRATEGIES
from explore.search.worker import ask_kept_by_number

# The smallest model we know that reads a story. A smaller one gets the plain questions wrong too.
_DEMO_CONFIG = "granite"
# Of the bundled stories, it answers this one's plain questions best.
_DEMO_STORY = 1
# Questions about one state have the shortest prompts.
_DEMO_SEARCH = {"budget": 50, "keep": 5, "types": {"type_a_what": 1}}


def demo(target: options.Target = None, config: options.Config = None, run: options.RunDir = None) -> None:
    if not (target or config):
        console.note("The demo's model is a download of 5 GB, and takes 5 to 11 GB of memory.")
        config = _DEMO_CONFIG
    given = load_settings(config, {"target.model": target, "limit": 1}, {"search": _DEMO_SEARCH})
    settings = run_stage(lambda _: resolve_target(given, {}))
    source = SearchJob(find_stories(None), start=_DEMO_STORY, from_plain=True)
    default = default_run(source, settings)
    directory = Run(run or default.with_name(f"demo{METHOD}-{default.name}"))

    run_stage(lambda progress: search_corpus(source, settings, directory, progress))
    result = next(iter(directory.results.values()))
    if result.trained_on:
        raise ExploreError(
            "The target was trained on all the bundled stories, so they show nothing. Search others."
        )
    plain = run_stage(lambda _: ask_kept_by_number(directory, result, settings))
    console.say(f"Target {settings.target.model}, {settings.target.scoring} scoring.\n")
    console.out.print(view_demo(result, plain))
    console.say(f"\nRead the story:  explore show {quote(directory.path)} {result.story.id}")


def search(
    ctx: Context,
    stories: options.StoriesOrTable = None,
    budget: Annotated[
        int | None, setting("search.budget", "N", "The most prompts to score for one story.", "100")
    ] = None,
    keep: Annotated[
        int | None, setting("search.keep", "K", "Items to keep for each story.", "min(10, N/10)")
    ] = None,
    strategy: Annotated[
        str | None, setting("search.strategy", "NAME", f"One of {', '.join(STRATEGIES)}.", "astar")
    ] = None,
    shortcut_proof: Annotated[
        bool | None,
        setting(
            "search.shortcut_proof",
            None,
            "Whether to keep options from giving the answer away.",
            "shortcut-proof",
            flag="--shortcut-proof/--allow-shortcuts",
        ),
    ] = None,
    composed: Annotated[
        bool | None,
        setting(
            "search.composed",
            None,
            "Whether a question may find its scenario by a quote or a state, and by steps from it.",
            "composed",
            flag="--composed/--by-number",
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
    source = SearchJob(find_stories(stories), Run.open(after) if after else None)
    settings, directory = run_stage(lambda _: prepare_search(source, run, config, given_flags(ctx), dry_run))
    if dry_run:
        check_search(source, settings, directory)
        costs = run_stage(lambda _: estimate_search(source, settings, directory))
        console.show(present_dry_run(costs, "that no search ends early", settings.token_limit))
        return
    console.note(
        f"Searching with {settings.search.strategy} and {settings.target.scoring} scoring: budget "
        f"{settings.search.budget}, keep {settings.search.kept}, story limit {settings.limit or 'none'}, "
        f"seed {settings.seed}, run {directory.path}"
    )
    run_stage(lambda progress: search_corpus(source, settings, directory, progress))
    model, how = settings.target, settings.search
    console.say(f"Target {model.model}, {model.scoring} scoring, {how.strategy}, budget {how.budget}.")
    console.show(present_search(directory, summarise(directory)))
    path = quote(directory.path)
    console.say(f"\nRead the items:  explore show {path} {shlex.quote(next(iter(directory.results)))}")
    console.say(f"Browse them:     explore report {path} --html report.html")
    console.say(f"Export them:     explore export {path} --format items --out items.jsonl")
    if directory.kind.has_own_questions and not after:
        console.say(f"Judge them:      explore judge {path} --judge MODEL --write-distractors 4")
        console.say(f"Then harden them with what it wrote: search again with --after {path} and a new --run.")
    else:
        console.say(f"Judge them:      explore judge {path} --judge MODEL")


def split(
    ctx: Context,
    corpus: Annotated[Path, Argument(metavar="CORPUS", help="DynToM in any of its forms.")],
    out: Annotated[Path, Option(metavar="WORKSPACE", help="A new folder for the workspace.")],
    valid: Annotated[int | None, Option(min=0, help="Stories for valid/.", show_default="5%")] = None,
    test: Annotated[int | None, Option(min=0, help="Stories for test/.", show_default="5%")] = None,
    reference: Annotated[int | None, Option(min=0, help="Stories for reference/.", show_default="3")] = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    settings = load_settings(None, given_flags(ctx))
    written = split_corpus(corpus, out, Sizes(valid, test, reference), settings.seed, settings.limit)
    sizes = ", ".join(f"{count} {name}" for name, count in written.counts.items())
    console.say(f"Wrote {out}: {sizes}. Skipped {counted(len(written.skipped), 'story')}.")


def questions(
    ctx: Context,
    out: Annotated[
        Path, Option(metavar="DIR", help="A new folder, or the stories' own to add the files that they lack.")
    ],
    stories: options.Stories = None,
    shortcut_proof: Annotated[
        bool, Option("--shortcut-proof", help="Write options that do not give the answer away.")
    ] = False,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    settings = load_settings(config, given_flags(ctx))
    if settings.limit and limit is None:
        console.note(f"Story limit {settings.limit}, from {config}.")
    written = write_questions(find_stories(stories), out, settings.seed, settings.limit, shortcut_proof)
    counts = written.counts
    console.say(
        f"Wrote {counts['questions']:,} questions about {counted(counts['stories'], 'story')} "
        f"to {out}. Skipped {counted(len(written.skipped), 'story')}."
    )
    if counts["untouched"]:
        console.say(f"Left the question files of {counted(counts['untouched'], 'story')} as they are.")
    if shortcut_proof:
        left_out = counts["possible"] - counts["questions"]
        console.say(f"Left out {counted(left_out, 'question')} to keep the set fair.")
