"""What annotation did, and the scores of replies."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING

from explore.core.stats import ClusteredMean, Difference
from explore.dialogue.annotate import FAILURES_FILE, Annotated
from explore.dialogue.judging import ELSEWHERE, PREFERRED, REPEATED
from explore.reports.blocks import Block, Column, Grid, Note, counted
from explore.reports.scores import list_differences
from explore.stories.story import STATES

if TYPE_CHECKING:
    from explore.dialogue.metrics import ReplyScores

_FAILURES_SHOWN = 5


def annotation_blocks(done: Annotated) -> Iterator[Block]:
    given = f" {counted(done.given, done.unit)} had states already." if done.given else ""
    held_out = f" {done.held_out:,} are held out for testing." if done.held_out else ""
    skipped = f" Skipped {len(done.skipped):,} that could not be read." if done.skipped else ""
    yield Note(f"Model-labelled {counted(done.written, done.unit)}.{given}{held_out}{skipped}")
    if done.failures:
        shown = (f"  {name}: {cause}" for name, cause in islice(done.failures.items(), _FAILURES_SHOWN))
        heading = f"Left out {counted(len(done.failures), done.unit)}, all listed in {FAILURES_FILE}:"
        yield Note.warning("\n".join((heading, *shown)))
    if not done.agreements:
        return
    columns = (Column("nearest", "share"), Column("alike", "share"), Column("elsewhere", "chance"))
    grid = Grid("agreement", ("state", "count", "chance", *columns))
    every = [(story, mark) for story, marks in done.agreements.items() for mark in marks]
    for state in ("all", *STATES):
        marks = [(story, mark) for story, mark in every if state in ("all", mark.state)]
        grid.add(
            state,
            len(marks),
            fmean(mark.chance for _, mark in marks),
            ClusteredMean((story, mark.nearest) for story, mark in marks).share(),
            ClusteredMean((story, mark.alike) for story, mark in marks).share(),
            fmean(mark.alike_elsewhere for _, mark in marks),
            strong=state == "all",
        )
    yield grid
    yield Note.quiet(
        f"Against the true sketches of {counted(len(done.agreements), 'story')}, by shared words, so a "
        "paraphrase can be missed. Nearest: of the true states, it is closest to its own scenario's. "
        "Alike: it says much the same as that. Elsewhere: it does so of another scenario's."
    )


def reply_score_blocks(
    names: Sequence[str], cards: Sequence["ReplyScores"], differences: Mapping[str, Difference]
) -> Iterator[Block]:
    columns = ("metric", "count", Column("value", "number", "Value (95%)"), Column("zero", "number", "All 0"))
    for name, card in zip(names, cards, strict=True):
        if card.turns < card.turns_in_file:
            yield Note.warning(
                f"Partial: only {card.turns:,} of the {card.turns_in_file:,} turns are scored."
            )
        yield Note(
            f"{name}: {counted(card.turns, 'turn')}. Missing, and counted as wrong: {card.missing_replies:,} "
            f"replies and {card.missing_emotions:,} emotions. Cut off: {card.cut_off:,}. "
            "Intervals are by chat.",
            "warning" if card.missing_replies or card.missing_emotions else "plain",
        )
        rows = ((metric, row.value.count, row.value, row.baseline) for metric, row in card.metrics.items())
        yield Grid("metrics", columns, rows)
    if names[1:]:
        yield from paired_blocks(names[0], names[1], differences)


def paired_blocks(first: str, second: str, differences: Mapping[str, Difference]) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the turns that are scored:")
    sides = (Column("first", "number"), Column("second", "number"))
    columns = ("metric", "count", *sides, Column("difference", "number", "Difference (95%)"))
    yield Grid("paired", columns, list_differences(differences))
    planted = [differences[kind].difference for kind in (ELSEWHERE, REPEATED) if kind in differences]
    if PREFERRED in differences and sum(lead.is_above(0) for lead in planted) < 2:
        yield Note.warning(
            "This judge is not shown to prefer a true reply to a planted one, so do not rely on its choices "
            "or ratings. Use a stronger --judge, or more chats if the intervals are wide."
        )
