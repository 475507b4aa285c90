"""Finds the trials in any form of data, and keeps valid and test stories out of search and training.

DynToM comes as a workspace, a folder of trial folders, or one file. Its trials are read only when they are
asked for, so a large corpus costs little memory.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from explore.core.errors import DataError, ExploreError, skip
from explore.stories import readers
from explore.stories.choice_sets import CHOICE_SETS, find_tables, is_table, read_table_trials
from explore.stories.columns import ColumnNames
from explore.stories.dyntom import LoadedTrial, read_story
from explore.stories.json_fields import Field, plain_key
from explore.stories.story import GivenQuestion, GivenSet, Story, StoryQuestion
from explore.system.files import folder_names
from explore.system.reading import MEGABYTE, check_size, read_utf8, too_deep_error

log = logging.getLogger(__name__)

EXAMPLES = Path(__file__).parent.parent / "examples"
SPLITS = ("reference", "train", "valid", "test")
STORY_FILE, LETTERED_FILE, PLAIN_FILE = "story.json", "question_new.json", "question.json"
ANSWERS_FILE = "test_answers.json"
_TRIAL = re.compile(r"(?:trial)?(\d+)")
_REPOSITORY_DATA = Path("data/script/data")
_PACKED_FILE = "DynToM.json"
_DATA_FILES = (STORY_FILE, LETTERED_FILE, PLAIN_FILE, ANSWERS_FILE, _PACKED_FILE)
# A folder that holds one of these is read as something other than a folder of trials.
_RESERVED = (*SPLITS, STORY_FILE, ANSWERS_FILE, _PACKED_FILE)
_HELD_OUT_SPLITS = ("valid", "test")
# The levels from workspace/train/trial7/story.json up to the workspace.
_LEVELS = 3
# A real story is about 15 kB, and its questions 70 kB.
_LARGEST_TRIAL = 16 * MEGABYTE


@dataclass(frozen=True)
class FolderTrial:
    id: str
    file: Path

    def story(self) -> Field:
        return _read_trial_file(self.file)

    def questions(self) -> Field | None:
        files = (_find_in_any_case(self.file.with_name(name)) for name in (LETTERED_FILE, PLAIN_FILE))
        return next((_read_trial_file(file) for file in files if file.exists()), None)


@dataclass(frozen=True)
class PackedTrial:
    id: str
    file: Path
    content: msgspec.Raw

    def story(self) -> Field:
        return self._parse().get("stage")

    def questions(self) -> Field | None:
        return self._parse().find("question")

    def _parse(self) -> Field:
        if not re.fullmatch(r"\w[\w. -]{0,99}", self.id):
            raise DataError(str(self.file), self.id, "cannot be a folder's name; use an id such as 'trial7'")
        check_size(len(self.content), _LARGEST_TRIAL, str(self.file), self.id)
        return Field.parse(bytes(self.content), str(self.file), self.id)


Trial = FolderTrial | PackedTrial | LoadedTrial


def find_trials(
    path: Path, splits: Iterable[str] = SPLITS, columns: ColumnNames | None = None
) -> list[Trial]:
    """Returns the trials at `path`, ordered by id. Of a workspace it reads only `splits`.

    A set that is only for testing is refused to a caller that would take `train`.
    """
    trials = _find_sorted_trials(path, splits := tuple(splits), columns or {})
    for trial in trials:
        if "train" in splits and isinstance(trial, LoadedTrial) and trial.source:
            CHOICE_SETS[trial.source].refuse_training(path)
    return trials


def find_trials_to_search(path: Path, columns: ColumnNames) -> list[Trial]:
    """Reads only `train/` of a workspace. A set that is only for testing may be searched."""
    return _find_sorted_trials(path, ("train",), columns)


def refuse_to_overwrite_data(out: Path) -> None:
    if out.exists() and out.resolve().name in _DATA_FILES:
        raise ExploreError(f"{out} is part of a data set. Choose another --out.")


def holds_trials(folder: Path) -> bool:
    return any(file.name.casefold() == STORY_FILE for file in folder.glob("*/*"))


def is_workspace(path: Path) -> bool:
    return any((path / split).is_dir() for split in SPLITS)


def load_story(trial: Trial, *, needs_sketch: bool = False) -> Story:
    story = trial.content[0] if isinstance(trial, LoadedTrial) else read_story(trial.id, trial.story())
    if needs_sketch and story.sketch is None:
        raise trial.story().child("sketch", None).error("is missing, and questions are made from it")
    return story


def load_story_to_search(trial: Trial) -> Story:
    """Loads a story with what its questions come from: a table's rows, or else the sketch."""
    if not (isinstance(trial, LoadedTrial) and trial.source):
        return load_story(trial, needs_sketch=True)
    story, questions = trial.content
    if any(asked.answer is None for asked in questions):
        raise DataError(trial.file, trial.id, "has no answer to search against. Add a column 'answer'")
    return replace(story, given=GivenSet(trial.source, tuple(map(GivenQuestion.of, questions))))


