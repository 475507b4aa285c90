"""`explore show` and `explore export`: the commands that read a run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli.options import RunPath
from explore.errors import ExploreError

_NAMES_SHOWN = 10


class Format(StrEnum):
    items = "items"


def show(
    run: RunPath,
    story: Annotated[str, Argument(metavar="STORY", help="A story's id, such as trial54.")],
    question: Annotated[
        str | None, Argument(metavar="[QUESTION]", help="A kept question's id, such as type_d_why_3.")
    ] = None,
) -> None:
    """Show a story's kept items, or one item and how it was found."""
    from explore.cli.console import out
    from explore.reports.terminal import item_view, story_view
    from explore.runs.run import Run

    directory = Run.open(run)
    if story not in (ids := directory.story_ids()):
        more = f" and {len(ids) - _NAMES_SHOWN} more" if len(ids) > _NAMES_SHOWN else ""
        raise ExploreError(
            f"{run} has no story '{story}'. It has {', '.join(ids[:_NAMES_SHOWN]) or 'none'}{more}."
        )
    result = directory.result(story)
    items = {item.id: item for item in result.kept}
    if question is not None and question not in items:
        raise ExploreError(f"'{question}' was not kept for {story}. These were: {', '.join(items)}.")
    out.print(story_view(result) if question is None else item_view(result, items[question]))


def export(
    run: RunPath,
    out: Annotated[Path, Option(metavar="PATH", help="The file to write.")],
    form: Annotated[Format, Option("--format", help="items: JSON Lines of the kept items.")] = Format.items,
) -> None:
    """Write out a run's results. The run need not be finished."""
    from explore.cli.console import note, say
    from explore.reports.export import export_items
    from explore.reports.text import counted
    from explore.runs.run import Run

    directory = Run.open(run)
    count = export_items(directory, out)
    if not directory.status().finished:
        note("The search has not finished, so this holds only the stories that have.", "yellow")
    say(f"Wrote {counted(count, 'item')} to {out}.")
