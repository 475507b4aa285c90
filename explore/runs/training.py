"""What the training stage stores, and where."""

from dataclasses import dataclass, field
from pathlib import Path

from explore.system.files import read_record

DATA_HASH = "the training data's hash"


@dataclass(frozen=True)
class TooLong:
    story: str
    question: str
    source: str
    tokens: int


@dataclass(frozen=True)
class DataReport:
    """`examples` counts questions by their source. A row may hold many.

    `shares` are the sources' parts of the loss. Of its stories' published-style questions, it asks `asked` of
    `askable`, with any options. A composed item does not count. All figures are of one epoch, and the
    data has the rows of so many `epochs`. Of its stories, `written_stories` are from `explore stories`.
    """

    stories: int
    rows: int
    tokens: int
    cutoff: int
    examples: dict[str, int]
    too_long: tuple[TooLong, ...]
    shares: dict[str, float] = field(default_factory=dict)
    asked: int = 0
    askable: int = 0
    has_shared_rows: bool = False
    epochs: int = 1
    written_stories: int = 0


@dataclass(frozen=True)
class TrainingFiles:
    """The training stage's folder in a run."""

    run_folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.run_folder.absolute() / "train" / name

    @property
    def model(self) -> Path:
        """The tuned model's folder, which appears only once it is whole."""
        return self / "model"

    @property
    def output(self) -> Path:
        return self / "output"

    @property
    def report(self) -> Path:
        return self / "data.json"

    def read_report(self) -> DataReport:
        return read_record(self.report, DataReport)
