"""`explore worlds`: search for whole stories, retell them, invent settings, and solve other people's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.api import resolve_target
from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, run_stage
from explore.config.loading import Flags, load_settings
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

_WRITER = Flag("--judge MODEL", "judge.model", "A server's URL, a hub name or a folder.")


def _split_list(text: str) -> list[str]:
    return text.casefold().replace(",", " ").split()


@takes(
    Flag("--budget N", "worlds.budget", "The most prompts to score for one story."),
    Flag("--stories N", "worlds.stories", "Stories to find. Raising it extends a run."),
    Flag("--strategy NAME", "worlds.strategy", "astar, filter or random."),
    Flag("--people N", "worlds.people", "People in each story."),
    Flag("--rooms N", "worlds.rooms", "Rooms in each story."),
    Flag("--actions N", "worlds.actions", "Key actions in each story."),
    Flag("--order N", "worlds.order", "The highest order of belief to ask about."),
    Flag("--kinds LIST", "worlds.kinds", "Key actions to allow.", parse=_split_list),
    Flag("--require LIST", "worlds.require", "Key actions that every story must have.", parse=_split_list),
    Flag("--settings FILE", "worlds.settings", "People, rooms, objects and topics.", "the bundled ones"),
    options.TARGET,
    options.SCORING,
    *options.RAY,
    options.SEED,
)
def search(flags: Flags, run: options.RunDir = None, config: options.Config = None) -> None:
    given = load_settings(config, flags)
    find_usable_settings(how := given.worlds)
    settings = run_stage(lambda _: resolve_target(given, flags))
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


@takes(_WRITER, options.MOVED_TARGET, *options.RAY, options.SEED, options.LIMIT)
def prose(
    flags: Flags, run: options.RunPath, afresh: options.Afresh = False, config: options.Config = None
) -> None:
    directory = Run.open(run)
    settings = load_settings(config, flags, recorded=directory.settings_for(PROSE))
    run_stage(lambda progress: retell_run(directory, settings, afresh, progress))
    console.show(present_prose(directory))


@takes(_WRITER, options.SEED)
def settings(
    flags: Flags,
    out: Annotated[Path, Option(metavar="FILE", help="A new JSON file, for --settings.")],
    count: Annotated[int, Option(min=1, metavar="N", help="Settings to write.")] = 20,
    config: options.Config = None,
    run: Annotated[Path, Option(metavar="DIR", help="Where to store replies.")] = Path("runs/settings"),
) -> None:
    given = load_settings(config, flags)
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
