"""Draws with rich: a report's notes and tables, one story's kept items, a single item, and the demo."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from explore.prompts.render import render_story
from explore.questions.question import LETTERS
from explore.reports.blocks import Block, Grid, Note, Picture, Section, counted, literal, probability
from explore.reports.summary import describe_reference
from explore.runs.records import Item, StoryResult
from explore.runs.trials import public_id
from explore.runs.verdicts import Verdict

_STYLES = {"plain": "", "quiet": "dim", "warning": "yellow"}
_VIA = "A composed question first finds the scenario after 'via'. A change is listed by its end."


def view(blocks: Iterable[Block]) -> Group:
    shown = (block for block in blocks if not isinstance(block, Picture))
    return _space_out(map(_draw_block, shown))


def view_sections(sections: Iterable[Section]) -> Group:
    return _space_out(
        Group(literal(part.title, "bold underline"), "", view(part.blocks)) for part in sections
    )


def view_story(result: StoryResult, verdicts: Sequence[Verdict]) -> Group:
    headings = ("Question and state", ">Scenario", ">Chance", ">Right", ">p_correct")
    table = _new_table(*headings, *(["Verdict"] if verdicts else []))
    table.columns[0].no_wrap = True
    rulings = {verdict.item.id: [verdict.status] for verdict in verdicts}
    items = [verdict.item for verdict in verdicts] or result.kept
    for item in sorted(items, key=lambda item: (not item.is_measured, item.p_correct)):
        right = f"{item.choices.count(item.answer)} of {len(item.choices)}"
        marks = (right, probability(item.p_correct)) if item.is_measured else ("-", "-")
        via = f"\nvia {item.reference.anchor.scenario}" if item.reference else ""
        figures = (f"{item.scenario or 'all'}{via}", f"{item.chance:.0%}", *marks)
        name = Group(literal(public_id(item)), f"  {item.state}")  # Side by side, they need over 80 columns.
        table.add_row(name, *figures, *rulings.get(item.id, ()))
    heading = f"{counted(len(result.kept), 'item')} kept, hardest first, from {result.prompts} prompts"
    legend = [literal(_VIA)] if any(item.reference for item in result.kept) else []
    return Group(*_draw_heading(result), literal(heading, "bold"), table, *legend)


def view_item(result: StoryResult, item: Item, verdict: Verdict | None) -> Group:
    item = verdict.item if verdict else item
    options = _new_table("", "Option", "Kind", ">p")
    for at, option in enumerate(item.options):
        style = "bold green" if at == item.answer else ""
        p = probability(option.p) if item.is_measured else "-"
        options.add_row(LETTERS[at], literal(option.text), option.kind, p, style=style)
    steps = _new_table(">Prompt", "Purpose", ">Options", ">p_correct", "Target's choice")
    for step in item.steps:
        figures = (str(step.number), step.purpose, str(step.option_count), probability(step.p_correct))
        steps.add_row(*figures, literal(step.choice))
    finding = literal(f"How it was found: {len(item.steps)} of the story's {result.prompts} prompts", "bold")
    return Group(
        *_draw_heading(result),
        literal(f"{public_id(item)}: {item.question}", "bold"),
        *([literal(describe_reference(item.reference))] if item.reference else []),
        options,
        literal(f"\nThe answer is {LETTERS[item.answer]}. {_describe_marks(item)}\n"),
        *(map(literal, _describe_verdict(verdict)) if verdict else ()),
        *((finding, steps) if item.steps else ()),
    )


def view_demo(result: StoryResult, plain: Sequence[Item]) -> Group:
    """`plain` has each kept item, asked by its scenario's number."""
    table = _new_table("Items", ">Count", ">Chance", ">Right")
    for name, items in {"plain": plain, "unsearched": result.unsearched, "searched": result.kept}.items():
        chance, accuracy = fmean(item.chance for item in items), fmean(item.accuracy for item in items)
        table.add_row(name, str(len(items)), f"{chance:.0%}", f"{accuracy:.0%}")
    pairs = zip(plain, result.kept, strict=True)
    easy, hard = max(pairs, key=lambda pair: pair[0].p_correct - pair[1].p_correct)
    options = _new_table("", "The model's probability of", ">Plain", ">Searched")
    for at, (before, after) in enumerate(zip(easy.options, hard.options, strict=True)):
        text, style = (f"{after.text} (right)", "bold green") if at == hard.answer else (after.text, "")
        options.add_row(LETTERS[at], literal(text), f"{before.p:.0%}", f"{after.p:.0%}", style=style)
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
        options,
    )


def _new_table(*headings: str) -> Table:
    """A heading that starts with `>` is that of a column of figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_figure = heading.startswith(">")
        table.add_column(heading.lstrip(">"), justify="right" if is_figure else "left", overflow="fold")
    return table


def _draw_block(block: Grid | Note) -> RenderableType:
    if isinstance(block, Note):
        return literal(block.text, _STYLES[block.tone])
    table = _new_table(*(("" if column.form == "text" else ">") + column.heading for column in block.columns))
    above = None
    for row in block.rows:
        first, *rest = block.texts(row)
        texts = ("" if first == above else first, *rest)
        table.add_row(*map(literal, texts), style="bold" if row.strong else "")
        above = first
    return table


def _space_out(parts: Iterable[RenderableType]) -> Group:
    spaced = [line for part in parts for line in ("", part)]
    return Group(*spaced[1:])


def _describe_marks(item: Item) -> str:
    if not item.is_measured:
        return "A reviewer corrected it, so the target's figures no longer apply."
    estimate = "" if item.p_search is None else f" The search had estimated {probability(item.p_search)}."
    orders = f"{len(item.choices)} fresh orders" if item.order is None else "both orders"
    return (
        f"On {orders} the target was right {counted(item.choices.count(item.answer), 'time')}, with "
        f"p_correct {probability(item.p_correct)}. Chance is {item.chance:.0%}.{estimate}"
    )


def _describe_verdict(verdict: Verdict) -> Iterator[str]:
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    yield f"Verdict: {verdict.status}{cause}. {verdict.explanation}"
    yield from (f"Supported by: {line}" for line in verdict.passages)
    yield from (f"Ruled right too: {text}" for text in verdict.barred)
    if verdict.repairs:
        yield "The options and figures above are those after the repair."
    if verdict.rationale or verdict.rationale_fault:
        yield f"Rationale: {verdict.rationale or f'dropped ({verdict.rationale_fault})'}"
    yield ""


def _draw_heading(result: StoryResult) -> list[RenderableType]:
    return [literal(result.story.id, "bold"), literal(render_story(result.story) + "\n")]
