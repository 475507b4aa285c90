"""Reads the rows of a CSV, TSV, Excel, JSON, JSON Lines or Parquet file.

A workbook's cells are read as the text that its sheets show.
"""

import csv
import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from explore.core.errors import DataError
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.processes import install_command
from explore.system.reading import read_text, read_utf8

if TYPE_CHECKING:
    from _csv import Reader

# As in 0, 000, 0.00, #,##0 and 0.0%.
_NUMBER_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)")
_RETYPE = "Format the column as Text and type it again, or save the sheet as CSV"

DELIMITED, WORKBOOKS = (".csv", ".tsv"), (".xlsx", ".xlsm")
SUFFIXES = (*DELIMITED, *WORKBOOKS, ".jsonl", ".ndjson", ".parquet")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_SEPARATORS = "\t,;|"
# The header is looked for in so many rows.
_SAMPLE = 50
# A story, a question, two options and the key. A title has fewer.
_CELLS_IN_A_RECORD = 5
_LONGEST_CELL = 2**31 - 1

IsHeader = Callable[[Sequence[str]], bool]


class UnclearCell(str):
    """A cell whose text cannot be told. It is an error only in a column that is read."""

    cause: str


def read_rows(path: Path, is_header: IsHeader, sheet: str | None = None) -> Iterator[Field]:
    """Each row is an object by column, whose path says where it is, as in `line 3`.

    In a CSV, TSV or Excel file with no header, each row is a list. A file of another suffix is read as CSV.
    """
    if (suffix := path.suffix.lower()) == ".parquet":
        return _read_parquet(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return iter(_read_json_rows(path))
    rows = _choose_sheet(path, is_header, sheet) if suffix in WORKBOOKS else read_cells(path, is_header)
    at = find_header((row.value for row in rows), is_header)
    return iter(rows) if at is None else _read_under_header(rows, at)


def read_cells(path: Path, is_header: IsHeader = lambda _: False) -> list[Field]:
    """Returns the rows of a CSV or TSV file that are not blank, each as a list."""
    refuse_other_spreadsheet(path)
    text, file = read_text(path), str(path)
    separator = max(_SEPARATORS, key=lambda mark: _rate_separator(text, mark, is_header))
    plain = _parse_csv(text, file, separator, is_quoted=False) if '"' in text else []
    start = find_header((row.value for row in plain), is_header) or 0
    is_plain_even = len({len(row.value) for row in plain[start:]}) == 1
    # Many programs write TSV with no quoting, so a quotation mark may be the story's own.
    try:
        quoted = _parse_csv(text, file, separator, is_quoted=True)
    except DataError:
        if is_plain_even and separator == "\t":
            return plain
        raise
    if not is_plain_even or len(quoted) == len(plain):
        return quoted
    if separator == "\t":
        return plain
    joined = next((row for row in quoted if "\n" in "".join(row.value)), quoted[-1])
    raise joined.error(
        "has a quotation mark that takes in the next line, which could also be a row of its own. Close the "
        "quotation, or save the table as .xlsx"
    )


def read_sheets(path: Path, name: str | None) -> dict[str, list[Field]]:
    """Returns the rows that are not blank, by sheet: of the named sheet, or of all that show any."""
    values, formulas = (_load_workbook(path, data_only) for data_only in (True, False))
    sheets = [
        sheet
        for sheet in values.worksheets
        if (sheet.title.strip().casefold() == name.casefold() if name else sheet.sheet_state == "visible")
    ]
    if name and not sheets:
        raise DataError(str(path), "", f"has no sheet {name!r}. It has {', '.join(values.sheetnames)}")
    by_title = {sheet.title: _read_sheet_rows(sheet, formulas[sheet.title], str(path)) for sheet in sheets}
    return {title: rows for title, rows in by_title.items() if rows}


def refuse_other_spreadsheet(path: Path) -> None:
    if path.suffix.lower() in _OTHER_SPREADSHEETS:
        cause = "is a kind of spreadsheet that is not read. Save it as .xlsx or as CSV"
        raise DataError(str(path), "", cause)


def trim_cells(cells: Sequence[str]) -> list[str]:
    """Drops the empty cells at the end."""
    return list(cells[: max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)])


