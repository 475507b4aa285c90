"""Model replies on disk: one append-only file for each story.

Plain files are safe on NFS, where SQLite's locking is not, and memory holds only the stories in progress.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import msgspec

from explore.models.allowance import Reply
from explore.models.protocol import Basis, Completion, Score
from explore.system.files import naming

log = logging.getLogger(__name__)

_DAMAGED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LINE = msgspec.json.Decoder(tuple[str, dict[str, object]])


class _Spent(msgspec.Struct):
    tokens: int = 0
    basis: Basis = "exact"


_SPENT = msgspec.json.Decoder(tuple[str, _Spent])


class ReplyLog:
    """`sizes` gets the log's size and time after each write, so that later writes can be taken back."""

    def __init__(self, file: BinaryIO, sizes: BinaryIO | None = None) -> None:
        self._file, self._sizes = file, sizes
        self._replies: dict[str, Score | Completion] = {}
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        self._note_size(file.tell() - len(torn))
        if torn:
            file.truncate(file.tell() - len(torn))
        for number, line in enumerate(lines, 1):
            try:
                key, fields = _LINE.decode(line)
                reply = (
                    msgspec.convert(fields, Completion)
                    if "text" in fields
                    else msgspec.convert(fields, Score)
                )
                self._replies.setdefault(key, reply)
            except _DAMAGED:
                log.warning("%s: line %d is damaged, so its prompt will be asked again.", file.name, number)

    def get(self, key: str, kind: type[Reply]) -> Reply | None:
        reply = self._replies.get(key)
        return reply if isinstance(reply, kind) else None

    def put(self, replies: Mapping[str, Score | Completion]) -> None:
        _append(self._file, b"".join(msgspec.json.encode(entry) + b"\n" for entry in replies.items()))
        self._note_size(self._file.tell())
        self._replies |= replies

    def _note_size(self, size: int) -> None:
        if self._sizes and size:
            _append(self._sizes, b"%d %d\n" % (size, os.fstat(self._file.fileno()).st_mtime_ns))


def _append(file: BinaryIO, data: bytes) -> None:
    """The file has no buffer, which would fail a second time as it is closed. So a write may be partial."""
    with naming(Path(file.name)):
        while data:
            data = data[file.write(data) :]


def sizes_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.sizes")


def size_before(path: Path, time_ns: int) -> int:
    """The size that a log is known to have had before that time."""
    *lines, _ = sizes_of(path).read_bytes().split(b"\n") if sizes_of(path).exists() else [b""]
    entries = (tuple(map(int, line.split())) for line in lines)
    return max((size for size, *_, time in entries if time < time_ns), default=0)


def usage_in(folder: Path) -> tuple[int, int]:
    """The number of stored replies under a folder, and their tokens. It only reads."""
    bases, tokens = bases_in(folder)
    return bases.total(), tokens


def bases_in(folder: Path) -> tuple[Counter[Basis], int]:
    """As `usage_in`, with the replies counted by what they rest on."""
    bases, tokens = Counter[Basis](), 0
    for path in folder.glob("**/*.jsonl"):
        spent = _spent(path.read_bytes())
        bases.update(each.basis for _, each in spent)
        tokens += sum(each.tokens for _, each in spent)
    return bases, tokens


def _spent(lines: bytes) -> list[tuple[str, _Spent]]:
    """Damaged lines are passed over."""
    try:
        return _SPENT.decode_lines(lines)
    except _DAMAGED:
        each = lines.splitlines()
        return [entry for line in each for entry in _spent(line)] if len(each) > 1 else []


@contextmanager
def open_replies(path: Path, keeps_sizes: bool = False) -> Iterator[ReplyLog]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        path.open("a+b", buffering=0) as file,
        sizes_of(path).open("ab", buffering=0) if keeps_sizes else nullcontext() as sizes,
    ):
        yield ReplyLog(file, sizes)
