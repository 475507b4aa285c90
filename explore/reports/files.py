"""Writes a report to files: a page that needs no network, tables as CSV and LaTeX, and charts."""

import base64
import csv
import gzip
import hashlib
import io
import logging
import math
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import jinja2
import msgspec
from rich.cells import cell_len

from explore import __version__
from explore.core.errors import ExploreError
from explore.core.stats import Estimate
from explore.prompts.render import render_story
from explore.reports.blocks import Block, Cell, Grid, Picture, Report, literal
from explore.reports.summary import describe_reference, reference_groups
from explore.runs.records import StoryResult
from explore.runs.trials import public_id
from explore.runs.verdicts import Verdict
from explore.system.files import check_writable, new_folder, output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = Path(__file__).with_name("templates")
_STORIES_IN_CHUNK = 100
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


class ItemIndex:
    """Collects a page's items in the shapes that `templates/browser.js` reads.

    Finished chunks wait in a file. The page unpacks the listing when it opens, and a chunk on first use.
    """

    def __init__(self) -> None:
        self.listing: list[msgspec.Raw] = []
        self._waiting: list[object] = []
        self._file = TemporaryFile("w+")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, result: StoryResult, verdicts: Sequence[Verdict]) -> None:
        listed = [result.story.id, list(map(_list_item, verdicts))]
        self.listing.append(msgspec.Raw(msgspec.json.encode(listed)))
        self._waiting.append({"text": render_story(result.story), "items": list(map(_detail_item, verdicts))})
        if len(self._waiting) == _STORIES_IN_CHUNK:
            print(pack_json(self._waiting), file=self._file)
            self._waiting = []

    def chunks(self) -> Iterator[str]:
        self._file.seek(0)
        yield from map(str.rstrip, self._file)
        yield pack_json(self._waiting)


def check_page(out: Path) -> None:
    check_writable(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ExploreError(f"{out} exists and is no .html file. Write the page somewhere else.")


def write_page(report: Report, item_index: ItemIndex, out: Path) -> None:
    listing = pack_json(item_index.listing) if item_index.listing else None
    items = {"listing": listing, "chunks": item_index.chunks(), "chunk_size": _STORIES_IN_CHUNK}
    write_offline_page(out, "report.html", "browser.js", report=report, **items)


def write_offline_page(out: Path, template: str, script: str, **values: object) -> None:
    """`template` and `script` name files in `templates`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "grid": lambda it: isinstance(it, Grid),
        "picture": lambda it: isinstance(it, Picture),
        "estimate": lambda it: isinstance(it, Estimate),
    }
    environment.filters["svg"] = lambda figure: base64.b64encode(render_figure(figure, "svg")).decode()
    code = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("common.js", script))
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = environment.get_template(template).generate(
        version=__version__, script=code, script_hash=digest, **values
    )
    with output_file(out) as file:
        file.writelines(part.encode(errors="replace") for part in page)


def pack_json(value: object) -> str:
    """Returns compressed JSON in base64, which no text can break out of."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=4, mtime=0)).decode()


def _list_item(verdict: Verdict) -> list[object]:
    item = verdict.item
    about = (public_id(item), item.type, item.state, item.scenario, item.question, verdict.status)
    p_correct = _round_probability(item.p_correct) if item.is_measured else None
    counts = (item.choices.count(item.answer), len(item.choices), len(item.options))
    return [*about, p_correct, *counts, *reference_groups(item)]


def _detail_item(verdict: Verdict) -> dict[str, object]:
    item = verdict.item
    return {
        "options": [(option.text, option.kind, _round_probability(option.p)) for option in item.options],
        "reference": describe_reference(item.reference),
        "cause": verdict.cause,
        "reasons": verdict.explanation,
        "barred": verdict.barred,
        "rationale": verdict.rationale,
    }


def _round_probability(probability: float) -> float:
    return probability if probability < 1e-4 else int(probability * 1e7 + 0.5) / 1e7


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
