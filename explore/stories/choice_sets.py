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
from explore.stories.choice_rows import ChoiceRow, read_choice_rows, read_question_rows
from explore.stories.columns import ColumnNames, is_header, names_question, short_name
from explore.stories.dyntom import LoadedTrial
from explore.stories.story import Story
from explore.system.reading import read_utf8

# The other files of ToMBench each test one ability, and belong to none of its tasks.
_TOMBENCH_TASKS = ("Task", "Test")
_FEWEST_BIGTOM_CELLS = 14
_JSON_KEY = re.compile(r'"([^"\\]{1,80})"\s*:')


@dataclass(frozen=True)
class ChoiceSet:
    """A kind of table, known by its `columns`. `groups` gives a row's groups, as its authors report them.

    `names` are its columns' roles, where the usual names would not settle them.
    """

    title: str
    columns: frozenset[str]
    groups: Callable[[ChoiceRow], tuple[str, ...]]
    is_for_testing: bool = False
    credit: str = "The stories and questions are from a table. Check its licence before you publish them."
    names: ColumnNames = field(default_factory=dict)

    def refuse_training(self, what: object) -> None:
        if self.is_for_testing:
            raise ExploreError(
                f"{what} holds {self.title}, which its authors allow for evaluation only. `infer`, `score`, "
                "`audit` and `search` take it."
            )


def _tombench_groups(row: ChoiceRow) -> tuple[str, ...]:
    task = Path(row.row.file).stem
    ability = "ability: " + str(row.cells["ability"]).partition(":")[0].strip().capitalize()
    return (ability, f"task: {task}") if task.endswith(_TOMBENCH_TASKS) else (ability,)


def _tomato_groups(row: ChoiceRow) -> tuple[str, ...]:
    cells = row.cells
    groups = (f"mental state: {cells['mentalstate']}", f"order {cells['order']}")
    return (*groups, "false belief") if str(cells["falsebelief"]).casefold() == "true" else groups


def _own_groups(row: ChoiceRow) -> tuple[str, ...]:
    return row.asked.groups or ()


def _export_groups(row: ChoiceRow) -> tuple[str, ...]:
    groups = row.cells.get("groups")
    return tuple(map(str, groups)) if isinstance(groups, list) and groups else _own_groups(row)


# Each key starts the ids of its set's stories. The last set takes any table.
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
    "export": ChoiceSet(
        "an export",
        frozenset(("story", "id", "pcorrect", "kinds")),
        _export_groups,
        names={"story": "context", "question": "question"},
    ),
    "story": ChoiceSet("a table", frozenset(), _own_groups),
}


def is_table(path: Path, given: ColumnNames) -> bool:
    """Tells a table from the other forms of data. BigToM's CSV has many columns and no header."""
    tables.refuse_other_spreadsheet(path)
    if (suffix := path.suffix.lower()) == ".csv" and not given:
        has_header = partial(is_header, given=given)
        rows = [row.value for row in tables.read_cells(path, has_header)]
        return (
            not rows
            or len(rows[0]) < _FEWEST_BIGTOM_CELLS
            or tables.find_header(rows, has_header) is not None
        )
    return suffix in tables.SUFFIXES or (suffix == ".json" and _is_json_table(read_utf8(path), given))


def _is_json_table(data: bytes, given: ColumnNames) -> bool:
    """A table is JSON Lines, one question, or a list or a map of questions. A list may lie under a key."""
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
                is_hitom = short_name(name) == "data" and {"sampleid", "questionorder"} & set(
                    map(short_name, inner)
                )
                return not is_hitom
    return False


def _is_one_question(data: bytes | msgspec.Raw, given: ColumnNames) -> bool:
    """A row's question is text. A DynToM trial's is an object, and a file of answers has letters."""
    try:
        entries = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        return False
    return any(
        names_question(name, given) and bytes(content).startswith(b'"') and len(content) > len('"(a)"')
        for name, content in entries.items()
    )


def find_tables(folder: Path) -> list[Path]:
    """Looks first in the folder's data/, where ToMBench's repository and our own export keep their tables."""
    for place in (folder / "data", folder):
        files = [file for file in sorted(place.glob("[!.~]*")) if file.is_file()]
        suffixes = (*tables.SUFFIXES, ".json")
        if files := [file for file in files if file.suffix.lower() in suffixes and is_table(file, {})]:
            return files
    return []


def read_table_trials(files: Sequence[Path], given: ColumnNames) -> list[LoadedTrial]:
    first = read_question_rows(files[0], given)
    names = set(map(short_name, first[0].value))
    name, kind = next(pair for pair in CHOICE_SETS.items() if pair[1].columns <= names)
    is_export = name == "export"
    if files[1:] and name not in ("tombench", "export"):
        listed = ", ".join(file.name for file in files[:5])
        raise DataError(str(files[0].parent), "", f"holds several tables, such as {listed}. Name one")
    if is_export and "context" not in names:
        cause = "has its stories' ids, but not their text. Export it again, or give the run"
        raise DataError(str(files[0]), "", cause)
    columns = {**kind.names, **given}
    rows = read_choice_rows(first, columns)
    for file in files[1:]:
        rows += read_choice_rows(read_question_rows(file, given), columns, is_quiet=True)
    if files[1:] and not is_export:
        rows = [replace(row, asked=replace(row.asked, id=str(at))) for at, row in enumerate(rows, 1)]
    return _group_by_story(rows, name)


def _group_by_story(rows: Sequence[ChoiceRow], name: str) -> list[LoadedTrial]:
    """Questions about one story go together, as their intervals must. `name` is a key of `CHOICE_SETS`."""
    kind, is_export = CHOICE_SETS[name], name == "export"
    by_story: dict[str, dict[str, ChoiceRow]] = defaultdict(dict)
    for row in rows:
        by_id = by_story[str(row.cells["story"]) if is_export else " ".join(row.story.split())]
        if by_id.setdefault(row.asked.id, row) is not row:
            cure = "Change one, or name other ids with --columns id=NAME"
            raise row.row.error(f"repeats the id {row.asked.id} for its story. {cure}")
    trials = []
    for number, (key, by_id) in enumerate(by_story.items(), 1):
        first_row = next(iter(by_id.values()))
        story = Story.of_text(key if is_export else f"{name}{number}", first_row.story)
        questions = [replace(row.asked, groups=kind.groups(row)) for row in by_id.values()]
        trial = LoadedTrial.of(story, questions, first_row.row.file, is_numbered=not is_export)
        # An export names the set that its items came from, whose terms still hold.
        origin = str(first_row.cells.get("source"))
        trials.append(replace(trial, source=origin if is_export and origin in CHOICE_SETS else name))
    return trials
