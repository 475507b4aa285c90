"""Reads the options and the key from a table's cells. Keys that could be read in two ways are refused."""

import ast
import json
import re
import string
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from explore.core.errors import DataError
from explore.stories.columns import Columns, KeyRole, column_flags, find_cell, quote_names, short_name
from explore.stories.json_fields import Field, plain_key
from explore.stories.tables import UnclearCell, trim_cells

_LETTERS = string.ascii_lowercase
# As in "b", "(B)", "Option B", "['B']" and "2.0".
_MARK = re.compile(
    r"""(?i)(?:(?:option|choice|answer)[ _:]*)?[(\[]?['"]?([a-z]|\d\d?)(?:\.0)?['"]?[.):\]]*"""
)
# As in "a. x", "(a) x", "A: x", "**A.** x", "Option A - x" and "1) x".
_LABELLED = re.compile(
    r"(?i)\**(?:(?:option|choice) )?[(\[\uff08]?([a-z]|\d\d?(?=\W+ ))"
    r"(?:[.):\]\u3001\uff09\uff0e\uff1a]+|\** [-\u2013] |\*\*)\**\s*(.*)"
)
# What only looks like a label, as in "1 - 2 hours", "2: 30", "A - C" and "A.J. Hall".
_OWN_START = re.compile(r"(?i)\d+ ?[-\u2013:] ?\W?\d|[a-z] [-\u2013] [a-h]$|[a-z]\.[a-z]\.")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!)")
_PADDING = re.compile(r"(?i)[-\u2013\u2014.]+|#?n/a|na|nan|null")
# What test sets have in place of their keys.
_WITHHELD = re.compile(rf"{_PADDING.pattern}|-1(?:00)?(?:\.0)?|\?+|hidden|unknown|none")
_VERDICTS = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no"}
_TRUTHS = {"1": re.compile(r"(?:yes|true)(?:,.*)?"), "0": re.compile(r"(?:no|false)(?:,.*)?")}
# As in "Revised answer" and "Expected". What somebody answered, or what the key once was, is no rival.
_SPEAKS_OF_KEY = re.compile(
    r"^(?!.*(?:model|llm|gpt|pred|respon|particip|student|human|wrong|incorrect|distract|orig|prev)|old)"
    r".*(?:answer|key|correct|gold|expected|truth|label|^(?:right|final|revised)(?:one|option|choice)?$)"
)
# Numbers fit by accident, as those of `n_correct` do.
_NUMBERS_A_KEY = re.compile(r"(?:answer|key|expected|corrected)(?:index|idx|v?\d|new|final|revised)?$")
_WAYS_SHOWN = {
    "scores": "scores",
    "answer_letter": "letters or labels",
    "index0": "places from 0",
    "index1": "places from 1",
    "answer_text": "the options' texts",
}

# For each row, the place of the option that its key names.
OptionPlaces = tuple[int | None, ...]


@dataclass(frozen=True)
class RowOptions:
    """A row's options. `labels` are the file's names for them, and `marked` is the one it scores as right.

    The last `padding` of them are fillers such as `-`, unless a key says otherwise.
    """

    texts: tuple[str, ...]
    labels: tuple[str, ...]
    marked: int | None
    padding: int


def cell_text(cell: Field) -> str:
    """A number or a truth value may be an option, and a story may be a list of lines."""
    if isinstance(cell.value, UnclearCell):
        raise cell.error(cell.value.cause)
    if isinstance(cell.value, list):
        return "\n".join(map(cell_text, cell.elements()))
    text = str(cell.value) if isinstance(cell.value, int | float) else cell.text()
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise cell.error(f"is a spreadsheet's error, {text}. Mend the cell")
    return text


def cell_line(cell: Field | None) -> str:
    return " ".join(cell_text(cell).split()) if cell else ""


