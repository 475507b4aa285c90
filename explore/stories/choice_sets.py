"""Finds tables of multiple-choice questions, such as ToMBench or ToMATO, and groups their rows by story."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from explore.core.errors import DataError, ExploreError
from explore.stories import tables
from explore.stories.choice_rows import ChoiceRow, question_rows, read_choice_rows
from explore.stories.columns import ColumnNames, is_header, names_question, short
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import Story
from explore.system.files import read_utf8

# The other files of ToMBench each test one ability, and belong to none of its tasks.
_TOMBENCH_TASKS = ("Task", "Test")
_FEWEST_BIGTOM_CELLS = 14
_JSON_KEY = re.compile(r'"([^"\\]{1,80})"\s*:')


@dataclass(frozen=True)
class ChoiceSet:
    """It is known by its `columns`. `groups` are those of a row, as its authors report them.

    `names` are its columns' roles, where the usual names would not settle them.
    """

    title: str
    columns: frozenset[str]
    groups: Callable[[ChoiceRow, dict[str, object]], tuple[str, ...]]
    is_for_testing: bool = False
    credit: str = "The stories and questions are from a table. Check its licence before you publish them."
    names: ColumnNames = field(default_factory=dict)

    def refuse_training(self, what: object) -> None:
        if self.is_for_testing:
            raise ExploreError(
                f"{what} holds {self.title}, which its authors allow for evaluation only. `infer`, `score`, "
                "`audit` and `search` take it."
            )


def _tombench_groups(row: ChoiceRow, cells: dict[str, object]) -> tuple[str, ...]:
    task, ability = Path(row.row.file).stem, str(cells["ability"]).partition(":")[0].strip().capitalize()
    return (f"ability: {ability}", *([f"task: {task}"] if task.endswith(_TOMBENCH_TASKS) else []))


def _tomato_groups(_: ChoiceRow, cells: dict[str, object]) -> tuple[str, ...]:
    is_false = str(cells["falsebelief"]).casefold() == "true"
    return (f"mental state: {cells['mentalstate']}", f"order {cells['order']}", *["false belief"] * is_false)


def _own_groups(row: ChoiceRow, _: dict[str, object]) -> tuple[str, ...]:
    return row.asked.groups or ()


def _export_groups(row: ChoiceRow, cells: dict[str, object]) -> tuple[str, ...]:
    groups = cells.get("groups")
    return tuple(map(str, groups)) if isinstance(groups, list) and groups else _own_groups(row, cells)


_EXPORT = ChoiceSet(
    "an export",
    frozenset(("story", "id", "pcorrect", "kinds")),
    _export_groups,
    names={"story": "context", "question": "question"},
)
# By the start of their stories' ids. The last takes any table.
CHOICE_SETS = {
    "tombench": ChoiceSet(
        "ToMBench",
        frozenset(("ability", "index", "optiona")),
        _tombench_groups,
        is_for_testing=True,
        credit="The stories, questions and answers are ToMBench's (zhchen18/ToMBench), under MIT.",
        names={"story": "story", "question": "question"},
    ),
    "tomato": ChoiceSet(
        "ToMATO",
        frozenset(("aidx", "mentalstate", "order", "falsebelief")),
        _tomato_groups,
        is_for_testing=True,
        credit="The conversations, questions and answers are ToMATO's (nttmdlab-nlp/ToMATO), under the "
        "Llama 3 Community License.",
        names={"story": "conversation", "question": "q", "index0": "a_idx"},
    ),
    "export": _EXPORT,
    "story": ChoiceSet("a table", frozenset(), _own_groups),
}


def is_table(path: Path, given: ColumnNames) -> bool:
    """BigToM's CSV has many columns and no header."""
    tables.refuse_other_spreadsheet(path)
    if (suffix := path.suffix.lower()) == ".csv" and not given:
        has_header = partial(is_header, given=given)
        rows = [row.value for row in tables.read_cells(path, has_header)]
        return (
            not rows or len(rows[0]) < _FEWEST_BIGTOM_CELLS or tables.header_at(rows, has_header) is not None
        )
    return suffix in tables.SUFFIXES or (suffix == ".json" and _is_json_table(read_utf8(path), given))


