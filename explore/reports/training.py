"""What went into the training data, and what was left out."""

from collections.abc import Iterator

from explore.reports.blocks import Block, Note
from explore.reports.text import counted
from explore.runs.training import DataReport

_LONG_SHOWN = 5


def training_blocks(report: DataReport, unit: str = "story") -> Iterator[Block]:
    sources = ", ".join(f"{count:,} {source}" for source, count in report.examples.items())
    yield Note(
        f"{counted(report.rows, 'row')} and {report.tokens:,} tokens from "
        f"{counted(report.stories, unit)}. Questions: {sources}."
    )
    if report.too_long:
        heading = (
            f"Left out {counted(len(report.too_long), 'question')} too long for the cutoff, {report.cutoff}:"
        )
        longest = sorted(report.too_long, key=lambda each: -each.tokens)[:_LONG_SHOWN]
        lines = (
            f"  {each.story} {each.question} ({each.source}): {each.tokens:,} tokens" for each in longest
        )
        yield Note("\n".join((heading, *lines)), "warning")
