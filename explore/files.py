"""Reading text however it was saved, and writing files so that they are whole or absent."""

import codecs
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from explore.errors import DataError, ExploreError


def read_utf8(path: Path) -> bytes:
    """A text file's content as UTF-8 with no byte-order mark; UTF-16 and UTF-32 are converted."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(str(path), "", f"cannot be read ({error.strerror})") from error
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8"):
        return data.removeprefix(codecs.BOM_UTF8)
    return decode(data, str(path), encoding).encode()


def decode(data: bytes, file: str, encoding: str = "utf-8") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not valid {encoding.upper()}; save the file as UTF-8"
        raise DataError(file, "", cause) from error


def check_writable(path: Path) -> None:
    """Makes the file's folder if need be."""
    # /dev/stdout can lead to a plain file, which a rename would take away from under the shell.
    is_stream = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if is_stream or (path.exists() and not path.is_file()):
        raise ExploreError(f"{path} is a folder or a device. Give the name of a file to write.")
    folder = path.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ExploreError(f"Cannot write in {folder}. Change its permissions, or choose another place.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once the block has ended without an error."""
    check_writable(path)
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A folder that appears as `out` only when it is complete. It never replaces anything."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExploreError(f"{out} already exists and is not an empty folder. Choose another --out.")
    draft = out.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(out.resolve())
    finally:
        shutil.rmtree(draft, ignore_errors=True)
