"""`explore worlds`: search for whole stories, retell them, invent settings, and solve other people's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from explore.api import resolve_target
from explore.cli import console, options
from explore.cli.options import given_flags, setting
from explore.cli.running import quote, run_stage
from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.reports.hardness import present_prose, present_search
from explore.reports.scores import present_agreement
from explore.reports.summary import summarise
from explore.runs.run import PROSE, Run
from explore.stories.corpus import refuse_to_overwrite_data
from explore.stories.readers import number_of
from explore.system.files import check_writable, write_json_output
from explore.worlds.solve import solve_file
from explore.worlds.stage import default_run, find_usable_settings, search_worlds
from explore.worlds.writing import retell_run, sample_settings


def _split_list(text: str) -> list[str]:
    return text.casefold().replace(",", " ").split()


def search(
    ctx: Context,
    budget: Annotated[
        int | None, setting("worlds.budget", "N", "The most prompts to score for one story.", "300")
    ] = None,
    stories: Annotated[
        int | None, setting("worlds.stories", "N", "Stories to find. Raising it extends a run.", "10")
    ] = None,
    strategy: Annotated[
        str | None, setting("worlds.strategy", "NAME", "astar, filter or random.", "astar")
    ] = None,
    people: Annotated[int | None, setting("worlds.people", "N", "People in each story.", "3")] = None,
    rooms: Annotated[int | None, setting("worlds.rooms", "N", "Rooms in each story.", "1")] = None,
    actions: Annotated[int | None, setting("worlds.actions", "N", "Key actions in each story.", "3")] = None,
    order: Annotated[
        int | None, setting("worlds.order", "N", "The highest order of belief to ask about.", "2")
    ] = None,
    kinds: Annotated[
        str | None,
        setting(
            "worlds.kinds",
            "LIST",
            "Key actions to allow.",
            "put,carry,change,topic,report,lie",
            parse=_split_list,
        ),
    ] = None,
    require: Annotated[
        str | None,
        setting("worlds.require", "LIST", "Key actions that every story must have.", parse=_split_list),
    ] = None,
    settings_file: Annotated[
        Path | None,
        setting(
            "worlds.settings",
            "FILE",
            "People, rooms, objects and topics.",
            "the bundled ones",
            flag="--settings",
            parse=str,
        ),
    ] = None,
    target: options.Target = None,
    scoring: options.ScoringName = None,
    run: options.RunDir = None,
    executor: options.Executor = None,
    workers: options.Workers = None,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    given = load_settings(config, given_flags(ctx))
    find_usable_settings(how := given.worlds)
    settings = run_stage(lambda _: resolve_target(given, given_flags(ctx)))
    directory = Run(run or default_run(settings))
    console.note(
        f"Searching for {how.stories} stories with {how.strategy} and {settings.target.scoring} scoring: "
        f"budget {how.budget}, people {how.people}, rooms {how.rooms}, key actions {how.actions}, seed "
        f"{settings.seed}, run {directory.path}"
    )
    run_stage(lambda progress: search_worlds(settings, directory, progress))
    console.show(present_search(directory, summarise(directory)))
    path = quote(directory.path)
    console.say(f"\nRead a story:   explore show {path} {next(iter(directory.results))}")
    console.say(f"Browse them:    explore report {path} --html report.html")
    console.say(f"Retell them:    explore worlds prose {path} --judge MODEL")
    console.say(f"Train on them:  explore train {path}")


def prose(
    ctx: Context,
    run: options.RunPath,
    judge: options.Writer = None,
    target: options.MovedTarget = None,
    afresh: options.Afresh = False,
    executor: options.Executor = None,
    workers: options.Workers = None,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    directory = Run.open(run)
    settings = load_settings(config, given_flags(ctx), recorded=directory.settings_for(PROSE))
    run_stage(lambda progress: retell_run(directory, settings, afresh, progress))
    console.show(present_prose(directory))


def settings(
    ctx: Context,
    out: Annotated[Path, Option(metavar="FILE", help="A new JSON file, for --settings.")],
    count: Annotated[int, Option(min=1, metavar="N", help="Settings to write.")] = 20,
    judge: options.Writer = None,
    config: options.Config = None,
    seed: options.Seed = None,
    run: Annotated[Path, Option(metavar="DIR", help="Where to store replies.")] = Path("runs/settings"),
) -> None:
    given = load_settings(config, given_flags(ctx))
    if not given.has_judge:
        raise ExploreError("Settings need a model to invent them. Name one with --judge MODEL.")
    if out.exists():
        raise ExploreError(f"{out} already exists. Choose another --out.")
    check_writable(out)
    places = run_stage(lambda progress: sample_settings(count, Run(run), given, progress))
    write_json_output(out, {"settings": [place.as_json() for place in places]})
    console.say(f"Wrote {len(places)} of {count} model-written settings to {out}.")


def solve(
    file: Annotated[Path, Argument(metavar="FILE", help="Hi-ToM's JSON file, or a .txt file of ToMi's.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write {sample_id: container}.")],
) -> None:
    refuse_to_overwrite_data(out)
    if out.exists() and file.exists() and out.samefile(file):
        raise ExploreError(f"{out} is the input itself. Choose another --out.")
    solved = solve_file(file)
    write_json_output(out, {number_of(asked): answer for _, asked, answer in solved})
    console.show(present_agreement(solved))
    console.say(f"Wrote {out}")
