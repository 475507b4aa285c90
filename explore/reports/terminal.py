"""Draws notes, tables and whole reports with rich."""

from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from explore.reports.blocks import Block, Grid, Note, Picture, Section
from explore.reports.formatting import literal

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