def load_sketched_stories(trials: Iterable[Trial], skipped: list[DataError]) -> Iterator[Story]:
    """Yields the stories that questions can be made from. The others are logged and added to `skipped`."""
    for trial in trials:
        try:
            yield load_story(trial, needs_sketch=True)
        except DataError as error:
            skip(error, skipped)


def nothing_usable_error(path: Path, skipped: list[DataError]) -> ExploreError:
    return ExploreError(f"No story in {path} can be used. The first of {len(skipped)}: {skipped[0]}")


def story_id(name: str) -> str:
    """`7`, `Trial 7` and `trial_7` are `trial7`."""
    match = _TRIAL.fullmatch(plain_key(name))
    return f"trial{match[1]}" if match else name.strip()


def name_in_answers(trial: Trial) -> str:
    return trial.name if isinstance(trial, LoadedTrial) else trial.id


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Sorts trial9 before trial10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d{1,18})", name))], name


def read_benchmark(path: Path) -> list[StoryQuestion] | None:
    """Returns None unless one of the readers takes the file."""
    names = () if readers.find_reader(path) else {plain_key(key.name) for key in _read_entries(path)}
    reader = readers.find_reader(path, names)
    return list(reader.read(path)) if reader else None


def name_trial_folders(story_ids: Iterable[str], *taken: str) -> dict[str, str]:
    """Names a folder for each id, which reads back as one trial. `taken` are the other files' names."""
    return folder_names(list(story_ids), (*_RESERVED, *taken))


def find_held_out_folders(stories: Path) -> list[Path]:
    """Finds the valid and test folders of the workspace that `stories` is, or lies in."""
    path = stories.resolve()
    roots = [path, *(part.parent for part in [path, *path.parents][:_LEVELS] if part.name in SPLITS)]
    folders = (root / split for root in roots for split in _HELD_OUT_SPLITS)
    return [folder for folder in folders if holds_trials(folder)]


class HeldOut:
    """The valid and test stories, which it recognises by id and by text."""

    def __init__(self, folders: Iterable[Path], columns: ColumnNames | None = None) -> None:
        self.stories: list[Story] = []
        self._by_id: dict[str, str] = {}
        self._by_scenario: dict[str, str] = {}
        for folder in folders:
            for trial in find_trials(folder, _HELD_OUT_SPLITS, columns):
                name = self._by_id[trial.id] = f"{trial.id} of {folder}"
                try:
                    self.stories.append(story := load_story(trial))
                except DataError as error:
                    log.warning("A held-out story can be recognised only by its id: %s", error)
                else:
                    self._by_scenario |= {scenario.words(): name for scenario in story.scenarios}

    def refuse(self, stories: Iterable[Story]) -> None:
        problems = [problem for story in stories if (problem := self._find_overlap(story))]
        if problems:
            more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
            raise ExploreError(
                f"{problems[0]}{more}. Valid and test stories may never be searched or trained on. "
                "Remove it from the training stories, and search again into a new run."
            )

    def _find_overlap(self, story: Story) -> str | None:
        """Half the scenarios are enough, so that a lightly edited copy is found too."""
        names = (self._by_scenario.get(scenario.words()) for scenario in story.scenarios)
        for name, count in Counter(filter(None, names)).most_common(1):
            if 2 * count >= len(story.scenarios):
                return f"The training story {story.id} has the text of the held-out story {name}"
        if story.id in self._by_id:
            return f"The training story {story.id} has the id of the held-out story {self._by_id[story.id]}"
        return None


