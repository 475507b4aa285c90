"""Reads a file of decisions into reviews of a run's items, or names the rows that cannot be read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from unicodedata import normalize

from explore.core.errors import DataError, ExploreError
from explore.questions.question import LETTERS, question_id
from explore.review.page import UNCLEAR, ReviewCase
from explore.runs.records import Item
from explore.runs.reviews import BlindAnswer, Review
from explore.runs.trials import public_id
from explore.stories import tables
from explore.stories.json_fields import Field, plain_key

# The columns that are read go by their plain names, and the others by their headings.
DecisionRow = Mapping[str, str]

_NEEDED = ("story", "id", "decision")
_TEXTS = ("question", "options", "answertext")
_COLUMNS = (*_NEEDED, *_TEXTS, "answer", "blindanswer", "version", "runid", "pagestamp")
_RECORDS = (".json", ".jsonl", ".ndjson", ".parquet")
_NO_HEADER = "needs a first row that names the columns story, id and decision, above every decision"
# These match the plain names of columns that are not read.
_NOT_THE_REVIEWERS = re.compile(r"old|orig|prev|judge|model|target")
_LIKE_A_DECISION = re.compile(r"(?:decision|verdict|ruling)\d*$")
_LIKE_AN_ANSWER = re.compile(r"(?:answer|key)\d*$")
_ABOUT_AN_ANSWER = re.compile(r"answer|key|gold|correct")
_OPTION = re.compile(r"(?:option|choice)?([a-z])")
_RULING = re.compile(r"(accept|reject|correct)(?:ed)?\.?")
_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.(\d*?)0*)?")
_ADD_VERSION = "give its `version` from the page or the export"
_LINES_SHOWN = 10
_CELL_SHOWN = 60


class _RowError(Exception):
    pass


def read_decisions(file: Path, cases: Iterable[ReviewCase], run_id: str) -> tuple[list[Review], int]:
    """Returns one review for each item that the file decides on, and the count of rows with no decision."""
    rows = list(_read_decision_rows(file))
    if not (decided := [(place, row) for place, row in rows if row["decision"]]):
        raise DataError(str(file), "", "holds no decision; write accept, reject or correct under `decision`")
    for place, row in decided:
        if row["runid"].lower() not in ("", run_id):
            cause = (
                f"is from the page of another run, {_quote(row['runid'])}, and this one is {run_id!r}. "
                "Import it there, or delete the column `run_id` if you mean to apply it here too"
            )
            raise DataError(str(file), place, cause)
    index, faults = _CaseIndex(cases), []
    reviews: dict[tuple[str, str], tuple[str, Review]] = {}
    for place, row in decided:
        try:
            review = _read_review(row, index.find(row))
            first, same = reviews.setdefault((review.story, review.item.id), (place, review))
            if same.answer != review.answer:
                raise _RowError(f"{review.story} {public_id(review.item)} has another decision on {first}")
            merged = replace(same, blind=same.blind or review.blind, time=max(same.time, review.time))
            reviews[review.story, review.item.id] = first, merged
        except _RowError as error:
            faults.append(f"{place}: {error}")
    if faults:
        heading = f"Nothing was imported. Mend or delete these rows of {file}, and import it again:"
        raise ExploreError(f"{heading}\n{list_lines(faults)}")
    return [review for _, review in reviews.values()], len(rows) - len(decided)


def list_lines(lines: Sequence[str]) -> str:
    """Indents the first few lines, and counts the rest."""
    more = [f"and {len(lines) - _LINES_SHOWN:,} more"] if len(lines) > _LINES_SHOWN else []
    return "\n".join(f"  {line}" for line in (*lines[:_LINES_SHOWN], *more))


def _read_decision_rows(file: Path) -> Iterator[tuple[str, DecisionRow]]:
    if file.suffix.lower() in _RECORDS:
        for row in tables.read_rows(file, _is_header):
            if not isinstance(row.value, dict):
                raise row.error("should be an object with a story, an id and a decision")
            yield row.path, _name_cells(row, row.value.items())
        return
    header: list[str] = []
    for row in _read_table(file):
        if _is_header(row.value):  # It comes again where files were joined, perhaps with other columns.
            header = [cell.strip("\ufeff") or f"column {at}" for at, cell in enumerate(row.value, 1)]
        elif not header:
            if any(map(_parse_ruling, row.value)) and sum(map(bool, row.value)) >= len(_NEEDED):
                raise row.error(_NO_HEADER)
        elif len(row.value) < len(_NEEDED) or len(tables.trim_cells(row.value)) > len(header):
            raise row.error(
                f"has {len(row.value)} cells, but the header has {len(header)}. Give it one for each column, "
                "with quotation marks around any that holds the separator"
            )
        else:
            yield row.path, _name_cells(row, zip(header, row.value, strict=False))
    if not header:
        raise DataError(str(file), "", _NO_HEADER)


def _is_header(cells: Sequence[str]) -> bool:
    return {plain_key(cell.strip("\ufeff")) for cell in cells} >= set(_NEEDED)


def _read_table(file: Path) -> list[Field]:
    if file.suffix.lower() not in tables.WORKBOOKS:
        return tables.read_cells(file, _is_header)
    sheets = {
        title: rows
        for title, rows in tables.read_sheets(file, None).items()
        if tables.find_header((row.value for row in rows), _is_header) is not None
    }
    if len(sheets) > 1:
        cause = f"has decisions in the sheets {', '.join(map(repr, sheets))}. Save each as a file of its own"
        raise DataError(str(file), "", cause)
    return next(iter(sheets.values()), [])


def _name_cells(row: Field, headed: Iterable[tuple[str, object]]) -> DecisionRow:
    cells: dict[str, str] = {}
    for heading, cell in headed:
        text = json.dumps(cell) if isinstance(cell, list) else "" if cell is None else str(cell).strip()
        if (name := plain_key(heading)) not in _COLUMNS:
            if text and not _NOT_THE_REVIEWERS.match(name):
                cells[heading] = text
            continue
        if name in cells:
            raise row.error(f"has two columns named {heading.strip()}; rename one")
        if isinstance(cell, tables.UnclearCell) and name not in _TEXTS:
            raise row.error(f"has a cell under `{heading}` that {cell.cause}")
        cells[name] = text
    cells = dict.fromkeys(_COLUMNS, "") | cells
    for heading, name, text in _list_unread(cells):
        is_exported = (name, text) == ("status", "corrected")
        is_decision = _LIKE_A_DECISION.search(name) or (_parse_ruling(text) and not is_exported)
        if is_decision and _parse_ruling(text) != _parse_ruling(cells["decision"]):
            raise row.error(_describe_unread(heading, text, "decision"))
    return cells


def _list_unread(row: DecisionRow) -> list[tuple[str, str, str]]:
    return [(heading, plain_key(heading), cell) for heading, cell in row.items() if heading not in _COLUMNS]


def _describe_unread(heading: str, cell: str, column: str) -> str:
    return (
        f"{_quote(heading)} holds {_quote(cell)}, which may be another {column}, but only `{column}` is "
        "read. Write the one that counts there, and delete the other column"
    )


def _parse_ruling(cell: str) -> str | None:
    return match[1] if (match := _RULING.fullmatch(cell.strip().lower())) else None


class _NameIndex:
    """The page puts an apostrophe before what a spreadsheet would change, as it does 007 into 7."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in names:
            spellings = {name, name.strip(), f"'{name}".strip()}
            if number := _NUMBER.fullmatch(name):
                sign, whole, decimals = number.groups()
                spellings.add(f"{sign}{whole}.{decimals}" if decimals else f"{sign}{whole}")
            for spelling in spellings:
                self._exact[spelling].append(name)
            self._alike[name.casefold()].append(name)

    def find(self, cell: str) -> list[str]:
        alike = self._alike.get(cell.casefold()) or self._alike.get(question_id(cell))
        return self._exact.get(cell) or alike or []


