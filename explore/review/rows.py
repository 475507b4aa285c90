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
from explore.review.cases import ReviewCase
from explore.runs.reviews import BlindAnswer, Review, Ruling
from explore.runs.trials import public_id
from explore.stories.json_fields import Field, plain_key
from explore.stories.tables import (
    WORKBOOKS,
    UnclearCell,
    find_header,
    read_cells,
    read_rows,
    read_sheets,
    trim_cells,
)

# The columns that are read go by their plain names, and the others by their headings.
Row = Mapping[str, str]

UNCLEAR = "unclear"
_NEEDED = ("story", "id", "decision")
_TEXTS = ("question", "options", "answertext")
_COLUMNS = (*_NEEDED, *_TEXTS, "answer", "blindanswer", "version", "runid", "pagestamp")
_RECORDS = (".json", ".jsonl", ".ndjson", ".parquet")
_NO_HEADER = "needs a first row that names the columns story, id and decision, above every decision"
# Plain names of columns that are not read.
_NOT_THE_REVIEWERS = re.compile(r"old|orig|prev|judge|model|target")
_LIKE_A_DECISION = re.compile(r"(?:decision|verdict|ruling)\d*$")
_LIKE_AN_ANSWER = re.compile(r"(?:answer|key)\d*$")
_ABOUT_AN_ANSWER = re.compile(r"answer|key|gold|correct")
_OPTION = re.compile(r"(?:option|choice)?([a-z])")
_RULINGS: dict[str, Ruling] = {
    "accept": "accept",
    "accepted": "accept",
    "reject": "reject",
    "rejected": "reject",
    "correct": "correct",
    "corrected": "correct",
}
_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:\.(\d*?)0*)?")
_ADD_VERSION = "give its `version` from the page or the export"
_LINES_SHOWN = 10
_CELL_SHOWN = 60


class _RowError(Exception):
    pass


def read_decisions(file: Path, cases: Iterable[ReviewCase], run_id: str) -> tuple[list[Review], int]:
    """One review for each item that the file decides on, and the count of rows with no decision."""
    rows = list(_rows(file))
    decided = [(place, row) for place, row in rows if row["decision"]]
    if not decided:
        raise DataError(str(file), "", "holds no decision; write accept, reject or correct under `decision`")
    if others := [
        (place, row["runid"]) for place, row in decided if row["runid"].lower() not in ("", run_id)
    ]:
        place, other = others[0]
        cause = (
            f"is from the page of another run, {_quoted(other)}, and this one is {run_id!r}. Import it "
            "there, or delete the column `run_id` if you mean to apply it here too"
        )
        raise DataError(str(file), place, cause)
    return _reviews(decided, _Cases(cases), file), len(rows) - len(decided)


def listed(lines: Sequence[str]) -> str:
    """The first few, indented, and a count of the rest."""
    more = [f"and {len(lines) - _LINES_SHOWN:,} more"] if len(lines) > _LINES_SHOWN else []
    return "\n".join(f"  {line}" for line in (*lines[:_LINES_SHOWN], *more))


def _rows(file: Path) -> Iterator[tuple[str, Row]]:
    if file.suffix.lower() in _RECORDS:
        for row in read_rows(file, _is_header):
            if not isinstance(row.value, dict):
                raise row.error("should be an object with a story, an id and a decision")
            yield row.path, _cells(row, row.value.items())
        return
    header: list[str] = []
    for row in _table(file):
        if _is_header(row.value):  # It comes again where files were joined, perhaps with other columns.
            header = [cell.strip("\ufeff") or f"column {at}" for at, cell in enumerate(row.value, 1)]
        elif not header:
            if any(map(_ruling, row.value)) and sum(map(bool, row.value)) >= len(_NEEDED):
                raise row.error(_NO_HEADER)
        elif len(row.value) < len(_NEEDED) or len(trim_cells(row.value)) > len(header):
            raise row.error(
                f"has {len(row.value)} cells, but the header has {len(header)}. Give it one for each column, "
                "with quotation marks around any that holds the separator"
            )
        else:
            yield row.path, _cells(row, zip(header, row.value, strict=False))
    if not header:
        raise DataError(str(file), "", _NO_HEADER)


