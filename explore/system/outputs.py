"""Writes the files and folders that users name. A file is replaced only if we wrote it, byte for byte.

To know them, we keep a hash of each one's name and content in the user's state folder, since a note beside
the file would litter its folder. Without that record, a file is taken for the user's, and is moved aside.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock
import msgspec

from explore.core.errors import ExploreError
from explore.system.files import (
    check_writable,
    copy_file,
    keep_mode,
    move_aside,
    naming,
    refuse_read_only,
    replacing,
    unused,
)

log = logging.getLogger(__name__)

# A home that is unknown or cannot be written costs only a needless backup.
_NO_HOME = (OSError, RuntimeError)


@contextmanager
def output_file(path: Path, keep: bool | None = None) -> Iterator[BinaryIO]:
    """Works like `replacing`, but moves the earlier file aside unless it is ours.

    `keep` is True where ours holds results that would be lost, and False where nothing can be lost.
    """
    check_writable(path)
    target = path.resolve()
    with _sole_draft(target) as draft, replacing(target, draft) as file:
        yield file
        file.flush()
        _note_as_ours(draft, target.name)
        if target.exists() and (not _is_replaceable(target) if keep is None else keep):
            move_aside(path)


def write_output(path: Path, content: bytes, keep: bool | None = None) -> None:
    with output_file(path, keep) as file:
        file.write(content)


def write_json_output(path: Path, value: object, keep: bool | None = None) -> None:
    write_output(path, json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n", keep)


def write_keeping(path: Path, values: Sequence[object]) -> None:
    """Writes JSON Lines. Our own file is moved aside too if lines would be lost, as after a lower limit."""
    lines = [msgspec.json.encode(value) for value in values]
    loses_lines = path.is_file() and not set(path.read_bytes().splitlines()) <= set(lines)
    with output_file(path, keep=loses_lines or None) as file:
        file.writelines(line + b"\n" for line in lines)


def copy_in_place(source: Path, path: Path, backups: Path) -> None:
    """Overwrites a file whose folder is read-only. If it is not ours, it is first copied to `backups`."""
    _note_as_ours(source, path.resolve().name)
    if not _is_replaceable(path.resolve()):
        copy_file(path, backup := unused(backups / f"{path.stem}.old"))
        log.warning("Moved the earlier %s to %s.", path, backup)
    with naming(path), source.open("rb") as new, path.open("wb") as file:
        shutil.copyfileobj(new, file)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yields a folder that appears as `out` only when it is complete. It never replaces anything."""
    refuse_read_only(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExploreError(f"{out} already exists and is not an empty folder. Choose another --out.")
    (target := out.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with _sole_draft(target) as draft, naming(out, draft):
        draft.mkdir()
        keep_mode(target, draft)
        yield draft
        draft.replace(target)


@contextmanager
def _sole_draft(target: Path) -> Iterator[Path]:
    """A target's draft always has the same name, so a rerun removes the one that a killed command left."""
    draft = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.tmp")
    lock = filelock.FileLock(lock_file := draft.with_suffix(".lock"), timeout=0)
    try:
        with naming(target, lock_file):
            lock.acquire()
    except filelock.Timeout:
        raise ExploreError(f"Another process is writing {target}. Wait, or choose another place.") from None
    try:
        _remove_draft(draft)
        yield draft
    finally:
        _remove_draft(draft)
        lock_file.unlink(missing_ok=True)
        lock.release()


def _remove_draft(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft)
    draft.unlink(missing_ok=True)


def _is_replaceable(path: Path) -> bool:
    if not (path.exists() and path.stat().st_size):
        return True
    with suppress(*_NO_HOME):
        return _ownership_record(path, path.name).exists()
    return False


def _note_as_ours(content: Path, name: str) -> None:
    with suppress(*_NO_HOME):
        (record := _ownership_record(content, name)).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        record.touch()


def _ownership_record(content: Path, name: str) -> Path:
    with content.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(os.fsencode(name) + b"/"))
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "explore" / "written" / digest.hexdigest()
