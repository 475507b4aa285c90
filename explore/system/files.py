"""Names and writes files, so that each is whole or absent and none of the user's is lost.

An output, which is a file that the user names, is replaced only if we wrote it, byte for byte. To know our
own, we keep a hash of each one's name and content in the user's state folder, since a note beside the file
would litter its folder. Without that record, a file is taken for the user's, and is moved aside.
"""

import errno
import hashlib
import json
import logging
import os
import re
import shutil
import unicodedata
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO, TypeVar

import filelock
import msgspec

from explore.core.errors import DataError, ExploreError
from explore.system.reading import read_utf8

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
# A home that is unknown or cannot be written costs only a needless backup.
_NO_HOME = (OSError, RuntimeError)
_LONGEST_BYTES, _KEPT_CHARACTERS = 200, 40
_PLAIN = re.compile(r"[a-z0-9_-]+")
_UNSAFE = re.compile(r'^[. ]|[. ]$|[\x00-\x1f\x7f-\x9f/\\:*?"<>|]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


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
def name_in_errors(path: Path, draft: Path | None = None) -> Iterator[None]:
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
        with name_in_errors(path, draft):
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
    with name_in_errors(copy), source.open("rb") as original, _create_like(source, copy) as file:
        shutil.copyfileobj(original, file)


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
    log.warning("Moved the earlier %s to %s.", path, path.rename(find_unused_path(path.with_suffix(".old"))))


def find_unused_path(prefix: Path) -> Path:
    """Returns the first of PREFIX1, PREFIX2 and so on that does not exist."""
    names = (prefix.with_name(f"{prefix.name}{number}") for number in count(1))
    return next(name for name in names if not name.exists())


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


def write_lines_output(path: Path, values: Sequence[object]) -> None:
    """Writes JSON Lines. Our own file is moved aside too if lines would be lost, as after a lower limit."""
    lines = [msgspec.json.encode(value) for value in values]
    loses_lines = path.is_file() and not set(path.read_bytes().splitlines()) <= set(lines)
    with output_file(path, keep=loses_lines or None) as file:
        file.writelines(line + b"\n" for line in lines)


def copy_in_place(source: Path, path: Path, backups: Path) -> None:
    """Overwrites a file whose folder is read-only. If it is not ours, it is first copied to `backups`."""
    _note_as_ours(source, path.resolve().name)
    if not _is_replaceable(path.resolve()):
        copy_file(path, backup := find_unused_path(backups / f"{path.stem}.old"))
        log.warning("Moved the earlier %s to %s.", path, backup)
    with name_in_errors(path), source.open("rb") as new, path.open("wb") as file:
        shutil.copyfileobj(new, file)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yields a folder that appears as `out` only when it is complete. It never replaces anything."""
    refuse_read_only(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExploreError(f"{out} already exists and is not an empty folder. Choose another --out.")
    (target := out.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with _sole_draft(target) as draft, name_in_errors(out, draft):
        draft.mkdir()
        _keep_mode(target, draft)
        yield draft
        draft.replace(target)


def file_name(name: str) -> str:
    """Returns a name that no other id gets, even where case is ignored. Stored runs depend on it."""
    return name if _PLAIN.fullmatch(name) and _is_safe_name(name) else _add_hash(name)


def is_hashed(name: str) -> bool:
    """Tells whether a name from `file_name` differs from its id."""
    return "+" in name


def folder_names(names: Collection[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Names a folder for each id. The name is read back as the id, so it differs only where it must.

    `taken` are the names of other files in the same place.
    """
    uses = Counter(_fold_name(name) for name in (*set(names), *taken))
    return {
        name: name if _is_safe_name(name) and uses[_fold_name(name)] == 1 else _add_hash(name)
        for name in names
    }


def _written_and_resolved(path: Path) -> set[Path]:
    return {Path(os.path.normpath(path.absolute())), path.resolve()}


@contextmanager
def _create_like(original: Path, new: Path) -> Iterator[BinaryIO]:
    with open(new, "wb", opener=partial(os.open, mode=0o600 if original.exists() else 0o666)) as file:
        _keep_mode(original, new)
        yield file


def _keep_mode(original: Path, new: Path) -> None:
    """Copies the mode, the group and the owner as far as we may. Some file systems have none of them."""
    if original.exists():
        before = original.stat()
        with suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
        with suppress(OSError):
            shutil.copymode(original, new)


@contextmanager
def _sole_draft(target: Path) -> Iterator[Path]:
    """A target's draft always has the same name, so a rerun removes the one that a killed command left."""
    draft = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.tmp")
    lock = filelock.FileLock(lock_file := draft.with_suffix(".lock"), timeout=0)
    try:
        with name_in_errors(target, lock_file):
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


def _is_safe_name(name: str) -> bool:
    has_safe_length = 0 < len(name.encode()) <= _LONGEST_BYTES
    return has_safe_length and not (_UNSAFE.search(name) or _WINDOWS_DEVICE.match(name))


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _add_hash(name: str) -> str:
    legible = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_KEPT_CHARACTERS]
    return f"{legible or 'id'}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"