def _is_header(cells: Sequence[str]) -> bool:
    return {plain_key(cell.strip("\ufeff")) for cell in cells} >= set(_NEEDED)


def _table(file: Path) -> list[Field]:
    if file.suffix.lower() not in WORKBOOKS:
        return read_cells(file, _is_header)
    sheets = {
        title: rows
        for title, rows in read_sheets(file, None).items()
        if find_header((row.value for row in rows), _is_header) is not None
    }
    if len(sheets) > 1:
        titles = ", ".join(map(repr, sheets))
        raise DataError(
            str(file), "", f"has decisions in the sheets {titles}. Save each as a file of its own"
        )
    return next(iter(sheets.values()), [])


def _cells(row: Field, headed: Iterable[tuple[str, object]]) -> Row:
    cells: dict[str, str] = {}
    for heading, cell in headed:
        text = json.dumps(cell) if isinstance(cell, list) else "" if cell is None else str(cell).strip()
        if (name := plain_key(heading)) not in _COLUMNS:
            if text and not _NOT_THE_REVIEWERS.match(name):
                cells[heading] = text
            continue
        if name in cells:
            raise row.error(f"has two columns named {heading.strip()}; rename one")
        if isinstance(cell, UnclearCell) and name not in _TEXTS:
            raise row.error(f"has a cell under `{heading}` that {cell.cause}")
        cells[name] = text
    cells = dict.fromkeys(_COLUMNS, "") | cells
    for heading, name, text in _unread(cells):
        is_exported = (name, text) == ("status", "corrected")
        is_decision = _LIKE_A_DECISION.search(name) or (_ruling(text) and not is_exported)
        if is_decision and _ruling(text) != _ruling(cells["decision"]):
            raise row.error(_not_read(heading, text, "decision"))
    return cells


def _unread(row: Row) -> list[tuple[str, str, str]]:
    return [(heading, plain_key(heading), cell) for heading, cell in row.items() if heading not in _COLUMNS]


def _not_read(heading: str, cell: str, column: str) -> str:
    return (
        f"{_quoted(heading)} holds {_quoted(cell)}, which may be another {column}, but only `{column}` is "
        "read. Write the one that counts there, and delete the other column"
    )


def _ruling(cell: str) -> Ruling | None:
    return _RULINGS.get(cell.strip().lower().removesuffix("."))


def _spellings(name: str) -> set[str]:
    """The page puts an apostrophe before what a spreadsheet would change, as it does 007 into 7."""
    found = {name, name.strip(), f"'{name}".strip()}
    if number := _NUMBER.fullmatch(name):
        sign, whole, decimals = number.groups()
        found.add(f"{sign}{whole}.{decimals}" if decimals else f"{sign}{whole}")
    return found


class _Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._alike[name.casefold()].append(name)
            for spelling in _spellings(name):
                self._exact[spelling].append(name)

    def meant_by(self, cell: str) -> list[str]:
        alike = self._alike.get(cell.casefold()) or self._alike.get(question_id(cell))
        return self._exact.get(cell) or alike or []


class _Cases:
    def __init__(self, cases: Iterable[ReviewCase]) -> None:
        self.by_story: dict[str, dict[str, ReviewCase]] = defaultdict(dict)
        for case in cases:
            self.by_story[case.story.id][public_id(case.item)] = case
        self._stories = _Names(self.by_story)
        self._items = {story: _Names(items) for story, items in self.by_story.items()}

    def find(self, row: Row) -> ReviewCase:
        if not (stories := self._stories.meant_by(row["story"])):
            raise _RowError(f"the run has no items of a story {_quoted(row['story'])}")
        named = [
            self.by_story[story][name] for story in stories for name in self._items[story].meant_by(row["id"])
        ]
        if not named:
            kept = ", ".join(self.by_story[stories[0]])
            raise _RowError(f"{stories[0]} has no kept item {_quoted(row['id'])}; it has {kept}")
        fitting = [case for case in named if row["version"].lower() in ("", case.item.version)]
        if not fitting:
            raise _RowError("the item has other options than when this row was made; review it again")
        if len(fitting) > 1:
            both = " or ".join(f"{case.story.id} {public_id(case.item)}" for case in fitting)
            raise _RowError(f"it could mean {both}; write the story and id as here, each after an apostrophe")
        return fitting[0]