def _is_json_table(data: bytes, given: ColumnNames) -> bool:
    """JSON Lines, one question, or a list or a map of them. A list may lie under a key, as Hi-ToM's does."""
    try:
        entries = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return data.lstrip().startswith(b"[") or tables.is_json_lines(data)
    if {"questions", "options"} <= entries.keys():
        return True
    if any(_is_one_question(part, given) for part in (data, *[*entries.values()][:1])):
        return True
    for name, content in entries.items():
        if bytes(memoryview(content)[:1]) == b"[":
            inner = set(_JSON_KEY.findall(bytes(content).decode(errors="replace")))
            if any(names_question(key, given) for key in inner):
                is_hitom = short(name) == "data" and {"sampleid", "questionorder"} & set(map(short, inner))
                return not is_hitom
    return False


def _is_one_question(data: bytes | msgspec.Raw, given: ColumnNames) -> bool:
    """Its question is text. That of a DynToM trial is an object, and a file of answers has letters."""
    try:
        entries = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return False
    return any(
        names_question(name, given) and bytes(content).startswith(b'"') and len(content) > len('"(a)"')
        for name, content in entries.items()
    )


def tables_in(folder: Path) -> list[Path]:
    """Or in its data/, where ToMBench's repository and our own export keep them."""
    for place in (folder / "data", folder):
        files = sorted(
            each for each in place.glob("[!.~]*") if each.suffix.lower() in (*tables.SUFFIXES, ".json")
        )
        if files := [each for each in files if each.is_file() and is_table(each, {})]:
            return files
    return []


def table_trials(files: Sequence[Path], given: ColumnNames) -> list[LoadedTrial]:
    """Questions about one story go together, as their intervals must."""
    first = question_rows(files[0], given)
    names = set(map(short, first[0].value))
    name, kind = next(pair for pair in CHOICE_SETS.items() if pair[1].columns <= names)
    if files[1:] and name not in ("tombench", "export"):
        listed = ", ".join(file.name for file in files[:5])
        raise DataError(str(files[0].parent), "", f"holds several tables, such as {listed}. Name one")
    if kind is _EXPORT and "context" not in names:
        cause = "has its stories' ids, but not their text. Export it again, or give the run"
        raise DataError(str(files[0]), "", cause)
    columns = {**kind.names, **given}
    rows = read_choice_rows(first, columns)
    for file in files[1:]:
        rows += read_choice_rows(question_rows(file, given), columns, is_quiet=True)
    if files[1:] and kind is not _EXPORT:
        rows = [replace(row, asked=replace(row.asked, id=str(at))) for at, row in enumerate(rows, 1)]
    by_story: dict[str, dict[str, ChoiceRow]] = defaultdict(dict)
    for row in rows:
        own = by_story[str(_cells(row)["story"]) if kind is _EXPORT else " ".join(row.story.split())]
        if own.setdefault(row.asked.id, row) is not row:
            cure = "Change one, or name other ids with --columns id=NAME"
            raise row.row.error(f"repeats the id {row.asked.id} for its story. {cure}")
    return [
        _trial(key if kind is _EXPORT else f"{name}{number}", list(own.values()), name)
        for number, (key, own) in enumerate(by_story.items(), 1)
    ]


def _trial(story_id: str, rows: Sequence[ChoiceRow], source: str) -> LoadedTrial:
    """An export names the set that its items came from, whose terms still hold."""
    kind, origin = CHOICE_SETS[source], str(_cells(rows[0]).get("source"))
    questions = [replace(row.asked, groups=kind.groups(row, _cells(row))) for row in rows]
    story = Story.of_text(story_id, rows[0].story)
    trial = LoadedTrial.of(story, questions, rows[0].row.file, is_numbered=kind is not _EXPORT)
    return replace(trial, source=origin if kind is _EXPORT and origin in CHOICE_SETS else source)


def _cells(row: ChoiceRow) -> dict[str, object]:
    return {short(name): value for name, value in row.row.value.items()}
