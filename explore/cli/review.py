"""`explore review` writes a page for a reviewer, and imports or undoes their decisions."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from explore.cli import console, options
from explore.cli.running import quote
from explore.core.errors import ExploreError
from explore.reports.blocks import counted
from explore.reports.files import check_page
from explore.reports.judging import assess_review, describe_rulings, summarise_review
from explore.review.decisions import import_decisions
from explore.review.page import write_review_page
from explore.review.rows import list_lines
from explore.rounds.record import searched_run
from explore.runs.run import Run

_SAMPLE = 50
_NEXT_STEP = "Open it, decide, and download the CSV file."


def review(
    run: options.RunPath,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page to write.", show_default="RUN/review.html")
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="Draw a random sample, and hide each key until you have answered.")
    ] = False,
    sample: Annotated[
        int | None, Option(metavar="N", min=1, help="Items in the blind sample.", show_default=str(_SAMPLE))
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Draws the blind sample.", show_default="0")] = None,
    decisions: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Apply the decisions in this CSV or .xlsx file.")
    ] = None,
    overrule: Annotated[
        bool, Option("--overrule", help="Also import decisions that were since overruled or undone.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Take back the last import.")] = False,
) -> None:
    if (sample, seed) != (None, None) and not blind:
        raise BadParameter("--sample and --seed are for the sample that --blind draws. Add --blind.")
    if sum(map(bool, (decisions, undo, out or blind))) > 1:
        raise BadParameter("Write a page, --import or --undo, one at a time.")
    if overrule and not decisions:
        raise BadParameter("--overrule is for the decisions of a file. Add --import FILE.")
    directory = searched_run(given := Run.open(run))
    if decisions:
        _import_file(directory, decisions, overrule)
    elif undo:
        _undo_import(directory)
    else:
        if out:
            given.refuse_to_overwrite(out)
        out = out or directory.path / ("review-blind.html" if blind else "review.html")
        check_page(out)
        count = write_review_page(directory, out, (sample or _SAMPLE) if blind else None, seed or 0)
        console.say(f"Wrote {out}, with {counted(count, 'item')}. {_NEXT_STEP}")
        console.say(f"\nThen apply it:  explore review {quote(directory.path)} --import FILE.csv")


def _import_file(run: Run, file: Path, overrule: bool) -> None:
    done = import_decisions(run, file, overrule)
    console.say(f"Imported {counted(done.rulings.total(), 'decision')}: {describe_rulings(done.rulings)}.")
    others = (
        ("Decisions that already stood", done.unchanged, ()),
        ("Rows with no decision", done.undecided, ()),
        ("Earlier decisions that they replace", len(done.replaced), done.replaced),
        ("Old decisions that were not imported, as they need --overrule", len(done.outdated), done.outdated),
        ("Of those, counted for the label error rate all the same", done.blind_only, ()),
    )
    for name, count, lines in others:
        if count:
            console.say(f"{name}: {count:,}.\n{list_lines(lines)}".strip())
    if done.rulings.total() or done.blind_only:
        _show_standing(run)
        console.say(f"\nTo take this back:  explore review {quote(run.path)} --undo")


def _undo_import(run: Run) -> None:
    with run.locked():
        undone = run.reviews.undo()
    if undone is None:
        raise ExploreError(f"{run.path} has no import to undo.")
    console.say(f"Took back {counted(len(undone.reviews), 'decision')} from {undone.source}.")
    _show_standing(run)


def _show_standing(run: Run) -> None:
    console.show(assess_review(summarise_review(run)))
    if run.training.report.exists():
        console.note(
            "The run's training began before this. `explore train --afresh` starts it again.", "yellow"
        )
