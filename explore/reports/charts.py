"""Charts as files, with their text kept as text."""

import io
import logging
import math
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from rich.cells import cell_len

from explore.core.stats import Estimate
from explore.reports.blocks import Grid
from explore.reports.formatting import literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_CHARTED = ("share", "points", "probability")
_INCHES_A_LETTER = 0.09


def saved(figure: "Figure", form: str) -> bytes:
    """The same bytes for the same figure."""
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
            if found := drawn_by(font := FT2Font(path)):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= found
    for text in texts:
        text.set_fontfamily(families)
    return missing


def interval_chart(grid: Grid) -> "Figure | None":
    """A panel for each column of estimates: a dot and its interval for each row, and a mark at chance."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    drawn = [at for at, column in enumerate(grid.columns) if column.form in _CHARTED]
    if not drawn or not grid.rows:
        return None
    texts = (zip(grid.columns, grid.texts(row), strict=True) for row in grid.rows)
    labels = [
        ", ".join(literal(text).plain for column, text in each if column.form == "text") for each in texts
    ]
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
