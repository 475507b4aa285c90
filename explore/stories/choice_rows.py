"""Reads any table of multiple-choice questions, and says which columns it read as what."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from explore.core.errors import DataError
from explore.stories.choice_cells import RowOptions, cell_line, cell_text, read_keys, read_options
from explore.stories.columns import (
    ColumnNames,
    Columns,
    find_cell,
    find_columns,
    is_header,
    names_id,
    names_question,
    quote_names,
    short_name,
)
from explore.stories.json_fields import Field
from explore.stories.story import ChoiceQuestion, names_others
from explore.stories.tables import DELIMITED, read_rows, trim_cells

log = logging.getLogger(__name__)

# As a spreadsheet or pandas writes a column of numbers that has a gap.
_WHOLE = re.compile(r"^(\d+)\.0$")
_PLACE = r"(?:story|passage|text|context|scenario|vignette|row|line|cell|item|question|q)"
_POINTER = r"(?:same|see|refer|as|above|before|previous|prev|cont|cont'?d|continued|ditto|idem|ibid)"
# Only words that point elsewhere, as in "See story 1", or a start such as "Same as above, but".
_DITTO = re.compile(
    rf"(?is)(?:the )?(?:{_POINTER}|{_PLACE}\W*\d+)"
    rf"(?>\W+(?:{_POINTER}|{_PLACE}\d*|the|in|to|for|from|last|first|one|no|[a-z]?\d+|[a-z])\b)*"
    rf"|(?:same(?: {_PLACE})? as (?:above|{_PLACE} ?\d+)\b|cont(?:'?d|inued)?\.?\)).*"
    r"""|#?n/a|nan|null|["'^\u2191\u201d\u3003-]*|\u540c\u4e0a"""
)
_TICK = re.compile(r"(?i)[(\[](?:correct|(?:correct |right )?answer)[)\]]|[\u2713\u2714\u2705]\ufe0f?")
_STAR = re.compile(r"^\*+(?= ?\w)|(?<=\w[\w.]) ?\*+$")
_ANY_MARK = re.compile(rf"{_TICK.pattern}|{_STAR.pattern}|[(\[](?:incorrect|wrong)[)\]]")
_WORDS_IN_A_SUBJECT = 4
# In fewer rows, all keys may be in one place by chance.
_ROWS_TO_TELL = 8


@dataclass(frozen=True)
class ChoiceRow:
    """One question of a table. `row` has all its columns, and `story` is empty where there is none."""

    row: Field
    story: str
    asked: ChoiceQuestion

    @property
    def cells(self) -> dict[str, object]:
        return {short_name(name): value for name, value in self.row.value.items()}


def read_question_rows(path: Path, given: ColumnNames, needs_story: bool = True) -> list[Field]:
    """Returns one object for each question. Only a table that needs no story can do without a header."""
    rows = list(read_rows(path, partial(is_header, given=given), given.get("sheet")))
    if not rows:
        raise DataError(str(path), "", "holds no questions")
    if not isinstance(rows[0].value, list):
        return [inner for row in rows for inner in _unnest_row(row, given)]
    if needs_story:
        raise rows[0].error(
            f"is no header of known names: {quote_names(*map(str, rows[0].value))[:200]}. Add a header "
            "with story, question, A, B and answer, or name the columns with "
            "--columns story=NAME,question=NAME"
        )
    return _name_by_place(rows)


def read_choice_rows(
    rows: Sequence[Field], given: ColumnNames, needs_story: bool = True, is_quiet: bool = False
) -> list[ChoiceRow]:
    columns = find_columns(rows, given, needs_story)
    stories = [_join_cells(row, columns.story, "\n\n") for row in rows]
    options = [read_options(row, columns.options, story) for row, story in zip(rows, stories, strict=True)]
    keys, key_reading = read_keys(rows, columns, options)
    keyed = {
        row_options.texts[key] for row_options, key in zip(options, keys, strict=True) if key is not None
    }
    groups = _read_groups(rows, columns.group)
    has_one_place = len(rows) >= _ROWS_TO_TELL and keys[0] is not None and len(set(keys)) == 1
    choice_rows, fillers = [], set[str]()
    for at, row in enumerate(rows):
        name = _WHOLE.sub(r"\1", cell_line(find_cell(row, columns.id)) or str(at + 1))
        question, texts = _join_cells(row, columns.question, " "), _drop_padding(options[at], keyed)
        keeps_order = not has_one_place or names_others(texts, question)
        asked = ChoiceQuestion(name, question, texts, keys[at], keeps_order, groups[at])
        choice_rows.append(ChoiceRow(row, stories[at], asked))
        fillers.update(options[at].texts[len(texts) :])
    choice_rows = _remove_marks(choice_rows)
    if Path(rows[0].file).suffix.lower() in DELIMITED:
        _refuse_shifted(choice_rows)
    if not is_quiet:
        key_reading += ", always in one place, so options are shuffled" if has_one_place else ""
        _log_once(_describe_reading(rows, columns, key_reading, sorted(fillers)))
    return choice_rows