def find_header(rows: Iterable[Sequence[str]], is_header: IsHeader) -> int | None:
    return next((at for at, cells in enumerate(islice(rows, _SAMPLE)) if is_header(cells)), None)


def is_json_lines(data: bytes) -> bool:
    """Tells whether the first line is a whole object, whatever the file is called."""
    first, _, rest = data.strip().partition(b"\n")
    return first.startswith(b"{") and first.rstrip().endswith(b"}") and rest.lstrip().startswith(b"{")


def _load_workbook(path: Path, data_only: bool) -> Any:
    import openpyxl

    try:
        # It warns of features that it would lose on saving.
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(path, data_only=data_only, keep_links=False)
    # A damaged file fails in the zip, XML or openpyxl code, with no common class.
    except Exception as error:
        cause = f"is not a workbook that can be opened ({error}). Save it again as .xlsx, with no password"
        raise DataError(str(path), "", cause) from error


def _read_sheet_rows(sheet: Any, formulas: Any, file: str) -> list[Field]:
    # `iter_rows` would make every cell up to the last formatted one, which may be a million rows down.
    cells = sheet._cells
    texts = {place: _format_cell(cell) for place, cell in cells.items() if cell.value is not None}
    computed = [place for place, cell in formulas._cells.items() if cell.data_type == "f"]
    # Programs that write formulas leave their values out, or write 0 for all.
    has_values = any(cells[place].value or cells[place].data_type != "n" for place in computed)
    for place in computed:
        if not has_values or (cells[place].value is None and cells[place].data_type == "n"):
            cause = "is a formula with no saved value. Open the workbook in a spreadsheet program and save it"
            texts[place] = _mark_unclear(formulas._cells[place].value, cause)
    for merged in sheet.merged_cells.ranges:
        for row in range(merged.min_row + 1, merged.max_row + 1):
            texts[row, merged.min_col] = texts.get((merged.min_row, merged.min_col), "")
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    for (row, column), text in sorted(texts.items()):
        if text.strip():
            rows[row][column] = text
    columns = range(1, max(map(max, rows.values()), default=0) + 1)
    return [
        Field([row.get(column, "") for column in columns], file, f"{sheet.title}, row {number}")
        for number, row in rows.items()
    ]


