"""What went into the training data, and what was left out."""

from collections.abc import Iterator

from explore.reports.blocks import Block, Note, counted
from explore.runs.training import DataReport

_LONG_SHOWN = 5
_LEAST_ASKED = 0.95


def training_blocks(report: DataReport, unit: str = "story") -> Iterator[Block]:
    sources = ", ".join(f"{count:,} {source}" for source, count in report.examples.items())
    yield Note(
        f"{counted(report.rows, 'row')} and {report.tokens:,} tokens from "
        f"{counted(report.stories, unit)}. Questions: {sources}."
    )
    if report.shares:
        shares = ", ".join(f"{share:.1%} {source}" for source, share in report.shares.items())
        rows = (
            "Shared rows, which read a story once for many questions"
            if report.has_shared_rows
            else "Stock rows"
        )
        yield Note(f"{rows}. Shares of the loss: {shares}.")
    if report.askable:
        share = report.asked / report.askable
        asked = f"It asks {report.asked:,} of its stories' {report.askable:,} published-style questions"
        if share < _LEAST_ASKED:
            yield Note(f"{asked}, only {share:.1%}. Plain SFT would ask them all.", "warning")
        else:
            yield Note(f"{asked}.")
    if report.too_long:
        heading = (
            f"Left out {counted(len(report.too_long), 'question')} too long for the cutoff, {report.cutoff}:"
        )
        longest = sorted(report.too_long, key=lambda each: -each.tokens)[:_LONG_SHOWN]
        lines = (
            f"  {each.story} {each.question} ({each.source}): {each.tokens:,} tokens" for each in longest
        )
        yield Note("\n".join((heading, *lines)), "warning")