def _reviews(rows: Iterable[tuple[str, Row]], cases: _Cases, file: Path) -> list[Review]:
    found: dict[tuple[str, str], tuple[str, Review]] = {}
    faults = []
    for place, row in rows:
        try:
            review = _review(row, cases.find(row))
            first, same = found.setdefault((review.story, review.item.id), (place, review))
            if same.answer != review.answer:
                raise _RowError(f"{review.story} {public_id(review.item)} has another decision on {first}")
            merged = replace(same, blind=same.blind or review.blind, time=max(same.time, review.time))
            found[review.story, review.item.id] = first, merged
        except _RowError as error:
            faults.append(f"{place}: {error}")
    if faults:
        heading = f"Nothing was imported. Mend or delete these rows of {file}, and import it again:"
        raise ExploreError(f"{heading}\n{listed(faults)}")
    return [review for _, review in found.values()]


def _review(row: Row, case: ReviewCase) -> Review:
    _check_unedited(row, case)
    _check_one_answer(row, case)
    answer, blind = _answer(row, case), None
    if cell := row["blindanswer"]:
        if not row["version"]:
            raise _RowError(f"a blind answer holds only for the options that were shown; {_ADD_VERSION}")
        choice = None if cell.lower() == UNCLEAR else _lettered(cell, case)
        blind = BlindAnswer(choice, is_error=answer != case.item.answer)
    item = replace(case.item, steps=(), spares=())
    return Review(case.story.id, item, answer, blind, _time(row["pagestamp"], answer))


def _check_unedited(row: Row, case: ReviewCase) -> None:
    cure = "A review cannot edit an item, so restore it, delete the column or reject the item as it was"
    if row["question"] and not _is_text(row["question"], case.item.question):
        raise _RowError(f"its `question` is not the item's, which is {case.item.question!r}. {cure}")
    texts = dict(zip(LETTERS, case.item.texts, strict=False))
    is_edited = any(
        (option := _OPTION.fullmatch(name)) and not _is_text(cell, texts.get(option[1], cell))
        for _, name, cell in _unread(row)
    )
    if is_edited or (row["options"] and not _are_options(row["options"], case.item.texts)):
        raise _RowError(f"its options are not the item's, which are {list(case.item.texts)!r}. {cure}")


def _are_options(cell: str, texts: Sequence[str]) -> bool:
    """A table may join them in any way, so only a JSON list is compared with its punctuation."""
    with suppress(ValueError):
        if isinstance(given := json.loads(cell), list):
            return len(given) == len(texts) and all(map(_is_text, map(str, given), texts))
    return _is_text(*(re.sub(r"\W", " ", words) for words in (cell, " ".join(texts))))


def _check_one_answer(row: Row, case: ReviewCase) -> None:
    if _ruling(row["decision"]) == "reject":
        return
    given = _named(row, case)[1]
    for heading, name, cell in _unread(row):
        other = _spelled(cell, case.item.texts) if (letter := _letter(cell, case)) is None else letter
        is_answer = _LIKE_AN_ANSWER.search(name) or (other is not None and _ABOUT_AN_ANSWER.search(name))
        if is_answer and other != (_present_key(case) if given is None else given):
            raise _RowError(_not_read(heading, cell, "answer"))


def _present_key(case: ReviewCase) -> int:
    return case.earlier.answer if case.earlier and case.earlier.answer is not None else case.item.answer