def _remove_marks(rows: list[ChoiceRow]) -> list[ChoiceRow]:
    """A mark on the key would give it away. A star in few rows, or in the story too, is an option's own."""
    starred = sum(len(_find_marked(row, _STAR)) == 1 for row in rows)
    mark = re.compile(f"{_TICK.pattern}|{_STAR.pattern}") if 2 * starred >= len(rows) else _TICK
    bare = []
    for row in rows:
        texts = row.asked.options
        if len(marked := _find_marked(row, mark)) == 1:
            if marked != [row.asked.answer]:
                raise row.row.error(
                    f"marks {texts[marked[0]]!r} as if it were right, but no key says so. Remove the mark, "
                    "and give the right option in a column called answer"
                )
            texts = tuple(_ANY_MARK.sub("", text).strip() for text in texts)
        bare.append(replace(row, asked=replace(row.asked, options=texts)))
    return bare


def _find_marked(row: ChoiceRow, mark: re.Pattern[str]) -> list[int]:
    told = f"{row.story} {row.asked.question}"
    matching = [(at, text) for at, text in enumerate(row.asked.options) if mark.search(text)]
    return [at for at, text in matching if text not in told and any(map(str.isalnum, mark.sub("", text)))]


def _refuse_shifted(rows: Sequence[ChoiceRow]) -> None:
    """A stray comma moves the question's end into the options, and an empty last option hides the shift."""
    odd = [row for row in rows if not re.search(r"[?\uff1f_]|(?::|\.\.\.|\u2026)$", row.asked.question)]
    if 2 * len(odd) > len(rows):
        return
    for row in odd:
        first, *others = row.asked.options
        if first.endswith("?") and not any("?" in text for text in others):
            raise row.row.error(
                f"has {first[:40]!r}, which could be its first option or the end of its question. Put "
                "quotation marks around a cell that holds the separator, or end the question with ? or :"
            )


def _describe_reading(rows: Sequence[Field], columns: Columns, key: str, fillers: Sequence[str]) -> str:
    names = {"story": columns.story, "question": columns.question, "options": columns.options}
    parts = [f"{role} {quote_names(*headings)}" for role, headings in names.items() if headings] + [key]
    parts += [
        f"{role} {quote_names(name)}" for role, name in (("id", columns.id), ("group", columns.group)) if name
    ]
    parts += [f"{quote_names(*fillers)} as no option"] if fillers else []
    unread = f" Not read: {quote_names(*columns.unread)}." if columns.unread else ""
    # In full, so that the line is the same however the file was named.
    file = Path(rows[0].file).resolve()
    return f"Read {len(rows):,} row{'s' if rows[1:] else ''} of {file}: {'; '.join(parts)}.{unread}"


@cache
def _log_once(message: str) -> None:
    """Logs a message once, though a command may read its table several times."""
    log.info("%s", message)


def _drop_padding(options: RowOptions, keyed: set[str]) -> tuple[str, ...]:
    """A last option such as `N/A` fills an unused cell, unless it is right in some row."""
    count = len(options.texts) - options.padding
    return options.texts[:count] if keyed.isdisjoint(options.texts[count:]) else options.texts


def _unnest_row(row: Field, given: ColumnNames) -> Iterator[Field]:
    """A story that has a list of questions gives a row for each."""
    entries = (row := _zip_lists(row)).entries()
    if twice := [cell for name, cell in entries if cell.value not in [row.value[name]]]:
        raise twice[0].error("is given twice, with different values; keep one")
    lists = {name: cell for name, cell in entries if _lists_questions(cell.value, given)}
    if len(lists) > 1:
        raise row.error(f"has lists of questions under {quote_names(*lists)}. Join them, or save one alone")
    if not lists:
        yield from _unwrap_row(row, given)
        return
    for inner in next(iter(lists.values())).elements():
        inner_names = {name for name, _ in inner.entries()}
        outer = {
            f"outer {name}" if name in inner_names or names_id(name) else name: cell.value
            for name, cell in entries
            if name not in lists
        }
        for question in _unnest_row(inner, given):
            yield Field(outer | question.value, row.file, question.path)


