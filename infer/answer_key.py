"""Reads the right answers, prediction files, and the notes that are kept beside the predictions."""

import hashlib
import logging
from collections.abc import Collection, Mapping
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
AnswerKey = dict[Place, ChoiceQuestion]

_EXAMPLE = '{"trial1": {"type_a_what_1": "c"}}'
_NOTES_SUFFIX = ".infer-notes.json"


def read_predictions(path: Path) -> dict[Place, str]:
    """A value that is not a letter is kept, and will be counted as wrong."""
    letters = _read_letters(read_json(path))
    return {place: str(letter.value).strip().casefold().strip("([.):]") for place, letter in letters.items()}


def match_story_names(predictions: Mapping[Place, str], key: Collection[Place]) -> dict[Place, str]:
    """Names the stories as the key does. A file may give a story's name with or without its hash."""
    names = {story.partition(HASH_MARK)[0]: story for story, _ in key if HASH_MARK in story}
    answered = {story for story, _ in predictions}
    unmatched = (story.partition(HASH_MARK) for story in answered - set(names.values()))
    changed = [name for name, mark, _ in unmatched if mark and name in names]
    # Leaving them out would bias the score towards the stories that nobody corrected.
    if changed and not answered.isdisjoint(names.values()):
        first = min(changed, key=corpus.natural_order)
        raise ExploreError(
            f"The questions of {len(changed)} of the stories, {first} first, are not those that were "
            "answered. If they have been edited, judged or reviewed since, rerun `explore infer`. "
            "A table's rows must also keep their order."
        )
    if not answered.isdisjoint(names):
        log.warning(
            "These predictions name stories by number alone, so nothing shows that they are for this file."
        )
    return {(names.get(story, story), name): letter for (story, name), letter in predictions.items()}


def read_key(path: Path, stories: Collection[str], columns: ColumnNames | None = None) -> AnswerKey:
    """Of a workspace, it reads the splits that any of `stories` belongs to."""
    columns = columns or {}
    has_reader = any(path.suffix.lower() == reader.suffix for reader in READERS.values())
    is_json = path.exists() and not (path.is_dir() or has_reader or is_table(path, columns))
    if is_json and _is_letter_file(file := read_json(path)):
        return _read_letter_key(file, path.with_name("test"))
    if is_searched(path) or not corpus.is_workspace(path):
        return _read_question_key(path, columns)
    splits = [
        path / name
        for name in corpus.SPLITS
        if any(corpus.story_id(folder.name) in stories for folder in (path / name).glob("*/"))
    ]
    keys = (_read_question_key(split, {}) for split in splits or [path / "test"])
    return {place: truth for key in keys for place, truth in key.items()}


def _read_question_key(path: Path, columns: ColumnNames) -> AnswerKey:
    questions = _read_questions(path, columns)
    unkeyed = [place for place, entry in questions.items() if entry.answer is None]
    if questions and not unkeyed:
        _warn_of_two_keys(questions)
        return questions
    beside = path.resolve().with_name(corpus.ANSWERS_FILE)
    if len(unkeyed) == len(questions) and beside.is_file() and path.resolve().name == "test":
        return _read_letter_key(read_json(beside), path)
    if path.is_file() and is_table(path, columns):
        raise ExploreError(
            f"{path} has no key. If one of its columns holds the key, name it with --columns answer=NAME."
        )
    first = " ".join(unkeyed[0]) if unkeyed else "any question"
    raise ExploreError(
        f"{path} has no 'true answer' for {first}. Give a folder with answers, or a file like "
        f"{corpus.ANSWERS_FILE}."
    )


def _read_letter_key(file: Field, folder: Path) -> AnswerKey:
    questions = _read_questions(folder, {}) if corpus.holds_trials(folder) else {}
    key = {}
    for place, letter in _read_letters(file).items():
        entry = questions.get(place) or ChoiceQuestion(place[1], "", (), None)
        key[place] = replace(entry, answer=read_answer_letter(letter, len(entry.options or LETTERS)))
    _warn_of_two_keys(key)
    return key


def _warn_of_two_keys(key: AnswerKey) -> None:
    first: dict[object, ChoiceQuestion] = {}
    clashes = []
    for (story, name), entry in key.items():
        seen = first.setdefault((story, plain(entry.question), frozenset(entry.options)), entry)
        if entry.options and seen.right_option != entry.right_option:
            clashes.append(f"{story} {seen.id} and {name}")
    if clashes:
        message = "%s have the same question and options, but two different keys. Such pairs: %d."
        log.warning(message, clashes[0], len(clashes))


def _read_questions(path: Path, columns: ColumnNames) -> AnswerKey:
    return {
        (corpus.story_id(corpus.name_in_answers(trial)), entry.id): entry
        for trial in find_test_trials(path, columns)
        for entry in load_questions(trial) or ()
    }


def read_type_name(question_id: str) -> str:
    if question_id.startswith(tuple(f"{name}_" for name in READERS)):
        return question_id.rpartition("_")[0]
    return next((name for name in ALL_TYPES if question_id.startswith(f"{name}_")), OTHER)


def first_group(entry: ChoiceQuestion) -> str:
    return entry.groups[0] if entry.groups else read_type_name(entry.id)


def _is_letter_file(file: Field) -> bool:
    return not file.find("data") and not any(
        isinstance(story.value, dict) and story.find("stage") for _, story in file.entries()
    )


def _read_letters(file: Field) -> dict[Place, Field]:
    letters = {}
    for story, questions in file.entries():
        if not isinstance(questions.value, dict):
            raise questions.error(f"should hold letters by question, as in {_EXAMPLE}")
        for question, letter in questions.entries():
            if (place := (corpus.story_id(story), question_id(question))) in letters:
                raise letter.error("is given twice; keep one")
            if isinstance(letter.value, dict | list):
                raise letter.error(f"should be a letter, as in {_EXAMPLE}")
            letters[place] = letter
    return letters


@dataclass(frozen=True)
class AnswerNotes:
    """A submission may hold only letters, so the rest is kept beside it, under the hash of its bytes."""

    workflow: str | None = None  # It is named only if it samples.
    fell_back: list[Place] = field(default_factory=list)  # `direct` answered these in the workflow's place.
    trained_on: list[str] = field(default_factory=list)  # The model or the verifier has seen these stories.


def mostly_fell_back(fallbacks: int, questions: int) -> bool:
    """Such a workflow has failed: its score is more that of `direct` than its own."""
    return 2 * fallbacks > questions


def read_notes(predictions: Path) -> AnswerNotes:
    return _read_all_notes(predictions).get(_hash_file(predictions), AnswerNotes())


def save_notes(predictions: Path, notes: AnswerNotes) -> None:
    """The entries for other bytes stay, for predictions that were moved aside."""
    if notes != read_notes(predictions):
        by_hash = _read_all_notes(predictions) | {_hash_file(predictions): notes}
        write_record(predictions.with_suffix(_NOTES_SUFFIX), by_hash)


def _read_all_notes(predictions: Path) -> dict[str, AnswerNotes]:
    file = predictions.with_suffix(_NOTES_SUFFIX)
    return read_record(file, dict[str, AnswerNotes]) if file.exists() else {}


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
