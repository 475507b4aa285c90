"""Reads any table of multiple-choice questions. Where its answers could mean two things, it is refused."""

import ast
import math
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from explore.core.errors import DataError
from explore.stories.columns import ColumnNames, Columns, find_columns, is_header
from explore.stories.json_fields import Field
from explore.stories.lettering import LABELLED, without_labels
from explore.stories.tables import read_rows, trimmed

_LETTERS = string.ascii_lowercase
_BARE = re.compile(r"(?:(?:option|choice) ?)?[(\[]?([a-z]|\d\d?)(?:\.0)?[.):\]]?")
# As a spreadsheet or pandas writes a column of numbers that has a gap.
_WHOLE = re.compile(r"^(\d+)\.0$")
_DITTO = re.compile(
    r"(?i)(?:(?:the )?same(?: story)?|see)?(?: ?(?:as )?(?:above|before|previous))?"
    r"""|ditto|idem|["'^\u201d\u3003-]+"""
)
# With fewer rows, an answer that is never 0 says nothing of where it counts from.
_TELLING_ROWS = 20
_WORDS_IN_A_SUBJECT = 4


@dataclass(frozen=True)
class ChoiceRow:
    """`row` has all its columns. `story` is empty where there is none."""

    row: Field
    id: str
    story: str
    question: str
    options: tuple[str, ...]
    group: str | None
    answer: int | None = None


def read_choice_rows(path: Path, given: ColumnNames, assumes_zero: bool = False) -> list[ChoiceRow]:
    """With `assumes_zero`, a few answers that could count from 0 or from 1 count from 0."""
    rows = list(read_rows(path, partial(is_header, given=given)))
    if not rows:
        raise DataError(str(path), "", "holds no questions")
    if isinstance(rows[0].value, list):
        rows = _by_place(rows)
    names = list(dict.fromkeys(name for row in rows for name, _ in row.entries()))
    columns = find_columns(names, given, Field(None, str(path)))
    read = _with_one_spelling([_choice_row(row, columns, number) for number, row in enumerate(rows, 1)])
    answers = [_cell(row, columns.answer) for row in rows]
    if not any(answers):
        return read
    if blank := next((row for row, answer in zip(rows, answers, strict=True) if not answer), None):
        raise blank.child(str(columns.answer), None).error("is empty, though other rows have an answer")
    places = _places(list(zip(filter(None, answers), read, strict=True)), columns.counts_from, assumes_zero)
    return [replace(each, answer=place) for each, place in zip(read, places, strict=True)]


def _with_one_spelling(rows: Sequence[ChoiceRow]) -> list[ChoiceRow]:
    """Groups that differ only in case are one, as it was first written."""
    first = {row.group.casefold(): row.group for row in reversed(rows) if row.group}
    return [replace(row, group=first[row.group.casefold()]) if row.group else row for row in rows]


def _by_place(rows: Sequence[Field]) -> list[Field]:
    """MMLU's layout: the question, its options, the answer."""
    cells = [trimmed(list(map(str, row.value))) for row in rows]
    for row, own in zip(rows, cells, strict=True):
        if len(own) < 4:
            raise row.error("should be a question, its options and the answer's letter, with commas between")
    if all(own[0].strip().isdecimal() for own in cells):
        raise DataError(
            rows[0].file, "question", "is always a number. Remove the index column, or add a header"
        )
    if 2 * sum(map(_has_extra_column, cells)) >= len(cells):
        cause = f"holds {cells[0][0][:40]!r} and the like, which are no questions. Remove it, or add a header"
        raise DataError(rows[0].file, "column 1", cause)
    named = ({"question": own[0], "options": own[1:-1], "answer": own[-1]} for own in cells)
    return [Field(value, row.file, row.path) for row, value in zip(rows, named, strict=True)]


def _has_extra_column(cells: Sequence[str]) -> bool:
    first, second, *options = (cell.split() for cell in cells[:-1])
    is_label = "?" not in cells[0] and len(first) <= _WORDS_IN_A_SUBJECT
    is_longest = len(second) > 2 * max(map(len, (first, *options)))
    return is_label and ("?" in cells[1] or is_longest) and not any("?" in cell for cell in cells[2:])


def _cell(row: Field, name: str | None) -> Field | None:
    """None if it is empty in any of the ways that programs write that."""
    value = row.value.get(name)
    is_empty = value is None or (isinstance(value, float) and math.isnan(value)) or not str(value).strip()
    return None if is_empty else row.child(" ".join(str(name).split()), value)


def _text(field: Field) -> str:
    """A number or a truth value may be an option, and a story may be a list of lines."""
    if isinstance(field.value, list):
        return "\n".join(map(_text, field.elements()))
    return str(field.value) if isinstance(field.value, int | float) else field.text()