def read_options(row: Field, names: Sequence[str], story: str) -> RowOptions:
    cells = [find_cell(row, name) for name in names]
    labels, marked = list(map(short_name, names)), None
    if len(cells) == 1 and cells[0]:
        listed, labels, marked = _split_options(cells[0])
        cells = [find_cell(Field({cell.path: cell.value}, cell.file), cell.path) for cell in listed]
    texts = trim_cells(list(map(cell_line, cells)))
    where = row.child("options", texts)
    if not 2 <= len(texts) <= len(_LETTERS):
        raise where.error(f"should be 2 to {len(_LETTERS)}, but are {len(texts)}")
    if "" in texts:
        raise where.error(f"have no {_LETTERS[texts.index('')]}, but have later ones. Close the gap")
    # Among signs, `-` is an option like the others.
    count = max(2, len(trim_cells(["" if _PADDING.fullmatch(text) else text for text in texts])))
    count = count if any(map(str.isalnum, texts[0])) else len(texts)
    # "A. Smith" is a name if the story has it, or if only the letter tells it from another.
    is_named = any(re.match(r"[A-Z]\. ?[A-Za-z]", text) and text in story for text in texts)
    bare = None if is_named else strip_labels(texts[:count], where)
    if bare and len(set(bare)) > 1:
        labels = [match[1].lower() for text in texts[:count] if (match := _LABELLED.fullmatch(text))]
        texts[:count] = bare
    return RowOptions(tuple(texts), tuple(labels[: len(texts)]), marked, len(texts) - count)


def strip_labels(options: Sequence[str], field: Field) -> tuple[str, ...] | None:
    """Returns None unless all options are labelled a, b, c or 1, 2, 3. `field` is where they stand."""
    matches = [None if _OWN_START.match(option) else _LABELLED.fullmatch(option) for option in options]
    labels = [match[1].lower() if match and match[2] else "" for match in matches]
    in_place = sum(
        label == str(at + 1) or [label] == list(string.ascii_lowercase[at : at + 1])
        for at, label in enumerate(labels)
    )
    if in_place == len(options):
        return tuple(match[2] for match in matches if match)
    # With labels out of order, or one left out, a key's letter could mean a label or a place.
    are_letters = set(labels) <= set(string.ascii_lowercase[: len(options) + 1])
    if are_letters or (in_place > 1 and not all(map(str.isalpha, labels))):
        raise field.error("should all be lettered a, b, c and so on, in that order, or none should")
    return None


def _split_options(cell: Field) -> tuple[list[Field], list[str], int | None]:
    """Returns the options in one cell, their labels if they have any, and the one marked as right."""
    cell = _parse_options(cell) if isinstance(cell.value, str) else cell
    if isinstance(cell.value, dict):
        labels, texts = cell.find("label"), cell.find("text")
        if labels and texts:
            return _order_by_label(cell, list(map(cell_text, labels.elements())), texts.elements())
        names = [name for name, _ in cell.entries()]
        values = [value for _, value in cell.entries()]
        scores = [value.value for value in values]
        is_scored = scores.count(1) == 1 and scores.count(0) == len(scores) - 1
        if is_scored and (len(names) > 2 or not all(map(_MARK.fullmatch, names))):
            return [cell.child(name, name) for name in names], [], scores.index(1)
        return _order_by_label(cell, names, values)
    items = cell.elements()
    if any(isinstance(item.value, list) for item in items):
        raise cell.error("holds a list for each of several questions. Give each question a row of its own")
    if not all(isinstance(item.value, dict) for item in items):
        return items, [], None
    options = [item.get("text") for item in items]
    if all(item.find("label") for item in items):
        return _order_by_label(cell, [cell_text(item.get("label")) for item in items], options)
    flags = [(item.find("correct") or item.find("is correct") or item).value for item in items]
    return options, [], flags.index(True) if flags.count(True) == 1 else None


def _order_by_label(
    cell: Field, names: Sequence[str], texts: Sequence[Field]
) -> tuple[list[Field], list[str], None]:
    labels = [match[1].lower() if (match := _MARK.fullmatch(name.strip())) else name for name in names]
    for marks in (_LETTERS, map(str, range(len(texts))), map(str, range(1, len(texts) + 1))):
        if sorted(wanted := list(marks)[: len(texts)]) == sorted(labels):
            return [texts[labels.index(label)] for label in wanted], wanted, None
    raise cell.error(
        f"has the labels {quote_names(*names)[:80]}. Label the options a, b, c or 1, 2, 3, or give the right "
        "one a score of 1 and the others 0"
    )


