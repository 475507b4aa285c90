"""A report's tables as CSV and LaTeX, and its charts as SVG and PDF, with their text kept as text."""

import csv
import io
import logging
import math
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len

from explore.core.stats import Estimate
from explore.reports.blocks import Block, Cell, Grid, Picture, literal
from explore.system.files import new_folder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_CHARTED = ("share", "points", "probability")
_INCHES_A_LETTER = 0.09
_PARTS = ("", "_low", "_high", "_count", "_stories")
_FORMULA = ("=", "+", "-", "@", "\t")
_LATEX = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def write_tables(blocks: Iterable[Block], out: Path) -> None:
    """Each table's files are named by its key."""
    uses = Counter[str]()
    with new_folder(out) as folder:
        for block in (block for block in blocks if isinstance(block, Grid | Picture)):
            uses[block.key] += 1
            name = block.key + (f"-{uses[block.key]}" if uses[block.key] > 1 else "")
            if isinstance(block, Grid):
                (folder / f"{name}.csv").write_bytes(_as_csv(block).encode())
                (folder / f"{name}.tex").write_bytes(_as_latex(block).encode())
            if figure := _draw_intervals(block) if isinstance(block, Grid) else block.draw():
                for form in ("svg", "pdf"):
                    (folder / f"{name}.{form}").write_bytes(render_figure(figure, form))


def render_figure(figure: "Figure", form: str) -> bytes:
    """The same figure always gives the same bytes."""
    from matplotlib import rc_context

    if (missing := _add_fonts(figure)) and form != "svg":
        log.warning(
            "No installed font has '%s', so a %s chart shows boxes. The SVG has the text. To mend that, "
            "install a font such as Noto Sans CJK.",
            "".join(sorted(missing)[:5]),
            form.upper(),
        )
    with (
        rc_context({"svg.hashsalt": "explore", "svg.fonttype": "none", "pdf.fonttype": 42}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(file := io.BytesIO(), format=form, dpi=150, metadata=_UNDATED[form])
    return file.getvalue()


def _add_fonts(figure: "Figure") -> set[str]:
    """Gives its texts the installed fonts that their scripts need. Returns the characters that none has."""
    from matplotlib import font_manager
    from matplotlib.ft2font import FT2Font
    from matplotlib.text import Text

    def drawn_by(font: FT2Font) -> set[str]:
        return {character for character in missing if font.get_char_index(ord(character))}

    texts, families = figure.findobj(Text), ["sans-serif"]
    missing = {character for text in texts for character in text.get_text() if not character.isspace()}
    missing -= drawn_by(FT2Font(font_manager.findfont(font_manager.FontProperties())))
    # matplotlib's own list is cached, and lacks fonts that were installed since.
    for path in sorted(font_manager.findSystemFonts() if missing else ()):
        with suppress(OSError, RuntimeError):  # It cannot use every kind, such as colour emoji.
            if drawn := drawn_by(font := FT2Font(path)):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= drawn
    for text in texts:
        text.set_fontfamily(families)
    return missing


def _draw_intervals(grid: Grid) -> "Figure | None":
    """Each column of estimates gets a panel: a dot and its interval for each row, and a mark at chance."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    drawn = [at for at, column in enumerate(grid.columns) if column.form in _CHARTED]
    if not drawn or not grid.rows:
        return None
    is_label = [column.form == "text" for column in grid.columns]
    labels = [literal(", ".join(compress(grid.texts(row), is_label))).plain for row in grid.rows]
    label_inches = max(3, _INCHES_A_LETTER * max(map(cell_len, labels)))
    figure = Figure(figsize=(label_inches + 3 * len(drawn), 1 + 0.25 * len(grid.rows)), layout="constrained")
    panels = figure.subplots(1, len(drawn), sharey=True, squeeze=False)[0]
    for axes, at in zip(panels, drawn, strict=True):
        column = grid.columns[at]
        for place, row in enumerate(grid.rows):
            if isinstance(cell := row.cells[at], Estimate):
                chance = 0 if column.form == "points" else grid.chance_of(row)
                axes.plot(cell.interval or (math.nan,) * 2, (place, place), color="#0072b2")
                axes.plot(cell.mean, place, "o", color="#0072b2", markersize=4)
                axes.plot(chance if isinstance(chance, int | float) else math.nan, place, "|", color="black")
        axes.set_xlabel(literal(column.heading).plain, parse_math=False)
        if column.form != "probability":
            axes.xaxis.set_major_formatter(PercentFormatter(1, symbol="" if column.form == "points" else "%"))
    panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
    panels[0].invert_yaxis()
    return figure


def _as_csv(grid: Grid) -> str:
    """Figures are not rounded. An estimate takes a column for each of its parts."""
    columns = []
    for at, column in enumerate(grid.columns):
        cells = [row.cells[at] for row in grid.rows]
        parts = _PARTS if any(isinstance(cell, Estimate) for cell in cells) else _PARTS[:1]
        for place, part in enumerate(parts):
            columns.append([_as_text(column.key + part), *(_split_cell(cell)[place] for cell in cells)])
    csv.writer(file := io.StringIO()).writerows(zip(*columns, strict=True))
    return file.getvalue()


def _split_cell(cell: Cell) -> tuple[object, ...]:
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
        return " & ".join(rf"\textbf{{{cell}}}" if strong else cell for cell in cells) + r" \\"

    sides = "".join("l" if column.form == "text" else "r" for column in grid.columns)
    lines = (
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        line(column.heading for column in grid.columns),
        r"\midrule",
        *(line(grid.texts(row), row.strong) for row in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
    )
    return "\n".join(lines) + "\n"
