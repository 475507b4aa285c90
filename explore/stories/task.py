"""The folder in which users are handed the task, with its models, stories and training script."""

from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError

DATA_FILE = "training_data.jsonl"


@dataclass(frozen=True)
class TaskFolder:
    root: Path

    @property
    def checkpoints(self) -> Path:
        return self.root / "data" / "checkpoints"

    @property
    def workspace(self) -> Path:
        return self.root / "data" / "datasets"

    @property
    def outputs(self) -> Path:
        return self.root / "data" / "outputs"

    @property
    def checkout(self) -> Path:
        return self.root / "task" / "repositories" / "LLaMA-Factory"

    @property
    def scripts(self) -> Path:
        return self.root / "task" / "scripts"

    @property
    def script(self) -> Path:
        return self.scripts / "training.sh"

    @property
    def config(self) -> Path:
        return self.scripts / "training_config.yaml"

    @property
    def trained_file(self) -> Path:
        """The one file of the checkout that may be written."""
        return self.checkout / "data" / DATA_FILE

    @property
    def data_files(self) -> tuple[Path, Path]:
        return self.workspace / DATA_FILE, self.trained_file

    def is_read_only(self, path: Path) -> bool:
        places = [self.checkpoints, *self.checkpoints.glob("*"), self.checkout, self.script]
        places += [self.workspace / split for split in ("reference", "valid", "test")]
        return any(path.resolve().is_relative_to(place.resolve()) for place in places)

    def refuse_read_only(self, path: Path) -> None:
        if self.is_read_only(path):
            raise ExploreError(f"{path} is in a read-only part of the task. Choose one in {self.outputs}.")


def task_at(path: Path) -> TaskFolder | None:
    task = TaskFolder(path.absolute())
    return task if (task.workspace / "train").is_dir() else None
