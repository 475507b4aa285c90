"""Reads a CSV file of decisions, and applies all of it or none."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.questions.question import LETTERS, question_id
from explore.review.cases import ReviewCase, cases_of
from explore.runs.reviews import BlindAnswer, Review, Ruling
from explore.runs.run import Run
from explore.stories.json_fields import plain_key
from explore.system.files import read_csv

_NEEDED = ("story", "id", "decision")
_COLUMNS = (*_NEEDED, "answer", "blindanswer", "version")
_RULINGS: dict[str, Ruling] = {
    "accept": "accept",
    "accepted": "accept",
    "reject": "reject",
    "rejected": "reject",
    "correct": "correct",
    "corrected": "correct",
}
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 50
_FAULTS_SHOWN = 10
_CELL_SHOWN = 60
UNCLEAR = "unclear"


class _RowError(Exception):
    pass


@dataclass(frozen=True)
class Imported:
    """`rulings` counts the decisions that changed anything. Of those, `replaced` overrule earlier ones."""

    rulings: Counter[Ruling]
    replaced: int
    unchanged: int
    undecided: int


def import_decisions(run: Run, file: Path) -> Imported:
    rows = list(_rows(file))
    decided = [(line, row) for line, row in rows if row["decision"]]
    if not decided:
        raise DataError(str(file), "", "holds no decision; write accept, reject or correct under `decision`")
    with run.locked():
        reviews = _reviews(decided, _Cases(cases_of(run)), file)
        earlier = {at: run.reviews.of(each.story).get(each.item.id) for at, each in enumerate(reviews)}
        new = {at: each for at, each in enumerate(reviews) if each != earlier[at]}
        if new:
            run.reviews.add(file.name, list(new.values()))
    rulings = Counter[Ruling](each.ruling for each in new.values())
    replaced = sum(earlier[at] is not None for at in new)
    return Imported(rulings, replaced, len(reviews) - len(new), len(rows) - len(decided))


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Rows above the header are titles. It may come again, as where two files were joined."""
    places: dict[str, int] = {}
    for line, cells in read_csv(file, _SEPARATORS, len(_NEEDED), _SAMPLE_ROWS, strict=True):
        names = [plain_key(cell) for cell in cells]
        if set(_NEEDED) <= set(names):
            if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                raise DataError(str(file), f"line {line}", f"has two columns named {twice[0]}; rename one")
            places = {name: names.index(name) for name in _COLUMNS if name in names}
        elif places:
            given = {name: cells[at].strip() for name, at in places.items() if at < len(cells)}
            yield line, dict.fromkeys(_COLUMNS, "") | given
        elif set(names) & set(_RULINGS) and len(cells) >= len(_NEEDED):
            break
    if not places:
        raise DataError(
            str(file), "", "needs a first row that names the columns story, id, decision and answer"
        )


class _Cases:
    def __init__(self, cases: Iterable[ReviewCase]) -> None:
        self._by_story: dict[str, dict[str, ReviewCase]] = defaultdict(dict)
        for case in cases:
            self._by_story[case.story.id][case.item.id] = case
        self._alike: dict[str, list[str]] = defaultdict(list)
        for story in self._by_story:
            self._alike[story.casefold()].append(story)

    def find(self, story: str, name: str) -> ReviewCase:
        cases = self._by_story[self._story(story)]
        if (case := cases.get(question_id(name))) is None:
            raise _RowError(f"{story} has no kept item {_quoted(name)}; it has {', '.join(cases)}")
        return case

    def _story(self, cell: str) -> str:
        """The page puts an apostrophe before a cell that a spreadsheet would take for a formula."""
        for name in (cell, cell.removeprefix("'")):
            if name in self._by_story:
                return name
            if len(alike := self._alike.get(name.casefold(), [])) == 1:
                return alike[0]
        raise _RowError(f"the run has no items of a story {_quoted(cell)}")


def _reviews(rows: Iterable[tuple[int, Mapping[str, str]]], cases: _Cases, file: Path) -> list[Review]:
    found: dict[tuple[str, str], tuple[int, Review]] = {}
    faults = []
    for line, row in rows:
        try:
            review = _review(row, cases.find(row["story"], row["id"]))
            first, same = found.setdefault((review.story, review.item.id), (line, review))
            if same.answer != review.answer:
                raise _RowError(f"{review.story} {review.item.id} has another decision on line {first}")
            found[review.story, review.item.id] = first, replace(same, blind=same.blind or review.blind)
        except _RowError as error:
            faults.append(f"  line {line}: {error}")
    if faults:
        more = [f"  and {len(faults) - _FAULTS_SHOWN:,} more"] if len(faults) > _FAULTS_SHOWN else []
        heading = f"Nothing was imported. Mend or delete these rows of {file}, and import it again:"
        raise ExploreError("\n".join((heading, *faults[:_FAULTS_SHOWN], *more)))
    return [review for _, review in found.values()]


def _review(row: Mapping[str, str], case: ReviewCase) -> Review:
    if row["version"] and row["version"].lower() != case.item.version:
        raise _RowError("the item has other options than when this row was made; review it again")
    answer, blind = _answer(row, case), case.earlier.blind if case.earlier else None
    if cell := row["blindanswer"]:
        choice = None if cell.lower() == UNCLEAR else _option(cell, case)
        # A first answer stands, since the reviewer has seen the key by the second.
        blind = BlindAnswer(blind.choice if blind else choice, is_error=answer != case.item.answer)
    return Review(case.story.id, replace(case.item, steps=(), spares=()), answer, blind)


def _answer(row: Mapping[str, str], case: ReviewCase) -> int | None:
    if (ruling := _RULINGS.get(row["decision"].lower())) is None:
        raise _RowError(f"the decision {_quoted(row['decision'])} is not accept, reject or correct")
    if ruling == "reject":
        return None
    if ruling == "correct":
        if not row["answer"]:
            raise _RowError("to correct an item, give the right option's letter under `answer`")
        return _option(row["answer"], case)
    exported = case.earlier.answer if case.earlier and case.earlier.answer is not None else case.item.answer
    given = _option(row["answer"], case) if row["answer"] else exported
    if given not in (exported, case.item.answer):
        raise _RowError(
            f"it accepts {LETTERS[given]}, but the key is {LETTERS[exported]}; to change it, write correct"
        )
    return given


def _option(cell: str, case: ReviewCase) -> int:
    letters = list(LETTERS[: len(case.item.options)])
    if (letter := cell.strip("().").lower()) not in letters:
        raise _RowError(f"the answer {_quoted(cell)} is not one of the item's letters, a to {letters[-1]}")
    return letters.index(letter)


def _quoted(cell: str) -> str:
    return repr(cell[:_CELL_SHOWN])
