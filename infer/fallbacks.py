"""Which answers came from `direct`, since no sample of the workflow gave one.

A submission may hold nothing but letters, so this is kept in a file beside it, under the hash of its bytes.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from explore.infer.answer_key import Place
from explore.system.files import read_record, write_record


@dataclass(frozen=True)
class Fallbacks:
    """`questions` are named as in the predictions."""

    workflow: str
    questions: list[Place]


def mostly_fell_back(fallbacks: int, questions: int) -> bool:
    """Such a workflow has failed: its score is more that of `direct` than its own."""
    return 2 * fallbacks > questions


def read_fallbacks(predictions: Path) -> Fallbacks | None:
    """None if no workflow that can fall back is known to have written these predictions."""
    return _recorded(predictions).get(_hash(predictions))


def save_fallbacks(predictions: Path, fallbacks: Fallbacks | None) -> None:
    """The entries for other bytes stay, for predictions that were moved aside."""
    recorded = _recorded(predictions)
    earlier = recorded.pop(_hash(predictions), None)
    if fallbacks != earlier:
        write_record(_beside(predictions), recorded | ({_hash(predictions): fallbacks} if fallbacks else {}))


def _recorded(predictions: Path) -> dict[str, Fallbacks]:
    file = _beside(predictions)
    return read_record(file, dict[str, Fallbacks]) if file.exists() else {}


def _beside(predictions: Path) -> Path:
    return predictions.with_suffix(".fallbacks.json")


def _hash(predictions: Path) -> str:
    return hashlib.sha256(predictions.read_bytes()).hexdigest()
