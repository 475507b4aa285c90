"""`explore demo` and `search`, and `split` and `questions`, which prepare their stories."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.api import find_stories, prepare_search, resolve_target
from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, run_stage
from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError
from explore.questions.workspace import Sizes, split_corpus, write_questions
from explore.reports.blocks import counted
from explore.reports.costs import present_dry_run
from explore.reports.hardness import present_search
from explore.reports.summary import summarise
from explore.reports.terminal import view_demo
from explore.runs.run import Run
from explore.search.stage import METHOD, SearchJob, default_run, estimate_search, search_corpus
from explore.search.strategies import STRATEGIES
from explore.search.worker import ask_kept_by_number

STRATEGY = Flag("--strategy NAME", "search.strategy", f"One of {', '.join(STRATEGIES)}.")
# The smallest model we know that reads a story. A smaller one gets the plain questions wrong too.
_DEMO_CONFIG = "granite"
# Of the bundled stories, it answers this one's plain questions best.
_DEMO_STORY = 1
# Questions about one state have the shortest prompts.
_DEMO_SEARCH = {"budget": 50, "keep": 5, "types": {"type_a_what": 1}}


@takes(options.TARGET)
def demo(flags: Flags, config: options.Config = None, run: options.RunDir = None) -> None:
    if not (flags or config):
        console.note("The demo's model is a download of 5 GB, and takes 5 to 11 GB of memory.")
        config = _DEMO_CONFIG
    given = load_settings(config, {**flags, "limit": 1}, {"search": _DEMO_SEARCH})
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


@takes(
    Flag("--budget N", "search.budget", "The most prompts to score for one story."),
    Flag("--keep K", "search.keep", "Items to keep for each story.", "min(10, N/10)"),
    STRATEGY,
    Flag(
        "--shortcut-proof/--allow-shortcuts",
        "search.shortcut_proof",
        "Whether to keep options from giving the answer away.",
        "shortcut-proof",
    ),
    Flag(
        "--composed/--by-number",
        "search.composed",
        "Whether a question may find its scenario by a quote or a state, and by steps from it.",
        "composed",
    ),
    options.TARGET,
    options.SCORING,
    options.COLUMNS,
    options.TOKEN_LIMIT,
    *options.RAY,
    options.SEED,
    options.LIMIT,
)
def search(
    flags: Flags,
    stories: Annotated[
        Path | None,
        Argument(
            metavar="[STORIES]",
            help="A workspace (its train/ is used), trials, DynToM.json, or a table of questions.",
            show_default="the bundled stories",
        ),
    ] = None,
    run: options.RunDir = None,
    after: Annotated[
        Path | None,
        Option(metavar="RUN", help="A judged run. Its written distractors and its rulings carry over."),
    ] = None,
    dry_run: options.DryRun = False,
    config: options.Config = None,
) -> None:
    source = SearchJob(find_stories(stories), Run.open(after) if after else None)
    settings, directory = run_stage(lambda _: prepare_search(source, run, config, flags, dry_run))
    if dry_run:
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


@takes(options.SEED, options.LIMIT)
def split(
    flags: Flags,
    corpus: Annotated[Path, Argument(metavar="CORPUS", help="DynToM in any of its forms.")],
    out: Annotated[Path, Option(metavar="WORKSPACE", help="A new folder for the workspace.")],
    valid: Annotated[int | None, Option(min=0, help="Stories for valid/.", show_default="5%")] = None,
    test: Annotated[int | None, Option(min=0, help="Stories for test/.", show_default="5%")] = None,
    reference: Annotated[int | None, Option(min=0, help="Stories for reference/.", show_default="3")] = None,
) -> None:
    settings = load_settings(None, flags)
    written = split_corpus(corpus, out, Sizes(valid, test, reference), settings.seed, settings.limit)
    sizes = ", ".join(f"{count} {name}" for name, count in written.counts.items())
    console.say(f"Wrote {out}: {sizes}. Skipped {counted(len(written.skipped), 'story')}.")


@takes(options.SEED, options.LIMIT)
def questions(
    flags: Flags,
    out: Annotated[
        Path, Option(metavar="DIR", help="A new folder, or the stories' own to add the files that they lack.")
    ],
    stories: Annotated[
        Path | None,
        Argument(
            metavar="[STORIES]",
            help="A workspace (its train/ is used), a folder of trials, one trial, or DynToM.json.",
            show_default="the bundled stories",
        ),
    ] = None,
    shortcut_proof: Annotated[
        bool, Option("--shortcut-proof", help="Write options that do not give the answer away.")
    ] = False,
    config: options.Config = None,
) -> None:
    settings = load_settings(config, flags)
    if settings.limit and "limit" not in flags:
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
