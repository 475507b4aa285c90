"""Model replies on disk: one append-only file for each story.

Plain files are safe on NFS, where SQLite's locking is not, and memory holds only the stories in progress.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from explore.models.protocol import Score

log = logging.getLogger(__name__)

_LINE = msgspec.json.Decoder(tuple[str, Score])


class ReplyLog:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._scores: dict[str, Score] = {}
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        if torn:
            file.truncate(file.tell() - len(torn))
        for number, line in enumerate(lines, 1):
            try:
                self._scores.setdefault(*_LINE.decode(line))
            except (msgspec.DecodeError, UnicodeDecodeError):
                log.warning("%s: line %d is damaged, so its prompt will be scored again.", file.name, number)

    def get(self, key: str) -> Score | None:
        return self._scores.get(key)

    def put(self, scores: dict[str, Score]) -> None:
        self._file.write(b"".join(msgspec.json.encode(entry) + b"\n" for entry in scores.items()))
        self._file.flush()
        self._scores |= scores


@contextmanager
def open_replies(path: Path) -> Iterator[ReplyLog]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        yield ReplyLog(file)