def _zip_lists(row: Field) -> Field:
    """RACE has a list of questions, one of their options and one of their answers."""
    cells = {name: cell.value for name, cell in row.entries()}
    names = [name for name in ("questions", "options", "answers") if isinstance(cells.get(name), list)]
    if names[:2] != ["questions", "options"]:
        return row
    if len({len(cells[name]) for name in names}) > 1:
        raise row.error(
            f"has lists of different lengths under {quote_names(*names)}. Give each an item per question"
        )
    lists = zip(*map(cells.pop, names), strict=True)
    asked = [dict(zip(("question", "options", "answer"), values, strict=False)) for values in lists]
    return Field(cells | {"questions": asked}, row.file, row.path)


def _unwrap_row(row: Field, given: ColumnNames) -> Iterator[Field]:
    """Yields the rows of a map by id, or flattens a row whose question is an object that has the options."""
    inner = {name: cell for name, cell in row.entries() if _lists_questions([cell.value], given)}
    if not inner:
        yield row
    elif len(inner) == len(row.value):
        yield from (Field({"id": name} | cell.value, cell.file, cell.path) for name, cell in inner.items())
    else:
        name = next((name for name in inner if names_question(name, given)), None)
        outer = {column: value for column, value in row.value.items() if column != name}
        yield Field(outer | (inner[name].value if name else {}), row.file, row.path)


def _lists_questions(value: object, given: ColumnNames) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(
        names_question(name, given) or _lists_questions(inner, given) for name, inner in first.items()
    )


def _read_groups(rows: Sequence[Field], column: str | None) -> list[tuple[str, ...]]:
    """Groups that differ only in case are one, as it was first written. In a report, `all` is the total."""
    names = [cell_line(find_cell(row, column)) for row in rows]
    first = {name.casefold(): "type: all" if name == "all" else name for name in reversed(names)}
    return [(first[name.casefold()],) if name else () for name in names]


def _name_by_place(rows: Sequence[Field]) -> list[Field]:
    """Reads MMLU's layout: the question, its options, the answer."""
    cells = [trim_cells([cell if isinstance(cell, str) else str(cell) for cell in row.value]) for row in rows]
    for row, texts in zip(rows, cells, strict=True):
        if len(texts) < 4:
            raise row.error("should be a question, its options and the answer's letter, with commas between")
    if all(texts[0].strip().isdecimal() for texts in cells):
        raise DataError(
            rows[0].file, "question", "is always a number. Remove the index column, or add a header"
        )
    if 2 * sum(map(_has_extra_column, cells)) >= len(cells):
        cause = f"holds {cells[0][0][:40]!r} and the like, which are no questions. Remove it, or add a header"
        raise DataError(rows[0].file, "column 1", cause)
    named = ({"question": texts[0], "options": texts[1:-1], "answer": texts[-1]} for texts in cells)
    return [Field(value, row.file, row.path) for row, value in zip(rows, named, strict=True)]


def _has_extra_column(cells: Sequence[str]) -> bool:
    first, second, *options = (cell.split() for cell in cells[:-1])
    is_label = "?" not in cells[0] and len(first) <= _WORDS_IN_A_SUBJECT
    is_longest = len(second) > 2 * max(map(len, (first, *options)))
    return is_label and ("?" in cells[1] or is_longest) and not any("?" in cell for cell in cells[2:])


def _join_cells(row: Field, names: Sequence[str], between: str) -> str:
    """Joins the text of these columns, of which at least one must be filled."""
    cells = [cell for name in names if (cell := find_cell(row, name))]
    if names and not cells:
        raise row.child(names[0], None).error(
            "is empty. Fill it in every row, as CSV saves a merged cell only once, or delete the row"
        )
    for cell in cells:
        if _DITTO.fullmatch((text := cell_text(cell)).strip("(). \n")):
            raise cell.error(f"is {text!r}. Fill it in every row")
    return between.join(map(cell_text, cells)).replace("\xa0", " ")
