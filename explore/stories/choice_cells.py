"""The options and the key in a table's cells. Where keys could be read in two ways, the table is refused."""

import ast
import json
import re
import string
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from explore.core.errors import DataError
from explore.stories.columns import Columns, KeyRole, cell_in, short, shown
from explore.stories.json_fields import Field, plain_key
from explore.stories.lettering import LABELLED, without_labels
from explore.stories.tables import UnclearCell, trimmed

_LETTERS = string.ascii_lowercase
# As in "b", "(B)", "Option B", "['B']" and "2.0".
_MARK = re.compile(
    r"""(?i)(?:(?:option|choice|answer)[ _:]*)?[(\[]?['"]?([a-z]|\d\d?)(?:\.0)?['"]?[.):\]]*"""
)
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
    "answer_letter": "letters or labels",
    "index0": "places from 0",
    "index1": "places from 1",
    "answer_text": "the options' texts",
}

# For each row, the place of the option that its key names.
Places = tuple[int | None, ...]


@dataclass(frozen=True)
class RowOptions:
    """`labels` are what the file calls them, and `marked` is the one that it scores as right.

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
    cells, labels, marked = [cell_in(row, name) for name in names], list(map(short, names)), None
    if len(cells) == 1 and cells[0]:
        listed, labels, marked = _listed(cells[0])
        cells = [cell_in(Field({cell.path: cell.value}, cell.file), cell.path) for cell in listed]
    texts = trimmed(list(map(cell_line, cells)))
    where = row.child("options", texts)
    if not 2 <= len(texts) <= len(_LETTERS):
        raise where.error(f"should be 2 to {len(_LETTERS)}, but are {len(texts)}")
    if "" in texts:
        raise where.error(f"have no {_LETTERS[texts.index('')]}, but have later ones. Close the gap")
    # Among signs, `-` is an option like the others.
    count = max(2, len(trimmed(["" if _PADDING.fullmatch(text) else text for text in texts])))
    count = count if any(map(str.isalnum, texts[0])) else len(texts)
    # "A. Smith" is a name if the story has it, or if only the letter tells it from another.
    is_named = any(re.match(r"[A-Z]\. ?[A-Za-z]", text) and text in story for text in texts)
    bare = None if is_named else without_labels(texts[:count], where)
    if bare and len(set(bare)) > 1:
        labels = [match[1].lower() for text in texts[:count] if (match := LABELLED.fullmatch(text))]
        texts[:count] = bare
    return RowOptions(tuple(texts), tuple(labels[: len(texts)]), marked, len(texts) - count)


def _listed(cell: Field) -> tuple[list[Field], list[str], int | None]:
    """The options in one cell, their labels if they have any, and the one that is marked as right."""
    cell = _parsed(cell) if isinstance(cell.value, str) else cell
    if isinstance(cell.value, dict):
        labels, texts = cell.find("label"), cell.find("text")
        if labels and texts:
            return _by_label(cell, list(map(cell_text, labels.elements())), texts.elements())
        names, values = [name for name, _ in cell.entries()], [value for _, value in cell.entries()]
        scores = [value.value for value in values]
        is_scored = scores.count(1) == 1 and scores.count(0) == len(scores) - 1
        if is_scored and (len(names) > 2 or not all(map(_MARK.fullmatch, names))):
            return [cell.child(name, name) for name in names], [], scores.index(1)
        return _by_label(cell, names, values)
    items = cell.elements()
    if any(isinstance(item.value, list) for item in items):
        raise cell.error("holds a list for each of several questions. Give each question a row of its own")
    if not all(isinstance(item.value, dict) for item in items):
        return items, [], None
    options = [item.get("text") for item in items]
    if all(item.find("label") for item in items):
        return _by_label(cell, [cell_text(item.get("label")) for item in items], options)
    flags = [(item.find("correct") or item.find("is correct") or item).value for item in items]
    return options, [], flags.index(True) if flags.count(True) == 1 else None


def _by_label(
    cell: Field, names: Sequence[str], texts: Sequence[Field]
) -> tuple[list[Field], list[str], None]:
    labels = [match[1].lower() if (match := _MARK.fullmatch(name.strip())) else name for name in names]
    for marks in (_LETTERS, map(str, range(len(texts))), map(str, range(1, len(texts) + 1))):
        if sorted(wanted := list(marks)[: len(texts)]) == sorted(labels):
            return [texts[labels.index(label)] for label in wanted], wanted, None
    raise cell.error(
        f"has the labels {shown(*names)[:80]}. Label the options a, b, c or 1, 2, 3, or give the right one a "
        "score of 1 and the others 0"
    )


def _parsed(cell: Field) -> Field:
    """Labelled lines, texts between bars, or a list or a map as JSON, Python or numpy writes it."""
    text = cell_text(cell)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if lines[1:] and all(map(LABELLED.fullmatch, lines)):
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


def read_keys(rows: Sequence[Field], columns: Columns, options: Sequence[RowOptions]) -> tuple[Places, str]:
    """The keys by the one reading that fits every row, and what that reading is."""
    found = [_KeyColumn(name, rows, options, columns.key_role or "answer") for name in columns.keys]
    found = [column for column in found if not column.is_withheld()]
    # A `label` of "false belief" is plainly no key. An `answer` that fits no row may be a faulty one.
    has_sound = any(column.has_words for column in found)
    found = [column for column in found if column.may_be_key(has_sound)] or found[:1]
    if found and not (has_sound or columns.key_role):
        found += _worded_keys(rows, columns.unread, options)
    readings = {column.name: column.fitting for column in found}
    if None not in (marked := tuple(option.marked for option in options)):
        readings[columns.options[0]] = {marked: "scores"}
    if not readings:
        return (None,) * len(rows), "no key"
    if len(readings) == 1 and found:
        found[0].refuse_unless_clear()
    (name, first), *others = readings.items()
    shared = [places for places in first if all(places in other for _, other in others)]
    if len(shared) == 1:
        for other in () if columns.key_role else columns.unread:
            if _contradicts(other, rows, options, shared[0]):
                raise _two_keys(rows[0].file, [name, other])
        return shared[0], f"key {shown(name)} ({first[shared[0]]})"
    raise _two_readings(rows[0].file, name, first) if shared else _two_keys(rows[0].file, list(readings))


def _worded_keys(
    rows: Sequence[Field], names: Sequence[str], options: Sequence[RowOptions]
) -> list["_KeyColumn"]:
    """Columns of any name whose letters or texts name an option in every row, as numbers do by accident."""
    found = []
    for name in names:
        with suppress(DataError):
            if (column := _KeyColumn(name, rows, options, "answer")).has_words:
                found.append(column)
    return found


def _contradicts(name: str, rows: Sequence[Field], options: Sequence[RowOptions], keys: Places) -> bool:
    """Whether it is a second column of keys that differ. One of corrections may be filled in few rows."""
    filled = [at for at, row in enumerate(rows) if _SPEAKS_OF_KEY.match(short(name)) and cell_in(row, name)]
    with suppress(DataError):
        column = _KeyColumn(name, [rows[at] for at in filled], [options[at] for at in filled], "answer")
        if column.fitting and (column.has_words or _NUMBERS_A_KEY.search(short(name))):
            return tuple(keys[at] for at in filled) not in column.fitting
    return False


def _two_keys(file: str, names: Sequence[str]) -> DataError:
    flags = " or ".join(f"--columns {shown(f'answer={name}')}" for name in names)
    either = " or ".join(map(shown, names))
    return DataError(file, "", f"could have its key in {either}, which do not agree. Choose with {flags}")


def _two_readings(file: str, name: str, fitting: Mapping[Places, str]) -> DataError:
    roles = {way: role for role, way in _WAYS_SHOWN.items()}
    flags = " or ".join(f"--columns {shown(f'{roles[way]}={name}')}" for way in fitting.values())
    ways = " or as ".join(fitting.values())
    truth = ". As a text, 1 also means yes or true" if _WAYS_SHOWN["answer_text"] in ways else ""
    cause = f"fits every row as {ways}, which give other keys{truth}. Choose with {flags}"
    return DataError(file, name, cause)


class _KeyColumn:
    """A column that may hold the key, under each way of reading it."""

    def __init__(
        self, name: str, rows: Sequence[Field], options: Sequence[RowOptions], role: KeyRole
    ) -> None:
        self.name, self._rows, self._is_named = name, rows, role != "answer"
        self._keys = [_key_text(cell_in(row, name)) for row in rows]
        ways: dict[str, Callable[[str, RowOptions], int | None]] = {
            "answer_letter": _by_label_or_letter,
            "index0": partial(_by_mark, first=0),
            "index1": partial(_by_mark, first=1),
            "answer_text": _by_text,
        }
        self._tried = {
            way: tuple(map(read, self._keys, options))
            for way, read in ways.items()
            if role in (way, "answer")
        }
        ways_that_fit = [way for way, places in self._tried.items() if None not in places]
        are_bits = {_loosely(key) for key in self._keys} <= _TRUTHS.keys()
        self.has_words = "answer_letter" in ways_that_fit or ("answer_text" in ways_that_fit and not are_bits)
        if "answer_letter" in ways_that_fit:
            # A number that the file itself gives an option says where the numbers count from.
            ways_that_fit = [way for way in ways_that_fit if not way.startswith("index")]
        self.fitting = {self._tried[way]: _WAYS_SHOWN[way] for way in reversed(ways_that_fit)}

    def is_withheld(self) -> bool:
        return not self.fitting and all(not key or _WITHHELD.fullmatch(key) for key in self._keys)

    def may_be_key(self, has_sound_rival: bool) -> bool:
        """Numbers can fit by accident, so they never win over a column that is called the answer."""
        fits_many = any(2 * places.count(None) <= len(places) for places in self._tried.values())
        is_called_so = bool(re.search("answer|key", short(self.name)))
        return fits_many or self._holds_verdicts() or (is_called_so and not has_sound_rival)

    def refuse_unless_clear(self) -> None:
        if self._holds_verdicts() and not (self._is_named or self.has_words):
            raise DataError(
                self._rows[0].file,
                self.name,
                "could say whether someone was right, or be the key. If it is the key, counted from 0, say "
                f"--columns {shown(f'index0={self.name}')}. If not, name the key with --columns answer=NAME",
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
        return short(self.name) == "correct" and {key.casefold() for key in self._keys} <= _VERDICTS


def _key_text(cell: Field | None) -> str:
    """A list of one key is that key. Any other list or map names no option."""
    if cell and isinstance(cell.value, list) and len(cell.value) == 1:
        [cell] = cell.elements()
    return str(cell.value) if cell and not isinstance(cell.value, str | int | float) else cell_line(cell)


def _mark_of(key: str, options: RowOptions, place: Callable[[str], int]) -> int | None:
    """A letter or a number, which may be followed by its option's text."""
    if not (match := _MARK.fullmatch(key) or LABELLED.fullmatch(key)):
        return None
    mark = match[1].lower()
    at = place(mark) if mark.isdecimal() else _LETTERS.find(mark)
    if not 0 <= at < len(options.texts):
        return None
    return at if all(_loosely(text) == _loosely(options.texts[at]) for text in match.groups()[1:]) else None


def _by_mark(key: str, options: RowOptions, first: int) -> int | None:
    return _mark_of(key, options, lambda number: int(number) - first)


def _by_label_or_letter(key: str, options: RowOptions) -> int | None:
    labels = options.labels
    if plain_key(key) in labels:
        return labels.index(plain_key(key))
    return _mark_of(key, options, lambda number: labels.index(number) if number in labels else -1)


def _by_text(key: str, options: RowOptions) -> int | None:
    if key in options.texts:
        return options.texts.index(key)
    found = [at for at, text in enumerate(options.texts) if key and _loosely(text) == _loosely(key)]
    if not found and (truth := _TRUTHS.get(_loosely(key))):
        found = [at for at, text in enumerate(options.texts) if truth.fullmatch(_loosely(text))]
    return found[0] if len(found) == 1 else None


def _loosely(text: str) -> str:
    return text.casefold().removesuffix(".").removesuffix(".0")