class _CaseIndex:
    def __init__(self, cases: Iterable[ReviewCase]) -> None:
        self._cases: dict[str, dict[str, ReviewCase]] = defaultdict(dict)
        for case in cases:
            self._cases[case.story.id][public_id(case.item)] = case
        self._stories = _NameIndex(self._cases)
        self._items = {story: _NameIndex(items) for story, items in self._cases.items()}

    def find(self, row: DecisionRow) -> ReviewCase:
        if not (stories := self._stories.find(row["story"])):
            raise _RowError(f"the run has no items of a story {_quote(row['story'])}")
        named = [self._cases[story][name] for story in stories for name in self._items[story].find(row["id"])]
        if not named:
            kept = ", ".join(self._cases[stories[0]])
            raise _RowError(f"{stories[0]} has no kept item {_quote(row['id'])}; it has {kept}")
        fitting = [case for case in named if row["version"].lower() in ("", case.item.version)]
        if not fitting:
            raise _RowError("the item has other options than when this row was made; review it again")
        if len(fitting) > 1:
            both = " or ".join(f"{case.story.id} {public_id(case.item)}" for case in fitting)
            raise _RowError(f"it could mean {both}; write the story and id as here, each after an apostrophe")
        return fitting[0]


def _read_review(row: DecisionRow, case: ReviewCase) -> Review:
    item, blind = replace(case.item, steps=(), spares=()), None
    _check_unedited(row, item)
    answer = _read_answer(row, case)
    if cell := row["blindanswer"]:
        if not row["version"]:
            raise _RowError(f"a blind answer holds only for the options that were shown; {_ADD_VERSION}")
        if (choice := _match_letter(cell, item.texts)) is None and cell.lower() != UNCLEAR:
            letters = _name_letters(item.texts)
            raise _RowError(f"the blind answer {_quote(cell)} is not one of the item's {letters}")
        blind = BlindAnswer(choice, is_error=answer != item.answer)
    return Review(case.story.id, item, answer, blind, _parse_stamp(row["pagestamp"], answer))


