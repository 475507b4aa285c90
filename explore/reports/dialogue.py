"""What annotation did, and the scores of replies."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING

from explore.core.stats import ClusteredMean, Difference
from explore.dialogue.annotate import FAILURES_FILE, Annotated
from explore.dialogue.judging import ELSEWHERE, PREFERRED, REPEATED
from explore.reports.blocks import CHANCE, COUNT, Block, Column, Grid, Note, counted
from explore.stories.story import STATES

if TYPE_CHECKING:
    from explore.dialogue.metrics import ReplyScores

_FAILURES_SHOWN = 5
_METRIC = Column("metric", "Metric")


def annotation_blocks(done: Annotated) -> Iterator[Block]:
    given = f" {counted(done.given, done.unit)} had states already." if done.given else ""
    held_out = f" {done.held_out:,} are held out for testing." if done.held_out else ""
    skipped = f" Skipped {len(done.skipped):,} that could not be read." if done.skipped else ""
    yield Note(f"Model-labelled {counted(done.written, done.unit)}.{given}{held_out}{skipped}")
    if done.failures:
        shown = (f"  {name}: {cause}" for name, cause in islice(done.failures.items(), _FAILURES_SHOWN))
        heading = f"Left out {counted(len(done.failures), done.unit)}, all listed in {FAILURES_FILE}:"
        yield Note("\n".join((heading, *shown)), "warning")
    if done.agreements:
        yield from _agreement_blocks(done)


def _agreement_blocks(done: Annotated) -> Iterator[Block]:
    nearest = Column("nearest", "Nearest (95%)", "share")
    alike = (Column("alike", "Alike (95%)", "share"), Column("elsewhere", "Elsewhere", "chance"))
    grid = Grid("agreement", (Column("state", "State"), COUNT, CHANCE, nearest, *alike))
    for state in ("all", *STATES):
        cells = [
            (story, each)
            for story, found in done.agreements.items()
            for each in found
            if state in ("all", each.state)
        ]
        grid.add(
            state,
            len(cells),
            fmean(each.chance for _, each in cells),
            ClusteredMean((story, each.nearest) for story, each in cells).share(),
            ClusteredMean((story, each.alike) for story, each in cells).share(),
            fmean(each.alike_elsewhere for _, each in cells),
            strong=state == "all",
        )
    yield grid
    yield Note(
        f"Against the true sketches of {counted(len(done.agreements), 'story')}, by shared words, so a "
        "paraphrase can be missed. Nearest: of the true states, it is closest to its own scenario's. "
        "Alike: it says much the same as that. Elsewhere: it does so of another scenario's.",
        "quiet",
    )


def reply_score_blocks(
    names: Sequence[str], cards: Sequence["ReplyScores"], differences: Mapping[str, Difference]
) -> Iterator[Block]:
    for name, card in zip(names, cards, strict=True):
        yield from _card_blocks(name, card)
    if names[1:]:
        yield from paired_blocks(names[0], names[1], differences)


def _card_blocks(name: str, card: "ReplyScores") -> Iterator[Block]:
    if card.turns < card.turns_in_file:
        yield Note(f"Partial: only {card.turns:,} of the {card.turns_in_file:,} turns are scored.", "warning")
    yield Note(
        f"{name}: {counted(card.turns, 'turn')}. Missing, and counted as wrong: {card.missing_replies:,} "
        f"replies and {card.missing_emotions:,} emotions. Cut off: {card.cut_off:,}. Intervals are by chat.",
        "warning" if card.missing_replies or card.missing_emotions else "plain",
    )
    grid = Grid(
        "metrics",
        (_METRIC, COUNT, Column("value", "Value (95%)", "number"), Column("zero", "All 0", "number")),
    )
    for metric, each in card.metrics.items():
        grid.add(metric, each.value.count, each.value, each.baseline)
    yield grid


def paired_blocks(first: str, second: str, differences: Mapping[str, Difference]) -> Iterator[Block]:
    yield Note(f"{first} minus {second}, paired on the turns that are scored:")
    sides = (Column("first", "First", "number"), Column("second", "Second", "number"))
    grid = Grid("paired", (_METRIC, COUNT, *sides, Column("difference", "Difference (95%)", "number")))
    for metric, each in differences.items():
        grid.add(metric, each.difference.count, each.first, each.second, each.difference)
    yield grid
    planted = [differences[kind].difference for kind in (ELSEWHERE, REPEATED) if kind in differences]
    if PREFERRED in differences and sum(each.is_above(0) for each in planted) < 2:
        yield Note(
            "This judge is not shown to prefer a true reply to a planted one, so do not rely on its choices "
            "or ratings. Use a stronger --judge, or more chats if the intervals are wide.",
            "warning",
        )
