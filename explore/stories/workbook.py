"""The cells of an Excel workbook, as the text that its sheets show."""

import re
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

from explore.core.errors import DataError
from explore.stories.json_fields import Field

# As in 0, 000, 0.00, #,##0 and 0.0%.
_NUMBER_FORMAT = re.compile(r"(#,##)?(0+)(?:\.(0+))?(%?)")
_RETYPE = "Format the column as Text and type it again, or save the sheet as CSV"


class UnclearCell(str):
    """A cell whose text cannot be told. It is an error only in a column that is read."""

    cause: str


def read_sheets(path: Path, name: str | None) -> dict[str, list[Field]]:
    """The rows that are not blank, by sheet: of the sheet that is named, or of all that show any."""
    values, formulas = (_load(path, data_only) for data_only in (True, False))
    sheets = [
        sheet
        for sheet in values.worksheets
        if (sheet.title.strip().casefold() == name.casefold() if name else sheet.sheet_state == "visible")
    ]
    if name and not sheets:
        raise DataError(str(path), "", f"has no sheet {name!r}. It has {', '.join(values.sheetnames)}")
    found = {sheet.title: _rows(sheet, formulas[sheet.title], str(path)) for sheet in sheets}
    return {title: rows for title, rows in found.items() if rows}


def _load(path: Path, data_only: bool) -> Any:
    import openpyxl

    try:
        # It warns of features that it would lose on saving.
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(path, data_only=data_only, keep_links=False)
    # A damaged file fails in the zip, XML or openpyxl code, with no common class.
    except Exception as error:
        cause = f"is not a workbook that can be opened ({error}). Save it again as .xlsx, with no password"
        raise DataError(str(path), "", cause) from error


def _rows(sheet: Any, formulas: Any, file: str) -> list[Field]:
    # `iter_rows` would make every cell up to the last formatted one, which may be a million rows down.
    cells = sheet._cells
    texts = {place: _shown(cell) for place, cell in cells.items() if cell.value is not None}
    computed = [place for place, cell in formulas._cells.items() if cell.data_type == "f"]
    # Programs that write formulas leave their values out, or write 0 for all.
    has_values = any(cells[place].value or cells[place].data_type != "n" for place in computed)
    for place in computed:
        if not has_values or (cells[place].value is None and cells[place].data_type == "n"):
            cause = "is a formula with no saved value. Open the workbook in a spreadsheet program and save it"
            texts[place] = _unclear(formulas._cells[place].value, cause)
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


def _shown(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value, style = cell.value, cell.number_format
    if cell.data_type == "e":
        return _unclear(value, f"is the error {value}. Mend the cell")
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return _unclear(value, f"is stored as a date or time ({value}), and not as it was typed. {_RETYPE}")
    if style.casefold() in ("general", "@"):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    if not (match := _NUMBER_FORMAT.fullmatch(style)):
        return _unclear(value, f"is stored as {value}, and shown in the format {style}. {_RETYPE}")
    commas, digits, decimals, percent = match.groups("")
    number = f"{value * 100 if percent else value:{',' if commas else ''}.{len(decimals)}f}"
    return number.zfill(len(digits) + len(decimals) + bool(decimals)) + percent


def _unclear(value: object, cause: str) -> UnclearCell:
    cell = UnclearCell(value)
    cell.cause = cause
    return cell