def _check_unedited(row: DecisionRow, item: Item) -> None:
    cure = "A review cannot edit an item, so restore it, delete the column or reject the item as it was"
    if row["question"] and not _is_text(row["question"], item.question):
        raise _RowError(f"its `question` is not the item's, which is {item.question!r}. {cure}")
    texts = dict(zip(LETTERS, item.texts, strict=False))
    is_edited = any(
        (option := _OPTION.fullmatch(name)) and not _is_text(cell, texts.get(option[1], cell))
        for _, name, cell in _list_unread(row)
    )
    if is_edited or (row["options"] and not _are_options(row["options"], item.texts)):
        raise _RowError(f"its options are not the item's, which are {list(item.texts)!r}. {cure}")


def _are_options(cell: str, texts: Sequence[str]) -> bool:
    """A table may join them in any way, so only a JSON list is compared with its punctuation."""
    with suppress(ValueError):
        if isinstance(given := json.loads(cell), list):
            return len(given) == len(texts) and all(map(_is_text, map(str, given), texts))
    return _is_text(*(re.sub(r"\W", " ", words) for words in (cell, " ".join(texts))))


def _parse_stamp(stamp: str, answer: int | None) -> int:
    """A stamp is as in `b at 2026-01-31T09:30:00.000Z`. A row that was edited since has no known time."""
    if not stamp:
        return 0
    stamped, _, when = stamp.upper().partition(" AT ")
    try:
        time = round(1000 * datetime.fromisoformat(when).timestamp())
    except ValueError:
        raise _RowError(f"the `page_stamp` {_quote(stamp)} is not as the page wrote it; clear it") from None
    return time if stamped.lower() == ("reject" if answer is None else LETTERS[answer]) else 0


