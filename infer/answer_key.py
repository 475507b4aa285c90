"""Reads the right answers, and prediction files."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.questions.question import LETTERS, OTHER, question_id, state_in
from explore.questions.question_file import ChoiceQuestion, read_letter, read_question_file
from explore.questions.types import ALL_TYPES
from explore.stories import corpus
from explore.stories.json_fields import Field, read_json
from explore.stories.readers import READERS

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


def read_predictions(path: Path) -> dict[Place, str]:
    """A value that is not a letter is kept, and will be counted as wrong."""
    return {
        place: str(field.value).strip().casefold().rstrip(".)") for place, field in _letters(read_json(path))
    }


def read_key(path: Path, stories: Collection[str]) -> dict[Place, GoldAnswer]:
    """Of a workspace, the splits that any of `stories` belongs to."""
    is_json = path.is_file() and path.suffix.lower() not in (each.suffix for each in READERS.values())
    if is_json and _is_letter_file(file := read_json(path)):
        return _from_letters(file, path.with_name("test"))
    if not corpus.is_workspace(path):
        return _from_folder(path)
    splits = [
        split
        for split in (path / name for name in corpus.SPLITS)
        if any(corpus.story_id(folder.name) in stories for folder in split.glob("*/"))
    ]
    return {
        place: truth for split in splits or [path / "test"] for place, truth in _from_folder(split).items()
    }


def _from_folder(path: Path) -> dict[Place, GoldAnswer]:
    question_files = _question_files(path)
    key = {
        place: _truth(place, each.answer, each)
        for place, each in question_files.items()
        if each.answer is not None
    }
    if question_files and len(key) == len(question_files):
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
    question_files = _question_files(questions) if corpus.holds_trials(questions) else {}
    key = {}
    for place, field in _letters(file):
        entry = question_files.get(place)
        key[place] = _truth(place, read_letter(field, len(entry.options if entry else LETTERS)), entry)
    return key


def _question_files(path: Path) -> dict[Place, ChoiceQuestion]:
    fields = ((corpus.story_id(trial.id), trial.questions()) for trial in corpus.find_trials(path))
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


def _truth(place: Place, answer: int, entry: ChoiceQuestion | None) -> GoldAnswer:
    kind = type_of(place[1])
    if entry is None:
        return GoldAnswer(answer, kind)
    return GoldAnswer(answer, kind, len(entry.options), state_in(entry.question))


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