def _parse_options(cell: Field) -> Field:
    """Parses labelled lines, texts between bars, or a list or a map as JSON, Python or numpy writes it."""
    text = cell_text(cell)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines[1:] and all(map(_LABELLED.fullmatch, lines)):
        return Field(lines, cell.file, cell.path)
    if "|" in text and not re.search(r"[(\[{][^)]*\||^[\[{]", text):
        return Field(text.split("|"), cell.file, cell.path)
    # numpy writes no commas, and Python would join its strings into one.
    between = _QUOTED.sub("'", text)
    if re.fullmatch(r"\[[\s']*\]", between):
        text = f"[{', '.join(_QUOTED.findall(text))}]"
    if "," not in between or not re.search(r"'\s*'", between):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                if isinstance(value := parse(text), list | dict):
                    return Field.parse(json.dumps(value).encode(), cell.file, cell.path)
    raise cell.error(
        f'should be a list such as ["x", "y"], but is {text[:40]!r}. Write it so, or give each option a '
        "column: A, B, C"
    )


def read_keys(
    rows: Sequence[Field], columns: Columns, options: Sequence[RowOptions]
) -> tuple[OptionPlaces, str]:
    """Returns the keys under the one reading that fits every row, and a description of that reading."""
    candidates = [_KeyColumn(name, rows, options, columns.key_role or "answer") for name in columns.keys]
    candidates = [column for column in candidates if not column.is_withheld()]
    # A `label` of "false belief" is plainly no key. An `answer` that fits no row may be a faulty one.
    has_sound = any(column.has_words for column in candidates)
    candidates = [column for column in candidates if column.may_be_key(has_sound)] or candidates[:1]
    if candidates and not (has_sound or columns.key_role):
        candidates += _find_worded_keys(rows, columns.unread, options)
    readings = {column.name: column.fitting for column in candidates}
    if None not in (marked := tuple(option.marked for option in options)):
        readings[columns.options[0]] = {marked: "scores"}
    if not readings:
        return (None,) * len(rows), "no key"
    if len(readings) == 1 and candidates:
        candidates[0].refuse_unless_clear()
    (name, first), *others = readings.items()
    shared = [places for places in first if all(places in other for _, other in others)]
    if len(shared) == 1:
        for other in () if columns.key_role else columns.unread:
            if _contradicts(other, rows, options, shared[0]):
                raise _two_keys_error(rows[0].file, [name, other])
        return shared[0], f"key {quote_names(name)} ({_WAYS_SHOWN[first[shared[0]]]})"
    raise (
        _two_readings_error(rows[0].file, name, first)
        if shared
        else _two_keys_error(rows[0].file, list(readings))
    )


def _find_worded_keys(
    rows: Sequence[Field], names: Sequence[str], options: Sequence[RowOptions]
) -> list["_KeyColumn"]:
    """Finds columns of any name whose letters or texts fit every row. Numbers would fit by accident."""
    columns = []
    for name in names:
        with suppress(DataError):
            if (column := _KeyColumn(name, rows, options)).has_words:
                columns.append(column)
    return columns


def _contradicts(name: str, rows: Sequence[Field], options: Sequence[RowOptions], keys: OptionPlaces) -> bool:
    """Tells whether the column holds other keys. A column of corrections may be filled in few rows."""
    filled = [
        at for at, row in enumerate(rows) if _SPEAKS_OF_KEY.match(short_name(name)) and find_cell(row, name)
    ]
    with suppress(DataError):
        column = _KeyColumn(name, [rows[at] for at in filled], [options[at] for at in filled])
        if column.fitting and (column.has_words or _NUMBERS_A_KEY.search(short_name(name))):
            return tuple(keys[at] for at in filled) not in column.fitting
    return False


def _two_keys_error(file: str, names: Sequence[str]) -> DataError:
    flags = column_flags(f"answer={name}" for name in names)
    either = " or ".join(map(quote_names, names))
    return DataError(file, "", f"could have its key in {either}, which do not agree. Choose with {flags}")


def _two_readings_error(file: str, name: str, fitting: Mapping[OptionPlaces, str]) -> DataError:
    flags = column_flags(f"{way}={name}" for way in fitting.values())
    ways = " or as ".join(_WAYS_SHOWN[way] for way in fitting.values())
    truth = ". As a text, 1 also means yes or true" if "answer_text" in fitting.values() else ""
    cause = f"fits every row as {ways}, which give other keys{truth}. Choose with {flags}"
    return DataError(file, name, cause)


