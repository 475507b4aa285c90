"""A report's parts: notes, and tables of typed figures. The terminal, the page and JSON all draw these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from explore.core.stats import Estimate
from explore.reports.formatting import counted, duration, number, percent, points, probability_range
from explore.runs.records import Skip

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