def _format_cell(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value, style = cell.value, cell.number_format
    if cell.data_type == "e":
        return _mark_unclear(value, f"is the error {value}. Mend the cell")
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return _mark_unclear(
            value, f"is stored as a date or time ({value}), and not as it was typed. {_RETYPE}"
        )
    if style.casefold() in ("general", "@"):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if not (match := _NUMBER_FORMAT.fullmatch(style)):
        return _mark_unclear(value, f"is stored as {value}, and shown in the format {style}. {_RETYPE}")
    commas, digits, decimals, percent = match.groups("")
    number = f"{value * 100 if percent else value:{',' if commas else ''}.{len(decimals)}f}"
    return number.zfill(len(digits) + len(decimals) + bool(decimals)) + percent


def _mark_unclear(value: object, cause: str) -> UnclearCell:
    cell = UnclearCell(value)
    cell.cause = cause
    return cell


def _make_csv_reader(text: str, separator: str, is_quoted: bool, strict: bool) -> "Reader":
    csv.field_size_limit(_LONGEST_CELL)
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _rate_separator(text: str, separator: str, is_header: IsHeader) -> tuple[int, ...]:
    """The separator is the one that gives a header, or else the one that splits the most rows alike."""
    rows = list(
        islice(filter(trim_cells, _make_csv_reader(text, separator, is_quoted=True, strict=False)), _SAMPLE)
    )
    if (at := find_header(rows, is_header)) is not None:
        return 1, len(rows[at])
    widths = Counter(len(cells) for cells in rows if len(cells) > 2)
    return max(((0, count, width) for width, count in widths.items()), default=(0, 0, separator == ","))


def _parse_csv(text: str, file: str, separator: str, is_quoted: bool) -> list[Field]:
    reader, rows, line = _make_csv_reader(text, separator, is_quoted, strict=True), [], 1
    try:
        for cells in reader:
            if trim_cells(cells):
                rows.append(Field(cells, file, f"line {line}"))
            line = reader.line_num + 1
    except csv.Error as error:
        cure = 'Put a cell that has quotation marks in quotation marks, and write its own as ""'
        raise DataError(file, f"line {line}", f"is not valid CSV ({error}). {cure}") from error
    return rows


def _read_under_header(rows: Sequence[Field], at: int) -> Iterator[Field]:
    """Rows above the header are titles. The header may come again, as where two files were joined."""
    header = _name_columns(rows[at])
    if twice := [name for name in header if header.count(name) > 1]:
        raise rows[at].error(f"has two columns named {twice[0]}; rename one")
    width = len(trim_cells(rows[at].value))
    for row in rows[:at]:
        if len(row.value) >= width and sum(map(bool, row.value)) >= min(width, _CELLS_IN_A_RECORD):
            raise row.error(f"is a full row above the header, which is {rows[at].path}. Move or delete it")
    for row in rows[at + 1 :]:
        if sorted(_name_columns(row)[:width]) == sorted(header[:width]):
            header = _name_columns(row)
        elif len(row.value) < width or len(trim_cells(row.value)) > len(header):
            raise row.error(
                f"has {len(row.value)} cells, but the header has {len(header)}. Give it one for each column, "
                "with quotation marks around any that holds the separator, or delete it"
            )
        else:
            yield Field(dict(zip(header, row.value, strict=False)), row.file, row.path)


def _name_columns(header: Field) -> list[str]:
    """A column with no name is called by its place."""
    return [cell.strip().strip("\ufeff") or f"column {at}" for at, cell in enumerate(header.value, 1)]


def _choose_sheet(path: Path, is_header: IsHeader, name: str | None) -> list[Field]:
    """Returns the rows of the named sheet, or else of the only sheet that has the header or questions."""
    sheets = read_sheets(path, name)
    asking = {
        title: rows
        for title, rows in sheets.items()
        if find_header((row.value for row in rows), is_header) is not None or _asks_questions(rows)
    }
    if len(fitting := asking or sheets) > 1:
        cure = f"Choose one, as in --columns 'sheet={next(iter(fitting))}', or save it alone"
        raise DataError(str(path), "", f"has the sheets {', '.join(map(repr, fitting))}. {cure}")
    return next(iter(fitting.values()), [])


def _asks_questions(rows: Sequence[Field]) -> bool:
    full = [row.value for row in rows if sum(map(bool, row.value)) >= _CELLS_IN_A_RECORD]
    return 2 * sum(any(cell.rstrip().endswith(("?", "\uff1f")) for cell in row) for row in full) > len(rows)


def _read_json_rows(path: Path) -> Iterable[Field]:
    data = read_utf8(path)
    if is_json_lines(data) or (path.suffix.lower() != ".json" and not data.lstrip().startswith(b"[")):
        return read_lines(path)
    whole = read_json(path)
    return whole.elements() if isinstance(whole.value, list) else [whole]


def _read_parquet(path: Path) -> Iterator[Field]:
    try:
        import pyarrow
        from pyarrow import parquet
    except ModuleNotFoundError:
        raise DataError(str(path), "", f"is Parquet, which needs: {install_command('parquet')}") from None
    try:
        rows = parquet.read_table(path).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(str(path), "", f"is not valid Parquet ({error})") from error
    return (Field(row, str(path), f"row {number}") for number, row in enumerate(rows, 1))
