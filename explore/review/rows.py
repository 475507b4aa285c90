"""Reads a file of decisions into reviews of a run's items, or names the rows that cannot be read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from unicodedata import normalize

from explore.core.errors import DataError, ExploreError
from explore.questions.question import LETTERS, question_id
from explore.review.cases import ReviewCase
from explore.runs.reviews import BlindAnswer, Review, Ruling
from explore.stories.json_fields import Field, plain_key
from explore.stories.tables import read_rows
from explore.stories.workbook import UnclearCell

Row = Mapping[str, str]

UNCLEAR = "unclear"
_NEEDED = ("story", "id", "decision")
_COLUMNS = (*_NEEDED, "answer", "answertext", "blindanswer", "question", "version", "runid", "pagestamp")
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
    cause = "needs a first row that names the columns story, id and decision, above every decision"
    no_header = DataError(str(file), "", cause)

    def is_header(cells: Sequence[str]) -> bool:
        names = {plain_key(cell) for cell in cells}
        if names >= set(_NEEDED):
            return True
        if names & set(_RULINGS) and len(names - {""}) >= len(_NEEDED):  # It would be taken for a title.
            raise no_header
        return False

    for row in read_rows(file, is_header, fewest_cells=len(_NEEDED)):
        if not isinstance(row.value, dict):
            raise no_header
        yield row.path, _cells(row)


def _cells(row: Field) -> Row:
    cells: dict[str, str] = {}
    for heading, cell in row.value.items():
        if (name := plain_key(heading)) not in _COLUMNS:
            continue
        if name in cells:
            raise row.error(f"has two columns named {heading.strip()}; rename one")
        if isinstance(cell, UnclearCell) and name not in ("question", "answertext"):
            raise row.error(f"has a cell under `{heading}` that {cell.cause}")
        cells[name] = "" if cell is None else str(cell).strip()
    return dict.fromkeys(_COLUMNS, "") | cells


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
            self.by_story[case.story.id][case.item.id] = case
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
            both = " or ".join(f"{case.story.id} {case.item.id}" for case in fitting)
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
                raise _RowError(f"{review.story} {review.item.id} has another decision on {first}")
            merged = replace(same, blind=same.blind or review.blind, time=max(same.time, review.time))
            found[review.story, review.item.id] = first, merged
        except _RowError as error:
            faults.append(f"{place}: {error}")
    if faults:
        heading = f"Nothing was imported. Mend or delete these rows of {file}, and import it again:"
        raise ExploreError(f"{heading}\n{listed(faults)}")
    return [review for _, review in found.values()]


def _review(row: Row, case: ReviewCase) -> Review:
    if not row["version"] and row["question"] and not _is_text(row["question"], case.item.question):
        raise _RowError(f"its `question` is not the item's, which is {case.item.question!r}")
    answer, blind = _answer(row, case), None
    if cell := row["blindanswer"]:
        if not row["version"]:
            raise _RowError(f"a blind answer holds only for the options that were shown; {_ADD_VERSION}")
        choice = None if cell.lower() == UNCLEAR else _lettered(cell, case)
        blind = BlindAnswer(choice, is_error=answer != case.item.answer)
    item = replace(case.item, steps=(), spares=())
    return Review(case.story.id, item, answer, blind, _time(row["pagestamp"], answer))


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
    if (ruling := _RULINGS.get(row["decision"].lower().removesuffix("."))) is None:
        raise _RowError(f"the decision {_quoted(row['decision'])} is not accept, reject or correct")
    if ruling == "reject":
        return None
    by_text, given = _named(row, case)
    if ruling == "correct":
        if given is None:
            raise _RowError("to correct an item, give the right option's letter or text under `answer`")
        if not (row["version"] or by_text):
            raise _RowError(
                f"a letter alone may be of another run's options; write the option's text, or {_ADD_VERSION}"
            )
        return given
    if not row["version"] and (case.verdict.repairs or not case.verdict.accepted):
        raise _RowError(f"the judge changed or rejected this item, so to accept it, {_ADD_VERSION}")
    exported = case.earlier.answer if case.earlier and case.earlier.answer is not None else case.item.answer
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
