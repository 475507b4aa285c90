"""Draws one story's kept items, or a single item, in the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from explore.prompts import render_story
from explore.questions.question import LETTERS
from explore.reports.terminal import table_of
from explore.reports.text import counted, literal, probability
from explore.runs.records import Item, StoryResult
from explore.runs.verdicts import Verdict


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
    orders = f"{len(item.choices)} fresh orders" if item.steps else "both orders"
    finding = literal(f"How it was found: {len(item.steps)} of the story's {result.prompts} prompts", "bold")
    return Group(
        *_story(result),
        literal(f"{item.id}: {item.question}", "bold"),
        options,
        literal(
            f"\nThe answer is {LETTERS[item.answer]}. On {orders} the target was "
            f"right {counted(item.choices.count(item.answer), 'time')}, with p_correct "
            f"{probability(item.p_correct)}.{estimate}\n"
        ),
        *(map(literal, _verdict_lines(verdict)) if verdict else ()),
        *((finding, steps) if item.steps else ()),
    )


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