class _KeyColumn:
    """A column that may hold the key, under each way of reading it."""

    def __init__(
        self, name: str, rows: Sequence[Field], options: Sequence[RowOptions], role: KeyRole = "answer"
    ) -> None:
        self.name, self._rows, self._is_named = name, rows, role != "answer"
        self._keys = [_read_key_text(find_cell(row, name)) for row in rows]
        ways: dict[str, Callable[[str, RowOptions], int | None]] = {
            "answer_letter": _match_label,
            "index0": partial(_match_mark, place=int),
            "index1": partial(_match_mark, place=lambda number: int(number) - 1),
            "answer_text": _match_text,
        }
        self._tried = {
            way: tuple(map(read, self._keys, options))
            for way, read in ways.items()
            if role in (way, "answer")
        }
        ways_that_fit = [way for way, places in self._tried.items() if None not in places]
        are_bits = {_normalize(key) for key in self._keys} <= _TRUTHS.keys()
        self.has_words = "answer_letter" in ways_that_fit or ("answer_text" in ways_that_fit and not are_bits)
        if "answer_letter" in ways_that_fit:
            # A number that the file itself gives an option says where the numbers count from.
            ways_that_fit = [way for way in ways_that_fit if not way.startswith("index")]
        self.fitting = {self._tried[way]: way for way in reversed(ways_that_fit)}

    def is_withheld(self) -> bool:
        return not self.fitting and all(not key or _WITHHELD.fullmatch(key) for key in self._keys)

    def may_be_key(self, has_sound_rival: bool) -> bool:
        """Numbers can fit by accident, so they never win over a column that is called the answer."""
        fits_many = any(2 * places.count(None) <= len(places) for places in self._tried.values())
        is_called_so = bool(re.search("answer|key", short_name(self.name)))
        return fits_many or self._holds_verdicts() or (is_called_so and not has_sound_rival)

    def refuse_unless_clear(self) -> None:
        if self._holds_verdicts() and not (self._is_named or self.has_words):
            raise DataError(
                self._rows[0].file,
                self.name,
                "could say whether someone was right, or be the key. If it is the key, counted from 0, say "
                f"{column_flags([f'index0={self.name}'])}. If not, name the key with --columns answer=NAME",
            )
        if not self.fitting:
            at = min(self._tried.values(), key=lambda places: places.count(None)).index(None)
            where, key = self._rows[at].child(" ".join(self.name.split()), None), self._keys[at]
            if not key:
                raise where.error("is empty, though other rows have an answer")
            raise where.error(
                f"should name one option, in all rows alike by letter, text or number, but is {key[:40]!r}"
            )

    def _holds_verdicts(self) -> bool:
        return short_name(self.name) == "correct" and {key.casefold() for key in self._keys} <= _VERDICTS


def _read_key_text(cell: Field | None) -> str:
    """A list of one key is that key. Any other list or map names no option."""
    if cell and isinstance(cell.value, list) and len(cell.value) == 1:
        [cell] = cell.elements()
    return str(cell.value) if cell and not isinstance(cell.value, str | int | float) else cell_line(cell)


def _match_mark(key: str, options: RowOptions, place: Callable[[str], int]) -> int | None:
    """Reads a letter or a number, which may be followed by its option's text. `place` reads a number."""
    if not (match := _MARK.fullmatch(key) or _LABELLED.fullmatch(key)):
        return None
    mark = match[1].lower()
    at = place(mark) if mark.isdecimal() else _LETTERS.find(mark)
    if not 0 <= at < len(options.texts):
        return None
    return (
        at if all(_normalize(text) == _normalize(options.texts[at]) for text in match.groups()[1:]) else None
    )


def _match_label(key: str, options: RowOptions) -> int | None:
    labels = options.labels
    if plain_key(key) in labels:
        return labels.index(plain_key(key))
    return _match_mark(key, options, lambda number: labels.index(number) if number in labels else -1)


def _match_text(key: str, options: RowOptions) -> int | None:
    if key in options.texts:
        return options.texts.index(key)
    places = [at for at, text in enumerate(options.texts) if key and _normalize(text) == _normalize(key)]
    if not places and (truth := _TRUTHS.get(_normalize(key))):
        places = [at for at, text in enumerate(options.texts) if truth.fullmatch(_normalize(text))]
    return places[0] if len(places) == 1 else None


def _normalize(text: str) -> str:
    return text.casefold().removesuffix(".").removesuffix(".0")
