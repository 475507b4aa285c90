"""Reads the right answers, and prediction files.

What a score must say about predictions, beyond their letters.

A submission may hold nothing but letters, so this is kept in a file beside it, under the hash of its bytes.
"""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from explore.core.errors import ExploreError
from explore.questions.question import LETTERS, OTHER, question_id
from explore.questions.question_file import load_questions, read_answer_letter
from explore.questions.similarity import plain
from explore.questions.types import ALL_TYPES
from explore.runs.trials import find_test_trials, is_searched
from explore.stories import corpus
from explore.stories.choice_sets import is_table
from explore.stories.columns import ColumnNames
from explore.stories.dyntom import HASH_MARK
from explore.stories.json_fields import Field, read_json
from explore.stories.readers import READERS
from explore.stories.story import ChoiceQuestion
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)


# A story's id and a question's id.
Place = tuple[str, str]
# From a bare file of letters, the questions have no text and no options.
Questions = dict[Place, ChoiceQuestion]

_EXAMPLE = '{"trial1": {"type_a_what_1": "c"}}'


def read_predictions(path: Path) -> dict[Place, str]:
    """A value that is not a letter is kept, and will be counted as wrong."""
    return {
        place: str(field.value).strip().casefold().strip("([.):]")
        for place, field in _letters(read_json(path))
    }


def read_against(
    files: Sequence[Path], answers: Path, columns: ColumnNames | None
) -> tuple[list[dict[Place, str]], Questions]:
    """Each file's predictions, and the key that they are for."""
    given = list(map(read_predictions, files))
    key = read_key(answers, {story for each in given for story, _ in each}, columns)
    return [_with_hashes(each, key) for each in given], key


def _with_hashes(predictions: Mapping[Place, str], key: Collection[Place]) -> dict[Place, str]:
    """For a file that names a benchmark's stories by their number alone, as version 0.1 wrote them."""
    names = {story.partition(HASH_MARK)[0]: story for story, _ in key if HASH_MARK in story}
    _refuse_changed({story for story, _ in predictions}, names)
    if any(story in names for story, _ in predictions):
        log.warning(
            "These predictions name stories by number alone, so nothing shows that they are for this file."
        )
    return {(names.get(story, story), name): letter for (story, name), letter in predictions.items()}


def _refuse_changed(answered: Set[str], names: Mapping[str, str]) -> None:
    """Leaving them out would bias the score towards the stories that nobody corrected."""
    bare = (story.partition(HASH_MARK) for story in answered - set(names.values()))
    changed = sorted((name for name, mark, _ in bare if mark and name in names), key=corpus.natural_order)
    if changed and not answered.isdisjoint(names.values()):
        raise ExploreError(
            f"The questions of {len(changed)} of the stories, {changed[0]} first, are not those that were "
            "answered. If they have been edited, judged or reviewed since, rerun `explore infer`. "
            "A table's rows must also keep their order."
        )


