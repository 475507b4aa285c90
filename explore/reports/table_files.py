"""A report's tables as CSV and LaTeX, and its charts as SVG and PDF."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from explore.core.stats import Estimate
from explore.reports.blocks import Block, Cell, Grid, Picture
from explore.reports.charts import interval_chart, saved
from explore.reports.formatting import literal
from explore.system.outputs import new_folder

_PARTS = ("", "_low", "_high", "_count", "_stories")
_FORMULA = ("=", "+", "-", "@", "\t")
_LATEX = str.maketrans(
    {each: rf"\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def write_tables(blocks: Iterable[Block], out: Path) -> None:
    """Each is named by its key."""
    uses = Counter[str]()
    with new_folder(out) as folder:
        for block in (each for each in blocks if isinstance(each, Grid | Picture)):
            uses[block.key] += 1
            name = block.key + (f"-{uses[block.key]}" if uses[block.key] > 1 else "")
            for suffix, content in _files(block):
                (folder / f"{name}.{suffix}").write_bytes(content)


def _files(block: Grid | Picture) -> Iterator[tuple[str, bytes]]:
    if isinstance(block, Grid):
        yield from (("csv", _as_csv(block).encode()), ("tex", _as_latex(block).encode()))
    if figure := interval_chart(block) if isinstance(block, Grid) else block.draw():
        yield from ((form, saved(figure, form)) for form in ("svg", "pdf"))


def _as_csv(grid: Grid) -> str:
    """Unrounded. An estimate takes a column for each of its parts."""
    widths = [
        len(_PARTS) if any(isinstance(row.cells[at], Estimate) for row in grid.rows) else 1
        for at in range(len(grid.columns))
    ]
    writer = csv.writer(file := io.StringIO())
    writer.writerow(
        _as_text(column.key + part)
        for column, width in zip(grid.columns, widths, strict=True)
        for part in _PARTS[:width]
    )
    for row in grid.rows:
        writer.writerow(
            value for cell, width in zip(row.cells, widths, strict=True) for value in _values(cell)[:width]
        )
    return file.getvalue()


def _values(cell: Cell) -> tuple[object, ...]:
    if isinstance(cell, Estimate):
        return (cell.mean, *(cell.interval or (None, None)), cell.count, cell.stories)
    return (_as_text(cell) if isinstance(cell, str) else cell, *[None] * (len(_PARTS) - 1))


def _as_text(cell: str) -> str:
    """A terminal must not take it for a command, nor a spreadsheet for a formula."""
    text = literal(cell).plain
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA) else text


def _as_latex(grid: Grid) -> str:
    def line(texts: Iterable[str], strong: bool = False) -> str:
        cells = (literal(text).plain.translate(_LATEX) for text in texts)
        return " & ".join(rf"\textbf{{{each}}}" if strong else each for each in cells) + r" \\"

    sides = "".join("l" if each.form == "text" else "r" for each in grid.columns)
    lines = (
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        line(each.heading for each in grid.columns),
        r"\midrule",
        *(line(grid.texts(row), row.strong) for row in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
    )
    return "\n".join(lines) + "\n"
