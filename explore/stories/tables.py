"""The rows of a CSV, TSV, JSON, JSON Lines or Parquet file."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from explore.core.errors import DataError
from explore.stories.json_fields import Field, read_json, read_lines
from explore.system.extras import install_command
from explore.system.files import read_csv, read_utf8

DELIMITED = (".csv", ".tsv")
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".parquet")
# A row has at least a question, its options and an answer.
_SEPARATORS, _FEWEST_CELLS, _SAMPLE = "\t,;", 3, 20

IsHeader = Callable[[Sequence[str]], bool]


def read_rows(path: Path, is_header: IsHeader) -> Iterator[Field]:
    """Each is an object by column. In a delimited file with no header, each is a list."""
    if (suffix := path.suffix.lower()) in DELIMITED:
        return _delimited(path, is_header)
    if suffix == ".parquet":
        return _parquet(path)
    return iter(read_json(path).elements()) if is_json_list(path) else read_lines(path)


def is_json_list(path: Path) -> bool:
    return read_utf8(path).lstrip().startswith(b"[")


def has_header(path: Path, is_header: IsHeader) -> bool:
    return any(
        is_header(cells) for _, (_, cells) in zip(range(_SAMPLE), _cells(path, strict=False), strict=False)
    )


def _cells(path: Path, strict: bool) -> Iterator[tuple[int, list[str]]]:
    return read_csv(path, _SEPARATORS, _FEWEST_CELLS, _SAMPLE, strict)


def _delimited(path: Path, is_header: IsHeader) -> Iterator[Field]:
    """Rows above the header are titles. It may come again, as where two files were joined."""
    is_headed, header = has_header(path, is_header), list[str]()
    for line, cells in _cells(path, strict=path.suffix.lower() == ".csv"):
        row = Field(cells, str(path), f"line {line}")
        if not is_headed:
            yield row
        elif (not header and is_header(cells)) or cells == header:
            header = cells
            if twice := [name for name in header if name.strip() and header.count(name) > 1]:
                raise row.error(f"has two columns named {twice[0]}; rename one")
        elif header:
            if len(cells) < len(trimmed(header)) or len(trimmed(cells)) > len(header):
                raise row.error(f"has {len(cells)} cells, but the header has {len(header)}")
            yield Field(dict(zip(header, cells, strict=False)), row.file, row.path)


def trimmed(cells: Sequence[str]) -> list[str]:
    """Less the empty ones at the end."""
    return list(cells[: max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)])


def _parquet(path: Path) -> Iterator[Field]:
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