def read_key(path: Path, stories: Collection[str], columns: ColumnNames | None = None) -> Questions:
    """Of a workspace, the splits that any of `stories` belongs to."""
    is_read_elsewhere = path.is_dir() or path.suffix.lower() in (each.suffix for each in READERS.values())
    if (
        path.exists()
        and not (is_read_elsewhere or is_table(path, columns or {}))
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


def _from_folder(path: Path, columns: ColumnNames) -> Questions:
    questions = _questions_in(path, columns)
    unkeyed = [place for place, entry in questions.items() if entry.answer is None]
    if questions and not unkeyed:
        _warn_of_two_keys(questions)
        return questions
    beside = path.resolve().with_name(corpus.ANSWERS_FILE)
    if len(unkeyed) == len(questions) and beside.is_file() and path.resolve().name == "test":
        return _from_letters(read_json(beside), path)
    if path.is_file() and is_table(path, columns):
        raise ExploreError(
            f"{path} has no key. If one of its columns holds the key, name it with --columns answer=NAME."
        )
    first = " ".join(unkeyed[0]) if unkeyed else "any question"
    raise ExploreError(
        f"{path} has no 'true answer' for {first}. Give a folder with answers, or a file like "
        f"{corpus.ANSWERS_FILE}."
    )


def _from_letters(file: Field, folder: Path) -> Questions:
    questions = _questions_in(folder, {}) if corpus.holds_trials(folder) else {}
    key = {}
    for place, letter in _letters(file):
        entry = questions.get(place) or ChoiceQuestion(place[1], "", (), None)
        key[place] = replace(entry, answer=read_answer_letter(letter, len(entry.options or LETTERS)))
    _warn_of_two_keys(key)
    return key


def _warn_of_two_keys(key: Questions) -> None:
    first: dict[object, ChoiceQuestion] = {}
    clashes = []
    for (story, name), entry in key.items():
        seen = first.setdefault((story, plain(entry.question), frozenset(entry.options)), entry)
        if entry.options and seen.right_option != entry.right_option:
            clashes.append(f"{story} {seen.id} and {name}")
    if clashes:
        log.warning(
            "%s have the same question and options, but two different keys. Such pairs: %d.",
            clashes[0],
            len(clashes),
        )


def _questions_in(path: Path, columns: ColumnNames) -> Questions:
    return {
        (corpus.story_id(corpus.name_in_answers(trial)), entry.id): entry
        for trial in find_test_trials(path, columns)
        for entry in load_questions(trial) or ()
    }


def type_of(question_id: str) -> str:
    if question_id.startswith(tuple(f"{name}_" for name in READERS)):
        return question_id.rpartition("_")[0]
    return next((name for name in ALL_TYPES if question_id.startswith(f"{name}_")), OTHER)


def first_group(entry: ChoiceQuestion) -> str:
    return entry.groups[0] if entry.groups else type_of(entry.id)


def _is_letter_file(file: Field) -> bool:
    return not file.find("data") and not any(
        isinstance(story.value, dict) and story.find("stage") for _, story in file.entries()
    )


def _letters(file: Field) -> Iterator[tuple[Place, Field]]:
    seen: set[Place] = set()
    for story, questions in file.entries():
        if not isinstance(questions.value, dict):
            raise questions.error(f"should hold letters by question, as in {_EXAMPLE}")
        for question, letter in questions.entries():
            if (place := (corpus.story_id(story), question_id(question))) in seen:
                raise letter.error("is given twice; keep one")
            if isinstance(letter.value, dict | list):
                raise letter.error(f"should be a letter, as in {_EXAMPLE}")
            seen.add(place)
            yield place, letter


@dataclass(frozen=True)
class AnswerNotes:
    """Stories and questions are named as in the predictions.

    A `workflow` is named if it samples. `fell_back` are the questions that `direct` answered in its place.
    `trained_on` are the stories that the model or the verifier was trained on.
    """

    workflow: str | None = None
    fell_back: list[Place] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)


def mostly_fell_back(fallbacks: int, questions: int) -> bool:
    """Such a workflow has failed: its score is more that of `direct` than its own."""
    return 2 * fallbacks > questions


def read_notes(predictions: Path) -> AnswerNotes:
    return _recorded(predictions).get(_hash(predictions), AnswerNotes())


def save_notes(predictions: Path, notes: AnswerNotes) -> None:
    """The entries for other bytes stay, for predictions that were moved aside."""
    if notes != read_notes(predictions):
        write_record(_beside(predictions), _recorded(predictions) | {_hash(predictions): notes})


def _recorded(predictions: Path) -> dict[str, AnswerNotes]:
    file = _beside(predictions)
    return read_record(file, dict[str, AnswerNotes]) if file.exists() else {}


def _beside(predictions: Path) -> Path:
    return predictions.with_suffix(".infer-notes.json")


def _hash(predictions: Path) -> str:
    return hashlib.sha256(predictions.read_bytes()).hexdigest()
