"""What went into the training data, and what was left out."""

from rich.console import Group

from explore.reports.text import counted, literal
from explore.runs.training import DataReport

_LONG_SHOWN = 5


def data_view(report: DataReport) -> Group:
    sources = ", ".join(f"{count:,} {source}" for source, count in report.examples.items())
    lines = [
        literal(
            f"{counted(report.rows, 'row')} and {report.tokens:,} tokens from "
            f"{counted(report.stories, 'story')}. Questions: {sources}."
        )
    ]
    if report.too_long:
        heading = (
            f"Left out {counted(len(report.too_long), 'question')} too long for the cutoff, {report.cutoff}:"
        )
        longest = sorted(report.too_long, key=lambda each: -each.tokens)[:_LONG_SHOWN]
        details = [
            f"  {each.story} {each.question} ({each.source}): {each.tokens:,} tokens" for each in longest
        ]
        lines += [literal(line, "yellow") for line in (heading, *details)]
    return Group(*lines)
