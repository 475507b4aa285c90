"""The parts of the task's folder in which no command may write. `stories/task.py` has the other parts."""

import os
from contextlib import suppress
from pathlib import Path

from explore.core.errors import ExploreError

_READ_ONLY = (
    "data/checkpoints",
    "data/datasets/reference",
    "data/datasets/valid",
    "data/datasets/test",
    "task/repositories/LLaMA-Factory",
    "task/scripts/training.sh",
)


def is_task(root: Path) -> bool:
    with suppress(PermissionError):  # A folder above ours may hold other people's data.
        return (root / "data" / "datasets" / "train").is_dir()
    return False


def is_read_only(path: Path, root: Path) -> bool:
    """Links count both by where they are and by where they lead."""
    places = [*(root / name for name in _READ_ONLY), *root.glob("data/checkpoints/*")]
    return any(form.is_relative_to(place.resolve()) for form in _forms(path) for place in places)


def refuse_read_only(path: Path, *roots: Path) -> None:
    """Besides `roots`, it considers any task that the path lies in."""
    around = {folder for form in _forms(path) for folder in (form, *form.parents)}
    for root in (*roots, *filter(is_task, sorted(around))):
        if is_read_only(path, root):
            outputs = root / "data" / "outputs"
            raise ExploreError(f"{path} is in a read-only part of the task. Choose a place in {outputs}.")


def _forms(path: Path) -> set[Path]:
    return {Path(os.path.normpath(path.absolute())), path.resolve()}
