"""Reads the right answers, and prediction files."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.questions.question import LETTERS, OTHER, question_id, state_in
from explore.questions.question_file import ChoiceQuestion, read_letter, read_question_file
from explore.questions.similarity import plain
from explore.questions.types import ALL_TYPES
from explore.runs.trials import find_test_trials, is_searched
from explore.stories import corpus
from explore.stories.choice_sets import is_table
from explore.stories.columns import ColumnNames
from explore.stories.json_fields import Field, read_json
from explore.stories.readers import READERS

log = logging.getLogger(__name__)

# A story's id and a question's id.
Place = tuple[str, str]

_EXAMPLE = '{"trial1": {"type_a_what_1": "c"}}'


@dataclass(frozen=True)
class GoldAnswer:
    """A bare file of letters gives neither the number of options nor the mental state."""

    answer: int
    type: str
    option_count: int | None = None
    state: str | None = None
    groups: tuple[str, ...] = ()


def read_predictions(path: Path) -> dict[Place, str]:
    """A value that is not a letter is kept, and will be counted as wrong."""
    return {
        place: str(field.value).strip().casefold().strip("([.):]")
        for place, field in _letters(read_json(path))
    }


def read_against(
    files: Sequence[Path], answers: Path, columns: ColumnNames | None
) -> tuple[list[dict[Place, str]], dict[Place, GoldAnswer]]:
    """Each file's predictions, and the key that they are for."""
    given = list(map(read_predictions, files))
    key = read_key(answers, {story for each in given for story, _ in each}, columns)
    return [_with_hashes(each, key) for each in given], key


def _with_hashes(predictions: Mapping[Place, str], key: Collection[Place]) -> dict[Place, str]:
    """For a file that names a benchmark's stories by their number alone, as version 0.1 wrote them."""
    names = {story.partition(corpus.HASH_MARK)[0]: story for story, _ in key if corpus.HASH_MARK in story}
    _refuse_changed({story for story, _ in predictions}, names)
    if any(story in names for story, _ in predictions):
        log.warning(
            "These predictions name stories by number alone, so nothing shows that they are for this file."
        )
    return {(names.get(story, story), name): letter for (story, name), letter in predictions.items()}


def _refuse_changed(answered: Set[str], names: Mapping[str, str]) -> None:
    """Leaving them out would bias the score towards the stories that nobody corrected."""
    bare = (story.partition(corpus.HASH_MARK) for story in answered - set(names.values()))
    changed = sorted((name for name, mark, _ in bare if mark and name in names), key=corpus.natural_order)
    if changed and not answered.isdisjoint(names.values()):
        raise ExploreError(
            f"The questions of {len(changed)} of the stories, {changed[0]} first, are not those that were "
            "answered. If they have been edited, judged or reviewed since, rerun `explore infer`."
        )


def read_key(
    path: Path, stories: Collection[str], columns: ColumnNames | None = None
) -> dict[Place, GoldAnswer]:
    """Of a workspace, the splits that any of `stories` belongs to."""
    is_read_elsewhere = path.is_dir() or path.suffix.lower() in (each.suffix for each in READERS.values())
    if (
        path.exists()
        and not (is_read_elsewhere or is_table(path, {}))
        and _is_letter_file(file := read_json(path))
    ):
        return _from_letters(file, path.with_name("test"))
    if is_searched(path) or not corpus.is_workspace(path):
        return _from_folder(path, columns or {})
    splits = [
        split
        for split in (path / name for name in corpus.SPLITS)
        if any(corpus.story_id(folder.name) in stories for folder in split.glob("*/"))
    ]
    return {
        place: truth
        for split in splits or [path / "test"]
        for place, truth in _from_folder(split, {}).items()
    }


def _from_folder(path: Path, columns: ColumnNames) -> dict[Place, GoldAnswer]:
    question_files = _question_files(path, columns)
    key = {
        place: _truth(place, each.answer, each)
        for place, each in question_files.items()
        if each.answer is not None
    }
    if question_files and len(key) == len(question_files):
        _warn_of_two_keys(key, question_files)
        return key
    if (
        not key
        and (beside := path.resolve().with_name(corpus.ANSWERS_FILE)).is_file()
        and path.resolve().name == "test"
    ):
        return _from_letters(read_json(beside), path)
    first = next((" ".join(place) for place in question_files if place not in key), "any question")
    raise ExploreError(
        f"{path} has no 'true answer' for {first}. Give a folder with answers, or a file like "
        f"{corpus.ANSWERS_FILE}."
    )


def _from_letters(file: Field, questions: Path) -> dict[Place, GoldAnswer]:
    question_files = _question_files(questions, {}) if corpus.holds_trials(questions) else {}
    key = {}
    for place, field in _letters(file):
        entry = question_files.get(place)
        key[place] = _truth(place, read_letter(field, len(entry.options if entry else LETTERS)), entry)
    _warn_of_two_keys(key, question_files)
    return key


def _warn_of_two_keys(key: Mapping[Place, GoldAnswer], entries: Mapping[Place, ChoiceQuestion]) -> None:
    first: dict[object, tuple[Place, str]] = {}
    clashes = []
    for place, entry in entries.items():
        if place in key:
            asked, right = (
                (place[0], plain(entry.question), frozenset(entry.options)),
                entry.options[key[place].answer],
            )
            if (seen := first.setdefault(asked, (place, right)))[1] != right:
                clashes.append(f"{place[0]} {seen[0][1]} and {place[1]}")
    if clashes:
        log.warning(
            "%s have the same question and options, but two different keys. Such pairs: %d.",
            clashes[0],
            len(clashes),
        )


def _question_files(path: Path, columns: ColumnNames) -> dict[Place, ChoiceQuestion]:
    fields = (
        (corpus.story_id(corpus.name_in_answers(trial)), trial.questions())
        for trial in find_test_trials(path, columns)
    )
    return {
        (story, entry.id): entry
        for story, field in fields
        if field
        for entry in read_question_file(field, None)
    }


def type_of(question_id: str) -> str:
    if question_id.startswith(tuple(f"{name}_" for name in READERS)):
        return question_id.rpartition("_")[0]
    return next((name for name in ALL_TYPES if question_id.startswith(f"{name}_")), OTHER)


def first_group(entry: ChoiceQuestion) -> str:
    return entry.groups[0] if entry.groups else type_of(entry.id)


def _truth(place: Place, answer: int, entry: ChoiceQuestion | None) -> GoldAnswer:
    if entry is None:
        return GoldAnswer(answer, type_of(place[1]))
    return GoldAnswer(
        answer, first_group(entry), len(entry.options), state_in(entry.question), (entry.groups or ())[1:]
    )


def _is_letter_file(file: Field) -> bool:
    return not file.find("data") and not any(
        isinstance(story.value, dict) and story.find("stage") for _, story in file.entries()
    )


def _letters(file: Field) -> Iterator[tuple[Place, Field]]:
    seen: set[Place] = set()
    for story, questions in file.entries():
        if not isinstance(questions.value, dict):
            raise questions.error(f"should hold letters by question, as in {_EXAMPLE}")
        for question, field in questions.entries():
            if (place := (corpus.story_id(story), question_id(question))) in seen:
                raise field.error("is given twice; keep one")
            if isinstance(field.value, dict | list):
                raise field.error(f"should be a letter, as in {_EXAMPLE}")
            seen.add(place)
            yield place, field
