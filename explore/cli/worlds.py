"""`explore worlds`: search for whole stories, retell them, invent settings, and solve other people's."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import options
from explore.core.errors import ExploreError


def _number(text: str, default: int) -> object:
    return Option(metavar="N", help=text, show_default=str(default))


def search(
    budget: Annotated[int | None, _number("The most prompts to score for one story.", 300)] = None,
    stories: Annotated[int | None, _number("Stories to find. Raising it extends a run.", 10)] = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="astar, filter or random.", show_default="astar")
    ] = None,
    people: Annotated[int | None, _number("People in each story.", 3)] = None,
    rooms: Annotated[int | None, _number("Rooms in each story.", 1)] = None,
    actions: Annotated[int | None, _number("Key actions in each story.", 3)] = None,
    order: Annotated[int | None, _number("The highest order of belief to ask about.", 2)] = None,
    kinds: Annotated[
        str | None,
        Option(
            metavar="LIST", help="Key actions to allow.", show_default="put,carry,change,topic,report,lie"
        ),
    ] = None,
    require: Annotated[
        str | None, Option(metavar="LIST", help="Key actions that every story must have.")
    ] = None,
    settings_file: Annotated[
        Path | None,
        Option(
            "--settings",
            metavar="FILE",
            help="People, rooms, objects and topics.",
            show_default="the bundled ones",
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
    """Search for stories that the target misreads. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage, settle_target
    from explore.config.loading import load_settings
    from explore.reports.hardness import search_blocks
    from explore.reports.summary import summarise
    from explore.runs.run import Run
    from explore.worlds.stage import default_run, search_worlds, usable_settings

    request: dict[str, object] = {"budget": budget, "stories": stories, "strategy": strategy, "order": order}
    request |= {"people": people, "rooms": rooms, "actions": actions}
    request |= {"kinds": _listed(kinds), "require": _listed(require)}
    flags = {f"worlds.{name}": value for name, value in request.items()}
    flags |= {"worlds.settings": settings_file and str(settings_file), "seed": seed}
    flags |= {"target.model": target, "target.scoring": scoring, "executor": executor, "ray.workers": workers}
    settings = load_settings(config, flags)
    usable_settings(how := settings.worlds)
    settings = settle_target(settings, keep_scoring=scoring is not None)
    directory = Run(run or default_run(settings))
    console.note(
        f"Searching for {how.stories} stories with {how.strategy} and {settings.target.scoring} scoring: "
        f"budget {how.budget}, people {how.people}, rooms {how.rooms}, key actions {how.actions}, seed "
        f"{settings.seed}, run {directory.path}"
    )
    run_stage(lambda progress: search_worlds(settings, directory, progress))
    console.show(search_blocks(directory, summarise(directory)))
    path = shlex.quote(str(directory.path))
    console.say(f"\nRead a story:   explore show {path} {directory.story_ids()[0]}")
    console.say(f"Browse them:    explore report {path} --html report.html")
    console.say(f"Retell them:    explore worlds prose {path} --judge MODEL")
    console.say(f"Train on them:  explore train {path}")


def prose(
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
    """Have the judge retell a run's stories, and measure the target again. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import continued_settings
    from explore.reports.prose import prose_blocks
    from explore.runs.run import PROSE, Run
    from explore.worlds.prose import retell_run

    directory = Run.open(run)
    flags: dict[str, object] = {"judge.model": judge, "target.model": target, "seed": seed, "limit": limit}
    flags |= {"executor": executor, "ray.workers": workers}
    settings = continued_settings(directory.settings_for(PROSE), config, flags)
    run_stage(lambda progress: retell_run(directory, settings, afresh, progress))
    console.show(prose_blocks(directory))


def settings(
    out: Annotated[Path, Option(metavar="FILE", help="A new JSON file, for --settings.")],
    count: Annotated[int, Option(min=1, metavar="N", help="Settings to write.")] = 20,
    judge: options.Writer = None,
    config: options.Config = None,
    seed: options.Seed = None,
    run: Annotated[Path, Option(metavar="DIR", help="Where to store replies.")] = Path("runs/settings"),
) -> None:
    """Have the judge invent and check people, rooms, objects and topics. Rerun the command to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import load_settings
    from explore.runs.run import Run
    from explore.system.files import check_writable
    from explore.system.outputs import write_json_output
    from explore.worlds.setting_generation import sample_settings

    given = load_settings(config, {"judge.model": judge, "seed": seed})
    if not given.has_judge:
        raise ExploreError("Settings need a model to invent them. Name one with --judge MODEL.")
    if out.exists():
        raise ExploreError(f"{out} already exists. Choose another --out.")
    check_writable(out)
    found = run_stage(lambda progress: sample_settings(count, Run(run), given, progress))
    write_json_output(out, {"settings": [each.as_json() for each in found]})
    console.say(f"Wrote {len(found)} of {count} model-written settings to {out}.")


def solve(
    file: Annotated[Path, Argument(metavar="FILE", help="Hi-ToM's JSON file, or a .txt file of ToMi's.")],
    out: Annotated[Path, Option(metavar="FILE", help="Where to write {sample_id: container}.")],
) -> None:
    """Answer a Hi-ToM or ToMi file with the tracker alone."""
    from explore.cli import console
    from explore.reports.scores import agreement_blocks
    from explore.stories.corpus import refuse_to_overwrite_data
    from explore.stories.readers import number_of
    from explore.system.outputs import write_json_output
    from explore.worlds.solve import solve_file

    refuse_to_overwrite_data(out)
    if out.exists() and file.exists() and out.samefile(file):
        raise ExploreError(f"{out} is the input itself. Choose another --out.")
    solved = solve_file(file)
    write_json_output(out, {number_of(asked): answer for _, asked, answer in solved})
    console.show(agreement_blocks(solved))
    console.say(f"Wrote {out}")


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else text.casefold().replace(",", " ").split()