def _read_answer(row: DecisionRow, case: ReviewCase) -> int | None:
    if (ruling := _parse_ruling(row["decision"])) == "reject":
        return None
    is_by_text, given = _find_option(row, case.item.texts)
    key = case.earlier.answer if case.earlier and case.earlier.answer is not None else case.item.answer
    answer = key if given is None else given
    _check_other_answers(row, case.item.texts, answer)
    if ruling is None:
        raise _RowError(f"the decision {_quote(row['decision'])} is not accept, reject or correct")
    if ruling == "accept":
        if not row["version"] and (case.verdict.repairs or not case.verdict.accepted):
            raise _RowError(f"the judge changed or rejected this item, so to accept it, {_ADD_VERSION}")
        if answer not in (key, case.item.answer):
            raise _RowError(
                f"it accepts {LETTERS[answer]}, but the key is {LETTERS[key]}; to change it, write correct"
            )
    elif given is None:
        raise _RowError("to correct an item, give the right option's letter or text under `answer`")
    elif not (row["version"] or is_by_text):
        raise _RowError(
            f"a letter alone may be of another run's options; write the option's text, or {_ADD_VERSION}"
        )
    elif given == key == case.item.answer:
        raise _RowError(
            f"it corrects the key to {LETTERS[given]}, which is the key already; write accept, or give "
            "the new key under `answer`"
        )
    return answer


def _check_other_answers(row: DecisionRow, texts: Sequence[str], answer: int) -> None:
    for heading, name, cell in _list_unread(row):
        other = _match_text(cell, texts) if (letter := _match_letter(cell, texts)) is None else letter
        is_answer = _LIKE_AN_ANSWER.search(name) or (other is not None and _ABOUT_AN_ANSWER.search(name))
        if is_answer and other != answer:
            raise _RowError(_describe_unread(heading, cell, "answer"))


def _find_option(row: DecisionRow, texts: Sequence[str]) -> tuple[bool, int | None]:
    """Returns whether the row names an option by its text, and the option that it names in any way."""
    cell, text = row["answer"], row["answertext"]
    by_text = _match_text(text, texts)
    # With a version the letter is enough, and a spreadsheet may have changed the text.
    if text and by_text is None and not (row["version"] and cell):
        raise _RowError(f"the `answer_text` {_quote(text)} is not one of the item's options")
    if not cell:
        return by_text is not None, by_text
    letter, spelled = _match_letter(cell, texts), _match_text(cell, texts)
    if by_text is not None and by_text == (spelled if letter is None else letter):
        return True, by_text
    if letter is None and spelled is None:
        raise _RowError(
            f"the answer {_quote(cell)} is not one of the item's options or {_name_letters(texts)}"
        )
    if by_text is not None:
        raise _RowError(
            f"`answer` is {_quote(cell)}, but `answer_text` is option {LETTERS[by_text]}; clear one"
        )
    return (True, spelled) if letter is None else (False, letter)


def _match_text(cell: str, texts: Sequence[str]) -> int | None:
    exact = [at for at, text in enumerate(texts) if cell in (text.strip(), f"'{text}".strip())]
    matches = exact or [at for at, text in enumerate(texts) if _is_text(cell, text)]
    return matches[0] if cell and len(matches) == 1 else None


def _is_text(cell: str, text: str) -> bool:
    first, second = (normalize("NFC", words).removeprefix("'").casefold().split() for words in (cell, text))
    return first == second


def _match_letter(cell: str, texts: Sequence[str]) -> int | None:
    letters = list(LETTERS[: len(texts)])
    return letters.index(letter) if (letter := cell.strip("().").lower()) in letters else None


def _name_letters(texts: Sequence[str]) -> str:
    return f"letters, a to {LETTERS[len(texts) - 1]}"


def _quote(cell: str) -> str:
    return repr(cell[:_CELL_SHOWN])
