"""Charts as files, with their text kept as text."""

import io
import math
from typing import TYPE_CHECKING

from explore.core.stats import Estimate
from explore.reports.blocks import Grid
from explore.reports.formatting import literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_CHARTED = ("share", "points", "probability")


def saved(figure: "Figure", form: str) -> bytes:
    """The same bytes for the same figure."""
    from matplotlib import rc_context

    with rc_context({"svg.hashsalt": "explore", "svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(file := io.BytesIO(), format=form, dpi=150, metadata=_UNDATED[form])
    return file.getvalue()


def interval_chart(grid: Grid) -> "Figure | None":
    """A panel for each column of estimates: a dot and its interval for each row, and a mark at chance."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    drawn = [at for at, column in enumerate(grid.columns) if column.form in _CHARTED]
    if not drawn or not grid.rows:
        return None
    figure = Figure(figsize=(3 + 3 * len(drawn), 1 + 0.25 * len(grid.rows)), layout="constrained")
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
    texts = (zip(grid.columns, grid.texts(row), strict=True) for row in grid.rows)
    labels = [
        ", ".join(literal(text).plain for column, text in each if column.form == "text") for each in texts
    ]
    panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
    panels[0].invert_yaxis()
    return figure
