"""Reads text however it was saved, and writes files whole, though never in a task's read-only parts."""

import codecs
import errno
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from explore.core.errors import DataError, ExploreError

log = logging.getLogger(__name__)

# No command may write in these parts of the task's folder. `stories/task.py` has the other parts.
_READ_ONLY = (
    "data/checkpoints",
    "data/datasets/reference",
    "data/datasets/valid",
    "data/datasets/test",
    "task/repositories/LLaMA-Factory",
    "task/scripts/training.sh",
)

T = TypeVar("T")

MEGABYTE = 2**20
_LARGEST_FILE = 2048 * MEGABYTE
_DEEPEST = 50


def is_task(root: Path) -> bool:
    with suppress(PermissionError):  # A folder above ours may hold other people's data.
        return (root / "data" / "datasets" / "train").is_dir()
    return False


def is_read_only(path: Path, root: Path) -> bool:
    """Links count both by where they are and by where they lead."""
    places = [*(root / name for name in _READ_ONLY), *root.glob("data/checkpoints/*")]
    return any(
        form.is_relative_to(place.resolve()) for form in _written_and_resolved(path) for place in places
    )


def refuse_read_only(path: Path, *roots: Path) -> None:
    """Besides `roots`, it considers any task that the path lies in."""
    around = {folder for form in _written_and_resolved(path) for folder in (form, *form.parents)}
    for root in (*roots, *filter(is_task, sorted(around))):
        if is_read_only(path, root):
            outputs = root / "data" / "outputs"
            raise ExploreError(f"{path} is in a read-only part of the task. Choose a place in {outputs}.")


def read_utf8(path: Path, most: int = _LARGEST_FILE) -> bytes:
    """Returns a text file's content as UTF-8 with no byte-order mark.

    UTF-8 is not decoded here, so that a bad byte spoils only its own line or trial.
    """
    try:
        with path.open("rb") as file:
            check_size(size := os.fstat(file.fileno()).st_size, most, str(path))
            # A pipe has no size until it has been read.
            check_size(len(data := file.read() if size else file.read(most + 1)), most, str(path))
    except OSError as error:
        raise DataError(str(path), "", f"cannot be read ({error.strerror})") from error
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return decode(data, str(path), encoding).encode()


def read_text(path: Path, most: int = _LARGEST_FILE) -> str:
    return decode(read_utf8(path, most), str(path))


def check_size(size: int, most: int, file: str, field: str = "") -> None:
    if size > most:
        limit = f"{most // MEGABYTE:,} MB, the limit for its kind"
        raise DataError(file, field, f"is larger than {limit}; check that it is the right file")


def too_deep(file: str, field: str = "") -> DataError:
    cause = f"is nested more than {_DEEPEST} levels deep; check that it is the right file"
    return DataError(file, field, cause)


def is_too_deep(top: T, children: Callable[[list[T]], list[T]]) -> bool:
    """`children` gives the level below a level."""
    level, depth = [top], 0
    while depth <= _DEEPEST and (level := children(level)):
        depth += 1
    return depth > _DEEPEST


def decode(data: bytes, file: str, encoding: str = "utf-8") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {encoding.upper()}; save the file as UTF-8"
        raise DataError(file, "", cause) from error


def check_writable(path: Path) -> None:
    """Refuses a place that cannot be written, and makes the file's folder if need be."""
    refuse_unwritable(path)
    path.resolve().parent.mkdir(parents=True, exist_ok=True)


def refuse_unwritable(path: Path) -> None:
    # /dev/stdout can lead to a plain file, which a rename would take away from under the shell.
    is_stream = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if is_stream or (path.exists() and not path.is_file()):
        raise ExploreError(f"{path} is a folder or a device. Give the name of a file to write.")
    refuse_read_only(path)
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(folder))
    if not os.access(folder, os.W_OK):
        raise ExploreError(f"Cannot write in {folder}. Change its permissions, or choose another place.")


@contextmanager
def naming(path: Path, draft: Path | None = None) -> Iterator[None]:
    """Names `path` in an `OSError`. One from `write` has no name, and a draft's means nothing to a user."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # It would print as "[Errno None] None" once it has a file's name.
            # `copytree` gathers a cause for each file.
            cause = error.args[0][0][2] if error.args and isinstance(error.args[0], list) else error
            error.strerror, error.errno = str(cause), errno.EIO
        named = Path(str(error.filename or draft or path))
        if named.is_relative_to(draft or path):
            error.filename = str(path / named.relative_to(draft or path))
        raise


def remove_drafts(folder: Path) -> None:
    """Removes the files, at any depth, that a killed process was writing. Nothing else may be writing."""
    for draft in folder.rglob(f".{'[0-9a-f]' * 32}.tmp"):
        if draft.is_file():
            draft.unlink()


@contextmanager
def replacing(path: Path, draft: Path | None = None) -> Iterator[BinaryIO]:
    """Yields a file that takes the place and the mode of `path` when the block ends without an error."""
    check_writable(path)
    path = path.resolve()
    draft = draft or path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with naming(path, draft):
            with _create_like(path, draft) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def copy_file(source: Path, copy: Path) -> None:
    """Copies with the source's mode. `shutil.copy` would let others read the copy until it is whole."""
    check_writable(copy)
    with naming(copy), source.open("rb") as original, _create_like(source, copy) as file:
        shutil.copyfileobj(original, file)


def keep_mode(original: Path, new: Path) -> None:
    """Copies the mode, the group and the owner as far as we may. Some file systems have none of them."""
    if original.exists():
        before = original.stat()
        with suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
        with suppress(OSError):
            shutil.copymode(original, new)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_record(path: Path, kind: type[T], remedy: str = "delete it and rerun to make it again") -> T:
    """Reads a file of our own making."""
    try:
        return msgspec.json.decode(read_utf8(path), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(str(path), "", f"is damaged ({error}); {remedy}") from error


def write_record(path: Path, record: object) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def write_lines(path: Path, values: Iterable[object]) -> None:
    """Writes JSON Lines."""
    with replacing(path) as file:
        file.writelines(msgspec.json.encode(value) + b"\n" for value in values)


def move_aside(path: Path) -> None:
    """Of a link, it moves the file that the link leads to, since that file would be written."""
    path = path.resolve() if path.is_symlink() else path
    log.warning("Moved the earlier %s to %s.", path, path.rename(unused(path.with_suffix(".old"))))


def unused(prefix: Path) -> Path:
    """Returns the first of PREFIX1, PREFIX2 and so on that does not exist."""
    names = (prefix.with_name(f"{prefix.name}{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _written_and_resolved(path: Path) -> set[Path]:
    return {Path(os.path.normpath(path.absolute())), path.resolve()}


@contextmanager
def _create_like(original: Path, new: Path) -> Iterator[BinaryIO]:
    with open(new, "wb", opener=partial(os.open, mode=0o600 if original.exists() else 0o666)) as file:
        keep_mode(original, new)
        yield file
