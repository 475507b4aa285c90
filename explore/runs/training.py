"""What the training stage stores, and where."""

from dataclasses import dataclass
from pathlib import Path

from explore.runs.run import Run

DATA_HASH = "the training data's hash"


@dataclass(frozen=True)
class TooLong:
    story: str
    question: str
    source: str
    tokens: int


@dataclass(frozen=True)
class DataReport:
    """`examples` counts questions by their source. Under cloze a row holds many."""

    stories: int
    rows: int
    tokens: int
    cutoff: int
    examples: dict[str, int]
    too_long: tuple[TooLong, ...]


@dataclass(frozen=True)
class TrainingFiles:
    run: Run

    def __truediv__(self, name: str) -> Path:
        return self.run.path.absolute() / "train" / name

    @property
    def model(self) -> Path:
        """Appears only once it is whole."""
        return self / "model"

    @property
    def output(self) -> Path:
        return self / "output"

    @property
    def report(self) -> Path:
        return self / "data.json"
