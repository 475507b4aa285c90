"""What a score must say about predictions, beyond their letters.

A submission may hold nothing but letters, so this is kept in a file beside it, under the hash of its bytes.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from explore.infer.answer_key import Place
from explore.system.files import read_record, write_record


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
