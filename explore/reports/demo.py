"""Draws the demo: one story's kept items, beside the same items asked plainly."""

from collections.abc import Sequence
from statistics import fmean

from rich.console import Group
from rich.table import Table

from explore.questions.question import LETTERS
from explore.reports.formatting import literal
from explore.reports.terminal import table_of
from explore.runs.records import Item, StoryResult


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
        _options_table(easy, hard),
    )


def _options_table(easy: Item, hard: Item) -> Table:
    table = table_of("", "The model's probability of", ">Plain", ">Searched")
    for at, (before, after) in enumerate(zip(easy.options, hard.options, strict=True)):
        text, style = (f"{after.text} (right)", "bold green") if at == hard.answer else (after.text, "")
        table.add_row(LETTERS[at], literal(text), f"{before.p:.0%}", f"{after.p:.0%}", style=style)
    return table
