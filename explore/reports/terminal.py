"""Draws notes, tables and whole reports with rich.

Draws one story's kept items, or a single item, in the terminal.

Draws the demo: one story's kept items, beside the same items asked plainly.
"""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from explore.prompts.render import render_story
from explore.questions.question import LETTERS
from explore.reports.blocks import Block, Grid, Note, Picture, Section, counted, literal, probability
from explore.reports.summary import reference_in_words
from explore.runs.records import Item, StoryResult
from explore.runs.trials import public_id
from explore.runs.verdicts import Verdict

_STYLES = {"plain": "", "quiet": "dim", "warning": "yellow"}


def view(blocks: Iterable[Block]) -> Group:
    return Group(*_spaced(_drawn(each) for each in blocks if not isinstance(each, Picture)))


def sections_view(sections: Iterable[Section]) -> Group:
    titled = (Group(literal(each.title, "bold underline"), "", view(each.blocks)) for each in sections)
    return Group(*_spaced(titled))


def table_of(*headings: str) -> Table:
    """A heading that starts with `>` is that of a column of figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_figure = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if is_figure else "left", overflow="fold")
    return table


def _drawn(block: Grid | Note) -> RenderableType:
    return literal(block.text, _STYLES[block.tone]) if isinstance(block, Note) else _table(block)


def _table(grid: Grid) -> Table:
    table = table_of(*(("" if each.form == "text" else ">") + each.heading for each in grid.columns))
    above = None
    for row in grid.rows:
        first, *rest = grid.texts(row)
        table.add_row(
            *map(literal, ("" if first == above else first, *rest)), style="bold" if row.strong else ""
        )
        above = first
    return table


def _spaced(parts: Iterable[RenderableType]) -> Iterator[RenderableType]:
    for at, part in enumerate(parts):
        yield from ("", part) if at else (part,)


_VIA = "A composed question first finds the scenario after 'via'. A change is listed by its end."


def story_view(result: StoryResult, verdicts: Sequence[Verdict]) -> Group:
    table = table_of(
        "Question and state",
        ">Scenario",
        ">Chance",
        ">Right",
        ">p_correct",
        *(["Verdict"] if verdicts else []),
    )
    table.columns[0].no_wrap = True
    rulings = {verdict.item.id: [verdict.status] for verdict in verdicts}
    for item in sorted(
        [verdict.item for verdict in verdicts] or result.kept,
        key=lambda item: (not item.is_measured, item.p_correct),
    ):
        right = f"{item.choices.count(item.answer)} of {len(item.choices)}"
        marks = (right, probability(item.p_correct)) if item.is_measured else ("-", "-")
        found = f"\nvia {item.reference.anchor.scenario}" if item.reference else ""
        figures = (f"{item.scenario or 'all'}{found}", f"{item.chance:.0%}", *marks)
        name = Group(literal(public_id(item)), f"  {item.state}")  # Side by side, they need over 80 columns.
        table.add_row(name, *figures, *rulings.get(item.id, ()))
    heading = f"{counted(len(result.kept), 'item')} kept, hardest first, from {result.prompts} prompts"
    legend = [literal(_VIA)] * any(item.reference for item in result.kept)
    return Group(*_story(result), literal(heading, "bold"), table, *legend)


def item_view(result: StoryResult, item: Item, verdict: Verdict | None) -> Group:
    item = verdict.item if verdict else item
    steps = table_of(">Prompt", "Purpose", ">Options", ">p_correct", "Target's choice")
    for step in item.steps:
        figures = (str(step.number), step.purpose, str(step.option_count), probability(step.p_correct))
        steps.add_row(*figures, literal(step.choice))
    finding = literal(f"How it was found: {len(item.steps)} of the story's {result.prompts} prompts", "bold")
    return Group(
        *_story(result),
        literal(f"{public_id(item)}: {item.question}", "bold"),
        *([literal(reference_in_words(item.reference))] if item.reference else []),
        _options_table(item),
        literal(f"\nThe answer is {LETTERS[item.answer]}. {_marks(item)}\n"),
        *(map(literal, _verdict_lines(verdict)) if verdict else ()),
        *((finding, steps) if item.steps else ()),
    )


def _marks(item: Item) -> str:
    if not item.is_measured:
        return "A reviewer corrected it, so the target's figures no longer apply."
    estimate = "" if item.p_search is None else f" The search had estimated {probability(item.p_search)}."
    orders = f"{len(item.choices)} fresh orders" if item.order is None else "both orders"
    return (
        f"On {orders} the target was right {counted(item.choices.count(item.answer), 'time')}, with "
        f"p_correct {probability(item.p_correct)}. Chance is {item.chance:.0%}.{estimate}"
    )


def _options_table(item: Item) -> Table:
    options = table_of("", "Option", "Kind", ">p")
    for at, option in enumerate(item.options):
        style = "bold green" if at == item.answer else ""
        p = probability(option.p) if item.is_measured else "-"
        options.add_row(LETTERS[at], literal(option.text), option.kind, p, style=style)
    return options


def _verdict_lines(verdict: Verdict) -> Iterator[str]:
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    yield f"Verdict: {verdict.status}{cause}. {verdict.explanation}"
    yield from (f"Supported by: {line}" for line in verdict.passages)
    yield from (f"Ruled right too: {text}" for text in verdict.barred)
    if verdict.repairs:
        yield "The options and figures above are those after the repair."
    if verdict.rationale or verdict.rationale_fault:
        yield f"Rationale: {verdict.rationale or f'dropped ({verdict.rationale_fault})'}"
    yield ""


def _story(result: StoryResult) -> list[RenderableType]:
    return [literal(result.story.id, "bold"), literal(render_story(result.story) + "\n")]


def demo_view(result: StoryResult, plain: Sequence[Item]) -> Group:
    """`plain` has each kept item, asked by its scenario's number."""
    table = table_of("Items", ">Count", ">Chance", ">Right")
    sets = {"plain": plain, "unsearched": result.unsearched, "searched": result.kept}
    for name, items in sets.items():
        chance, accuracy = fmean(item.chance for item in items), fmean(item.accuracy for item in items)
        table.add_row(name, str(len(items)), f"{chance:.0%}", f"{accuracy:.0%}")
    easy, hard = max(
        zip(plain, result.kept, strict=True), key=lambda pair: pair[0].p_correct - pair[1].p_correct
    )
    return Group(
        table,
        literal(
            "\nAll rows have the same questions: those that the model answered best in a first try. A plain "
            "item gives the scenario's number, and an unsearched one points at it in a random way. No prompt "
            "behind these figures chose an item. One story is too few for an interval. This item loses the "
            "most:\n"
        ),
        literal(f"Plain:    {easy.question}", "bold"),
        literal(f"Searched: {hard.question}\n", "bold"),
        _demo_table(easy, hard),
    )


def _demo_table(easy: Item, hard: Item) -> Table:
    table = table_of("", "The model's probability of", ">Plain", ">Searched")
    for at, (before, after) in enumerate(zip(easy.options, hard.options, strict=True)):
        text, style = (f"{after.text} (right)", "bold green") if at == hard.answer else (after.text, "")
        table.add_row(LETTERS[at], literal(text), f"{before.p:.0%}", f"{after.p:.0%}", style=style)
    return table