def _time(stamp: str, answer: int | None) -> int:
    """A stamp is as in `b at 2026-01-31T09:30:00.000Z`. A row that was edited since has no known time."""
    if not stamp:
        return 0
    stamped, _, when = stamp.upper().partition(" AT ")
    try:
        time = round(1000 * datetime.fromisoformat(when).timestamp())
    except ValueError:
        raise _RowError(f"the `page_stamp` {_quoted(stamp)} is not as the page wrote it; clear it") from None
    return time if stamped.lower() == ("reject" if answer is None else LETTERS[answer]) else 0


def _answer(row: Row, case: ReviewCase) -> int | None:
    if (ruling := _ruling(row["decision"])) is None:
        raise _RowError(f"the decision {_quoted(row['decision'])} is not accept, reject or correct")
    if ruling == "reject":
        return None
    (by_text, given), exported = _named(row, case), _present_key(case)
    if ruling == "correct":
        if given is None:
            raise _RowError("to correct an item, give the right option's letter or text under `answer`")
        if not (row["version"] or by_text):
            raise _RowError(
                f"a letter alone may be of another run's options; write the option's text, or {_ADD_VERSION}"
            )
        if given == exported == case.item.answer:
            raise _RowError(
                f"it corrects the key to {LETTERS[given]}, which is the key already; write accept, or give "
                "the new key under `answer`"
            )
        return given
    if not row["version"] and (case.verdict.repairs or not case.verdict.accepted):
        raise _RowError(f"the judge changed or rejected this item, so to accept it, {_ADD_VERSION}")
    if given not in (None, exported, case.item.answer):
        raise _RowError(
            f"it accepts {LETTERS[given]}, but the key is {LETTERS[exported]}; to change it, write correct"
        )
    return exported if given is None else given


def _named(row: Row, case: ReviewCase) -> tuple[bool, int | None]:
    """Whether the row names an option by its text, and the option that it names in any way."""
    cell, text, texts = row["answer"], row["answertext"], case.item.texts
    by_text = _spelled(text, texts)
    # With a version the letter is enough, and a spreadsheet may have changed the text.
    if text and by_text is None and not (row["version"] and cell):
        raise _RowError(f"the `answer_text` {_quoted(text)} is not one of the item's options")
    if not cell:
        return by_text is not None, by_text
    letter, spelled = _letter(cell, case), _spelled(cell, texts)
    if by_text is not None and by_text == (spelled if letter is None else letter):
        return True, by_text
    if letter is None and spelled is None:
        raise _RowError(f"the answer {_quoted(cell)} is not one of the item's options or {_letters(case)}")
    if by_text is not None:
        raise _RowError(
            f"`answer` is {_quoted(cell)}, but `answer_text` is option {LETTERS[by_text]}; clear one"
        )
    return (True, spelled) if letter is None else (False, letter)


def _spelled(cell: str, texts: Sequence[str]) -> int | None:
    exact = [at for at, text in enumerate(texts) if cell in (text.strip(), f"'{text}".strip())]
    found = exact or [at for at, text in enumerate(texts) if _is_text(cell, text)]
    return found[0] if cell and len(found) == 1 else None


def _is_text(cell: str, text: str) -> bool:
    first, second = (normalize("NFC", words).removeprefix("'").casefold().split() for words in (cell, text))
    return first == second


def _letter(cell: str, case: ReviewCase) -> int | None:
    letters = list(LETTERS[: len(case.item.options)])
    return letters.index(letter) if (letter := cell.strip("().").lower()) in letters else None


def _lettered(cell: str, case: ReviewCase) -> int:
    if (letter := _letter(cell, case)) is None:
        raise _RowError(f"the blind answer {_quoted(cell)} is not one of the item's {_letters(case)}")
    return letter


def _letters(case: ReviewCase) -> str:
    return f"letters, a to {LETTERS[len(case.item.options) - 1]}"


def _quoted(cell: str) -> str:
    return repr(cell[:_CELL_SHOWN])
