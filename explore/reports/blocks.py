"""A report and its parts: notes, and tables of typed figures. The terminal, the page and JSON draw these."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rich.text import Text

from explore.core.stats import Estimate
from explore.runs.records import Skip

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Cell = str | float | Estimate | None
CellFormat = Literal["text", "count", "chance", "seconds", "share", "points", "probability", "number"]

# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SKIPS_SHOWN = 5
_IDS_SHOWN = 3
_NO_GAME: dict[str, Any] = {
    **{name: [] for name in ("rounds", "finals", "closing", "controls", "plain_sft", "caveats")},
    **dict.fromkeys(("sft", "control", "outcome")),
}


@dataclass
class Column:
    """`key` names the column in JSON. It also gives the heading, unless another is given."""

    key: str
    form: CellFormat = "text"
    heading: str = ""

    def __post_init__(self) -> None:
        self.heading = self.heading or self.key.capitalize() + (" (95%)" if self.form == "share" else "")

    def text(self, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return "-" if cell is None else cell
        if self.form == "number":
            return _format_number(cell)
        if isinstance(cell, Estimate):
            return {"points": points, "probability": probability_range}.get(self.form, percent)(cell)
        if self.form == "seconds":
            return duration(cell)
        return f"{cell:.1%}" if self.form == "chance" else f"{cell:,.0f}"


_COMMON_COLUMNS = {
    "count": Column("count", "count"),
    "prompts": Column("prompts", "count"),
    "tokens": Column("tokens", "count"),
    "seconds": Column("seconds", "seconds", "Time"),
    "chance": Column("chance", "chance"),
    "accuracy": Column("accuracy", "share"),
    "p_correct": Column("p_correct", "probability", "p_correct (95%)"),
}


@dataclass(frozen=True)
class GridRow:
    cells: Sequence[Cell]
    strong: bool


class Grid:
    """A table. A column that is given by its key alone is one of `_COMMON_COLUMNS`, or else holds text.

    Rows that start with `strong` are bold. `chance` applies to every row, where no column gives it.
    """

    def __init__(
        self,
        key: str,
        columns: Iterable[Column | str],
        rows: Iterable[Sequence[Cell]] = (),
        strong: str | None = None,
        chance: float | None = None,
    ) -> None:
        self.key = key
        self.columns = [
            _COMMON_COLUMNS.get(column, Column(column)) if isinstance(column, str) else column
            for column in columns
        ]
        self.rows = [GridRow(cells, cells[0] == strong) for cells in rows]
        self.chance = chance

    def add(self, *cells: Cell, strong: bool = False) -> None:
        self.rows.append(GridRow(cells, strong))

    def unless_empty(self, *introduction: "Note") -> list["Block"]:
        return [*introduction, self] if self.rows else []

    def texts(self, row: GridRow) -> list[str]:
        return [column.text(cell) for column, cell in zip(self.columns, row.cells, strict=True)]

    def chance_of(self, row: GridRow) -> Cell:
        cells = zip(self.columns, row.cells, strict=True)
        return next((cell for column, cell in cells if column.form == "chance"), self.chance)

    def as_json(self) -> list[dict[str, object]]:
        keys = [column.key for column in self.columns]
        return [dict(zip(keys, map(_as_json, row.cells), strict=True)) for row in self.rows]


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["plain", "quiet", "warning"] = "plain"

    @classmethod
    def quiet(cls, text: str) -> "Note":
        return cls(text, "quiet")

    @classmethod
    def warning(cls, text: str) -> "Note":
        return cls(text, "warning")


@dataclass(frozen=True)
class Picture:
    """A chart, which the terminal does not show."""

    key: str
    description: str
    draw: Callable[[], "Figure"]


Block = Grid | Note | Picture


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: Sequence[Block]


@dataclass
class Report:
    """`findings` answer a reader's questions in words, and `sections` hold the figures behind them."""

    name: str
    subject: str = ""
    kind: str = "Hardness report"
    finished: bool = False
    findings: list[Section] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    game: dict[str, Any] = field(default_factory=_NO_GAME.copy)

    def add_finding(self, key: str, question: str, notes: Iterable[Note]) -> None:
        self.findings.append(Section(key, question, list(notes)))

    def add_section(self, key: str, title: str, blocks: Iterable[Block]) -> None:
        if listed := list(blocks):
            self.sections.append(Section(key, title, listed))

    def as_json(self) -> dict[str, Any]:
        blocks = [block for section in self.sections for block in section.blocks]
        return {
            "subject": self.subject,
            "finished": self.finished,
            "findings": {
                finding.key: [note.text for note in finding.blocks if isinstance(note, Note)]
                for finding in self.findings
            },
            "tables": {block.key: block.as_json() for block in blocks if isinstance(block, Grid)},
            **self.game,
        }


def literal(text: str, style: str = "") -> Text:
    """Returns text that rich will not read as markup, nor the terminal as commands."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def percent(estimate: Estimate) -> str:
    if estimate.interval is None:
        return f"{estimate.mean:.1%}"
    low, high = estimate.interval
    # Rounding outwards keeps the estimate inside its interval. The first rounding drops float error.
    digits = 1 if high - low < 0.1 else 0
    steps = 10**digits
    low = math.floor(round(100 * steps * low, 6)) / steps
    high = math.ceil(round(100 * steps * high, 6)) / steps
    return f"{estimate.mean:.1%} ({low:.{digits}f}-{high:.{digits}f})"


def points(estimate: Estimate) -> str:
    """Words a difference between two shares."""
    if estimate.interval is None:
        return f"{100 * estimate.mean:+.1f}"
    low, high = estimate.interval
    return f"{100 * estimate.mean:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def probability(value: float) -> str:
    return f"{value:.3f}" if value >= 0.001 or value == 0 else f"{value:.0e}"


def probability_range(estimate: Estimate) -> str:
    if estimate.interval is None:
        return probability(estimate.mean)
    low, high = (1000 * end for end in estimate.interval)
    return f"{probability(estimate.mean)} ({math.floor(low) / 1000:.3f}-{math.ceil(high) / 1000:.3f})"


def counted(count: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def list_questions(ids: Sequence[str]) -> str:
    more = ", ..." if len(ids) > _IDS_SHOWN else ""
    return f"{counted(len(ids), 'question')} ({', '.join(ids[:_IDS_SHOWN])}{more})"


def note_skips(skipped: Sequence[Skip]) -> Iterator[Note]:
    if skipped:
        lines = [f"Skipped {counted(len(skipped), 'story')}:"]
        lines += ["  " + ": ".join(filter(None, (s.file, s.field, s.cause))) for s in skipped[:_SKIPS_SHOWN]]
        if len(skipped) > _SKIPS_SHOWN:
            lines.append(f"  and {len(skipped) - _SKIPS_SHOWN} more, listed in the log")
        yield Note.warning("\n".join(lines))


def _format_number(value: Estimate | float) -> str:
    if not isinstance(value, Estimate):
        return f"{value:.3f}"
    return _format_number(value.mean) + (
        " ({:.3f} to {:.3f})".format(*value.interval) if value.interval else ""
    )


def _as_json(cell: Cell) -> object:
    return asdict(cell) if isinstance(cell, Estimate) else cell
