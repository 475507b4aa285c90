"""The folder in which users are handed the task, with its models, stories and training script."""

from dataclasses import dataclass
from pathlib import Path

from explore.system import files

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
        return files.is_read_only(path, self.root)

    def refuse_read_only(self, path: Path) -> None:
        files.refuse_read_only(path, self.root)


def task_at(path: Path) -> TaskFolder | None:
    return TaskFolder(path.absolute()) if files.is_task(path) else None
