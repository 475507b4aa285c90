"""Model replies on disk: one append-only file for each story.

Plain files are safe on NFS, where SQLite's locking is not, and memory holds only the stories in progress.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from explore.models.protocol import Completion, Score
from explore.models.wrappers import Reply

log = logging.getLogger(__name__)

_LINE = msgspec.json.Decoder(tuple[str, dict[str, object]])


class _Spent(msgspec.Struct):
    tokens: int = 0


_SPENT = msgspec.json.Decoder(tuple[str, _Spent])


class ReplyLog:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._replies: dict[str, Score | Completion] = {}
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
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
            except (msgspec.DecodeError, UnicodeDecodeError):
                log.warning("%s: line %d is damaged, so its prompt will be asked again.", file.name, number)

    def get(self, key: str, kind: type[Reply]) -> Reply | None:
        reply = self._replies.get(key)
        return reply if isinstance(reply, kind) else None

    def put(self, replies: Mapping[str, Score | Completion]) -> None:
        self._file.write(b"".join(msgspec.json.encode(entry) + b"\n" for entry in replies.items()))
        self._file.flush()
        self._replies |= replies


def usage_in(folder: Path) -> tuple[int, int]:
    """The number of stored replies under a folder, and their tokens. It only reads."""
    replies = tokens = 0
    for path in folder.glob("**/*.jsonl"):
        spent = _spent(path.read_bytes())
        replies += len(spent)
        tokens += sum(each.tokens for _, each in spent)
    return replies, tokens


def _spent(lines: bytes) -> list[tuple[str, _Spent]]:
    """Damaged lines are passed over."""
    try:
        return _SPENT.decode_lines(lines)
    except (msgspec.DecodeError, UnicodeDecodeError):
        each = lines.splitlines()
        return [entry for line in each for entry in _spent(line)] if len(each) > 1 else []


@contextmanager
def open_replies(path: Path) -> Iterator[ReplyLog]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        yield ReplyLog(file)