def _needed(row: Field, name: str) -> str:
    if (cell := _cell(row, name)) is None:
        raise row.child(name, None).error("is empty. Fill it in every row; merged cells are saved only once")
    if _DITTO.fullmatch((text := _text(cell)).strip("(). \n")):
        raise cell.error(f"is {text!r}. Fill it in every row")
    return text


def _choice_row(row: Field, columns: Columns, number: int) -> ChoiceRow:
    name, group = (
        " ".join(_text(cell).split()) if cell else None
        for cell in (_cell(row, columns.id), _cell(row, columns.group))
    )
    story = _needed(row, columns.story) if columns.story else ""
    return ChoiceRow(
        row,
        _WHOLE.sub(r"\1", name or str(number)),
        story,
        _needed(row, columns.question),
        _options(row, columns),
        group,
    )


def _options(row: Field, columns: Columns) -> tuple[str, ...]:
    cells = [_cell(row, name) for name in columns.options]
    if len(cells) == 1 and cells[0]:
        cells = [_cell(Field({each.path: each.value}, each.file), each.path) for each in _listed(cells[0])]
    texts = trimmed([" ".join(_text(cell).split()) if cell else "" for cell in cells])
    where = row.child("options", texts)
    if not 2 <= len(texts) <= len(_LETTERS):
        raise where.error(f"should be 2 to {len(_LETTERS)}, but are {len(texts)}")
    if "" in texts:
        raise where.error(f"have no {_LETTERS[texts.index('')]}, but have later ones. Close the gap")
    bare = without_labels(texts, where)
    # In "A. Smith" and "B. Smith", the letters are all that tells them apart.
    return bare if bare and len(set(bare)) > 1 else tuple(texts)


def _listed(cell: Field) -> list[Field]:
    """A list, perhaps saved as text; or a map of letters to options; or ARC's lists of labels and texts."""
    if isinstance(cell.value, str):
        try:
            cell = Field(ast.literal_eval(cell.value.strip()), cell.file, cell.path)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            raise cell.error(
                'should be a list such as ["x", "y"]. Name their columns A, B, C instead'
            ) from None
    if not isinstance(cell.value, dict):
        return cell.elements()
    labels, texts = cell.find("label"), cell.find("text")
    names = list(map(_text, labels.elements())) if labels and texts else list(map(str, cell.value))
    without_labels([f"{name}) x" for name in names], cell)
    return texts.elements() if labels and texts else [value for _, value in cell.entries()]


def _places(
    pairs: Sequence[tuple[Field, ChoiceRow]], counts_from: int | None, assumes_zero: bool
) -> list[int]:
    """By the one reading that fits every row."""
    ways: dict[str, Callable[[Field, Sequence[str]], int | None]] = {
        str(first): partial(_by_mark, first=first) for first in (0, 1) if counts_from in (None, first)
    }
    ways |= {"text": _by_text} if counts_from is None else {}
    tried = {name: [way(answer, row.options) for answer, row in pairs] for name, way in ways.items()}
    fitting = {
        name: [at for at in found if at is not None] for name, found in tried.items() if None not in found
    }
    if not fitting:
        answer = pairs[min(tried.values(), key=lambda found: found.count(None)).index(None)][0]
        raise answer.error(f"should be an option's letter, text or number, but is {str(answer.value)[:40]!r}")
    if assumes_zero and len(pairs) < _TELLING_ROWS and "0" in fitting:
        fitting.pop("1", None)
    first, *others = fitting.values()
    if any(other != first for other in others):
        doubt = (
            "could be an option's text or its index"
            if "text" in fitting
            else "is never 0, so it may count from 1"
        )
        cure = "Use letters, or say where it counts from with --columns index0=NAME or index1=NAME"
        raise DataError(pairs[0][0].file, "answer", f"{doubt}. {cure}")
    return first


def _by_mark(answer: Field, options: Sequence[str], first: int) -> int | None:
    """A letter or a number, which may be followed by its option's text."""
    given = " ".join(str(answer.value).casefold().split())
    if not (match := _BARE.fullmatch(given) or LABELLED.fullmatch(given)):
        return None
    at = int(match[1]) - first if match[1].isdecimal() else _LETTERS.find(match[1])
    fits = 0 <= at < len(options) and match.groups()[1:] in ((), (options[at].casefold(),))
    return at if fits else None


def _by_text(answer: Field, options: Sequence[str]) -> int | None:
    if not isinstance(answer.value, str | bool):
        return None
    given = " ".join(_text(answer).casefold().split())
    found = [at for at, option in enumerate(options) if option.casefold() == given]
    return found[0] if len(found) == 1 else None
