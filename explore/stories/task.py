"""The folder in which users are handed the task, with its models, stories and training script."""

from pathlib import Path

from explore.system.files import is_read_only, is_task, refuse_read_only

DATA_FILE = "training_data.jsonl"


class TaskFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.checkpoints = root / "data" / "checkpoints"
        self.workspace = root / "data" / "datasets"
        self.outputs = root / "data" / "outputs"
        self.checkout = root / "task" / "repositories" / "LLaMA-Factory"
        self.scripts = root / "task" / "scripts"
        self.script = self.scripts / "training.sh"
        self.config = self.scripts / "training_config.yaml"
        # This is the one file of the checkout that may be written.
        self.trained_file = self.checkout / "data" / DATA_FILE
        self.data_files = (self.workspace / DATA_FILE, self.trained_file)

    def is_read_only(self, path: Path) -> bool:
        return is_read_only(path, self.root)

    def refuse_read_only(self, path: Path) -> None:
        refuse_read_only(path, self.root)


def task_at(path: Path) -> TaskFolder | None:
    return TaskFolder(path.absolute()) if is_task(path) else None
