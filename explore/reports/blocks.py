"""A report's parts: notes, and tables of typed figures. The terminal, the page and JSON all draw these.

Figures in words, and other people's text made safe for a terminal.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from rich.text import Text

from explore.core.stats import Estimate
from explore.runs.records import Skip

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def literal(text: str, style: str = "") -> Text:
    """Text that rich will not read as markup, nor the terminal as commands."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def percent(estimate: Estimate) -> str:
    if estimate.interval is None:
        return f"{estimate.mean:.1%}"
    low, high = estimate.interval
    # Rounding outwards keeps the estimate inside its interval. The first rounding drops float error.
    digits = 1 if high - low < 0.1 else 0
    steps = 10**digits
    low, high = (
        math.floor(round(100 * steps * low, 6)) / steps,
        math.ceil(round(100 * steps * high, 6)) / steps,
    )
    return f"{estimate.mean:.1%} ({low:.{digits}f}-{high:.{digits}f})"


def points(estimate: Estimate) -> str:
    """A difference between two shares."""
    if estimate.interval is None:
        return f"{100 * estimate.mean:+.1f}"
    low, high = estimate.interval
    return f"{100 * estimate.mean:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def probability(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 or value == 0 else f"{value:.0e}"


def probability_range(estimate: Estimate) -> str:
    if estimate.interval is None:
        return probability(estimate.mean)
    low, high = (1000 * each for each in estimate.interval)
    return f"{probability(estimate.mean)} ({math.floor(low) / 1000:.3f}-{math.ceil(high) / 1000:.3f})"


def number(value: Estimate | float) -> str:
    if not isinstance(value, Estimate):
        return f"{value:.3f}"
    return number(value.mean) + (" ({:.3f} to {:.3f})".format(*value.interval) if value.interval else "")


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def verdict(difference: Estimate, above: str, below: str, unclear: str) -> str:
    return above if difference.is_above(0) else below if difference.is_below(0) else unclear


Cell = str | float | Estimate | None
Form = Literal["text", "count", "chance", "seconds", "share", "points", "probability", "number"]

_SKIPS_SHOWN = 5


@dataclass(frozen=True)
class Column:
    """`key` names it in JSON."""

    key: str
    heading: str
    form: Form = "text"

    def text(self, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return "-" if cell is None else cell
        if self.form == "number":
            return number(cell)
        if isinstance(cell, Estimate):
            return {"points": points, "probability": probability_range}.get(self.form, percent)(cell)
        if self.form == "seconds":
            return duration(cell)
        return f"{cell:.1%}" if self.form == "chance" else f"{cell:,.0f}"


TYPE = Column("type", "Type")
COUNT = Column("count", "Count", "count")
CHANCE = Column("chance", "Chance", "chance")
ACCURACY = Column("accuracy", "Accuracy (95%)", "share")
P_CORRECT = Column("p_correct", "p_correct (95%)", "probability")


@dataclass(frozen=True)
class Row:
    cells: tuple[Cell, ...]
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    """`chance` applies to every row, where no column gives it."""

    key: str
    columns: tuple[Column, ...]
    chance: float | None = None
    rows: list[Row] = field(default_factory=list)

    def add(self, *cells: Cell, strong: bool = False) -> None:
        self.rows.append(Row(cells, strong))

    def texts(self, row: Row) -> list[str]:
        return [column.text(cell) for column, cell in zip(self.columns, row.cells, strict=True)]

    def chance_of(self, row: Row) -> Cell:
        cells = zip(self.columns, row.cells, strict=True)
        return next((cell for column, cell in cells if column.form == "chance"), self.chance)

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                column.key: asdict(cell) if isinstance(cell, Estimate) else cell
                for column, cell in zip(self.columns, row.cells, strict=True)
            }
            for row in self.rows
        ]


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["plain", "quiet", "warning"] = "plain"


@dataclass(frozen=True)
class Picture:
    """Only the page shows it. `source` is a data URL."""

    key: str
    source: str
    description: str
    draw: Callable[[], "Figure"]


Block = Grid | Note | Picture


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: Sequence[Block]


def skip_notes(skipped: Sequence[Skip]) -> Iterator[Note]:
    if skipped:
        lines = [f"Skipped {counted(len(skipped), 'story')}:"]
        lines += ["  " + ": ".join(filter(None, (s.file, s.field, s.cause))) for s in skipped[:_SKIPS_SHOWN]]
        if len(skipped) > _SKIPS_SHOWN:
            lines.append(f"  and {len(skipped) - _SKIPS_SHOWN} more, listed in the log")
        yield Note("\n".join(lines), "warning")