def _read_trial_file(path: Path) -> Field:
    return Field.parse(read_utf8(path, _LARGEST_TRIAL), str(path))


def _find_sorted_trials(path: Path, splits: tuple[str, ...], columns: ColumnNames) -> list[Trial]:
    if not path.exists():
        forms = "a DynToM workspace, folder of trials or JSON file, or a table of questions"
        raise ExploreError(f"{path} does not exist. Give {forms}.")
    trials = sorted(_list_trials(path, splits, columns), key=lambda trial: natural_order(trial.id))
    if not trials:
        if path.is_file():
            raise ExploreError(f"{path} has no stories in it. Check that it is the right file.")
        where = " or ".join(f"{split}/" for split in splits) if is_workspace(path) else "it"
        raise ExploreError(f"{path} has no stories in {where}. Expected folders such as trial7/{STORY_FILE}.")
    seen: set[str] = set()
    for trial in trials:
        if trial.id in seen:
            raise ExploreError(f"{path} holds two stories named {trial.id}. Rename or remove one.")
        seen.add(trial.id)
    return trials


def _list_trials(path: Path, splits: tuple[str, ...], columns: ColumnNames) -> Sequence[Trial]:
    if path.is_file():
        return read_table_trials([path], columns) if is_table(path, columns) else _read_file_trials(path)
    if is_workspace(path):
        return [trial for split in splits if (path / split).is_dir() for trial in _list_folders(path / split)]
    if (path / STORY_FILE).exists():
        return _read_file_trials(path / STORY_FILE)
    if (path / _REPOSITORY_DATA).is_dir():
        return _list_folders(path / _REPOSITORY_DATA)
    if (path / _PACKED_FILE).is_file():
        return _read_file_trials(path / _PACKED_FILE)
    if (folders := _list_folders(path)) or not (files := find_tables(path)):
        return folders
    return read_table_trials(files, columns)


def _list_folders(parent: Path) -> list[Trial]:
    # A trial folder that has lost its story is listed, so that it is reported and not passed over.
    return [
        FolderTrial(folder.name, _find_in_any_case(folder / STORY_FILE))
        for folder in parent.iterdir()
        if folder.is_dir()
        and not folder.name.startswith(".")
        and (
            re.fullmatch(r"trial\d+", plain_key(folder.name))
            or _find_in_any_case(folder / STORY_FILE).exists()
        )
    ]


def _find_in_any_case(file: Path) -> Path:
    if file.exists():
        return file
    return next((other for other in file.parent.glob("*") if other.name.casefold() == file.name), file)


class _DistinctKey:
    """A JSON key that equals no other, so that a repeated trial id survives decoding and is reported."""

    def __init__(self, name: str) -> None:
        self.name = name


def _read_file_trials(path: Path) -> list[Trial]:
    if path.name == STORY_FILE:
        return [FolderTrial(path.resolve().parent.name, path)]
    entries = {} if readers.find_reader(path) else _read_entries(path)
    names = {plain_key(key.name) for key in entries}
    if {"question", "answer"} <= names or {"columns", "data"} <= names:
        raise DataError(str(path), "", "should be a list of rows, as pandas writes with orient='records'")
    if "story" in names:
        return [FolderTrial(path.stem, path)]
    if (reader := readers.find_reader(path, names)) and (records := list(reader.read(path))):
        return list(readers.as_trials(records, str(path)))
    return [PackedTrial(story_id(key.name), path, content) for key, content in entries.items()]


def _read_entries(path: Path) -> dict[_DistinctKey, msgspec.Raw]:
    try:
        return msgspec.json.decode(
            read_utf8(path), type=dict[_DistinctKey, msgspec.Raw], dec_hook=lambda _, name: _DistinctKey(name)
        )
    except RecursionError as error:
        raise too_deep_error(str(path)) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DataError(str(path), "", f"is not a JSON object of trials ({error})") from error
