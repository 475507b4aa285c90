"""Draws a search's summary, and single items, with rich."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from explore.prompts import render_story
from explore.questions.question import LETTERS
from explore.reports.summary import ALL, Figures, Summary
from explore.reports.text import counted, duration, literal, percent, probability
from explore.runs.records import Item, Skip, StoryResult
from explore.runs.verdicts import Verdict

_SKIPS_SHOWN = 5


def summary_view(summary: Summary) -> Group:
    return Group(*_summary_parts(summary))


def story_view(result: StoryResult, verdicts: Sequence[Verdict]) -> Group:
    table = table_of(
        "Question",
        "State",
        ">Scenario",
        ">Options",
        ">Right",
        ">p_correct",
        *(["Verdict"] if verdicts else []),
    )
    rulings = {verdict.item.id: [verdict.status] for verdict in verdicts}
    for item in sorted(
        [verdict.item for verdict in verdicts] or result.kept, key=lambda item: item.p_correct
    ):
        right = f"{item.choices.count(item.answer)} of {len(item.choices)}"
        where = str(item.scenario or "all")
        figures = (where, str(len(item.options)), right, probability(item.p_correct))
        table.add_row(item.id, item.state, *figures, *rulings.get(item.id, ()))
    heading = f"{counted(len(result.kept), 'item')} kept, hardest first, from {result.prompts} prompts"
    return Group(*_story(result), literal(heading, "bold"), table)


def item_view(result: StoryResult, item: Item, verdict: Verdict | None) -> Group:
    item = verdict.item if verdict else item
    options = table_of("", "Option", "Kind", ">p")
    for at, option in enumerate(item.options):
        style = "bold green" if at == item.answer else ""
        options.add_row(LETTERS[at], literal(option.text), option.kind, probability(option.p), style=style)
    steps = table_of(">Prompt", "Purpose", ">Options", ">p_correct", "Target's choice")
    for step in item.steps:
        figures = (str(step.number), step.purpose, str(step.option_count), probability(step.p_correct))
        steps.add_row(*figures, literal(step.choice))
    estimate = "" if item.p_search is None else f" The search had estimated {probability(item.p_search)}."
    return Group(
        *_story(result),
        literal(f"{item.id}: {item.question}", "bold"),
        options,
        literal(
            f"\nThe answer is {LETTERS[item.answer]}. On {len(item.choices)} fresh orders the target was "
            f"right {counted(item.choices.count(item.answer), 'time')}, with p_correct "
            f"{probability(item.p_correct)}.{estimate}\n"
        ),
        *(map(literal, _verdict_lines(verdict)) if verdict else ()),
        literal(f"How it was found: {len(item.steps)} of the story's {result.prompts} prompts", "bold"),
        steps,
    )


def skips_view(skipped: Sequence[Skip]) -> Group:
    lines = [f"Skipped {counted(len(skipped), 'story')}:"]
    lines += ["  " + ": ".join(filter(None, (s.file, s.field, s.cause))) for s in skipped[:_SKIPS_SHOWN]]
    if len(skipped) > _SKIPS_SHOWN:
        lines.append(f"  and {len(skipped) - _SKIPS_SHOWN} more, listed in the log above")
    return Group(*(literal(line, "yellow") for line in lines))


def table_of(*headings: str) -> Table:
    """A heading that starts with `>` is that of a column of figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_figure = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if is_figure else "left", overflow="fold")
    return table


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    yield f"Verdict: {verdict.status}{cause}. {verdict.reasons}"
    yield from (f"Ruled right too: {text}" for text in verdict.barred)
    if verdict.repairs:
        yield "The options and figures above are those after the repair."
    if verdict.rationale or verdict.rationale_fault:
        yield f"Rationale: {verdict.rationale or f'dropped ({verdict.rationale_fault})'}"
    yield ""


def _story(result: StoryResult) -> list[RenderableType]:
    return [literal(result.story.id, "bold"), literal(render_story(result.story) + "\n")]


def _summary_parts(summary: Summary) -> Iterator[RenderableType]:
    yield literal(
        f"Searched {counted(summary.stories, 'story')} with {summary.prompts:,} prompts and "
        f"{summary.tokens:,} tokens in {duration(summary.status.seconds)}.\n"
    )
    table = table_of("Type", "Items", ">Count", ">Chance", ">Accuracy (95%)", ">p_correct")
    for name in summary.rows():
        style = "bold" if name == ALL else ""
        table.add_row(name, "ordinary", *figure_cells(summary.ordinary.get(name)), style=style)
        table.add_row("", "kept", *figure_cells(summary.kept.get(name)), style=style)
    yield table
    intervals = "Intervals are by story." if summary.stories > 1 else "An interval needs two stories."
    yield literal(
        "\nAccuracy is the share of right top choices, and p_correct the mean probability of the right "
        f"answer, both on option orders that played no part in the search. {intervals} "
        "Until it is judged, a kept item may be hard only because a distractor is right too.",
        "dim",
    )
    if summary.status.skipped:
        yield skips_view(summary.status.skipped)
    for warning in summary.warnings():
        yield literal(f"Warning: {warning}", "yellow")


def figure_cells(figures: Figures | None) -> tuple[str, ...]:
    if figures is None:
        return ("0", "-", "-", "-")
    accuracy = figures.accuracy.share()
    chance, p_correct = figures.chance.mean().mean, figures.p_correct.mean().mean
    return (f"{accuracy.count:,}", f"{chance:.1%}", percent(accuracy), probability(p_correct))
