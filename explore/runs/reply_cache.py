"""Model replies on disk, in one append-only file for each story, and which of them can be trusted.

Plain files are safe on NFS, where SQLite's locking is not, and memory holds only the stories in progress.

A reply that came after the last good check of a server's weights is in doubt. A marker file has the time at
which that check began, and each reply log has a list of its sizes by time. Times are the file system's own,
so this holds across machines, and for a process that was killed.
"""

import logging
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from explore.models.protocol import Basis, Completion, Score
from explore.models.wrappers import ReplyT
from explore.system.files import find_unused_path, name_in_errors

log = logging.getLogger(__name__)


_DAMAGED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LINE = msgspec.json.Decoder(tuple[str, dict[str, object]])
_REPLIES = ("replies", "repairs/replies", "target/replies")
_MARKER = ".checked"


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
                kind: type[Score | Completion] = Completion if "text" in fields else Score
                self._replies.setdefault(key, msgspec.convert(fields, kind))
            except _DAMAGED:
                log.warning("%s: line %d is damaged, so its prompt will be asked again.", file.name, number)

    def get(self, key: str, kind: type[ReplyT]) -> ReplyT | None:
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
    with name_in_errors(Path(file.name)):
        while data:
            data = data[file.write(data) :]


def _sizes_file(path: Path) -> Path:
    return path.with_name(f".{path.stem}.sizes")


def _size_before(path: Path, time_ns: int) -> int:
    """The size that a log is known to have had before that time."""
    *lines, _ = _sizes_file(path).read_bytes().split(b"\n") if _sizes_file(path).exists() else [b""]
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
        spent = _read_spent(path.read_bytes())
        bases.update(reply.basis for _, reply in spent)
        tokens += sum(reply.tokens for _, reply in spent)
    return bases, tokens


def _read_spent(lines: bytes) -> list[tuple[str, _Spent]]:
    """Damaged lines are passed over."""
    try:
        return _SPENT.decode_lines(lines)
    except _DAMAGED:
        parts = lines.splitlines()
        return [entry for line in parts for entry in _read_spent(line)] if len(parts) > 1 else []


@contextmanager
def open_replies(path: Path, keeps_sizes: bool = False) -> Iterator[ReplyLog]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        path.open("a+b", buffering=0) as file,
        _sizes_file(path).open("ab", buffering=0) if keeps_sizes else nullcontext() as sizes,
    ):
        yield ReplyLog(file, sizes)


def is_checked(run: Path, stage: str) -> bool:
    """Whether a server's weights are being checked for this stage, or for the one that it is part of."""
    return any((run / folder / _MARKER).exists() for folder in (stage, Path(stage).parent))


@dataclass(frozen=True)
class UncheckedReplies:
    """A stage's replies since the last check. If it was killed, nothing shows which weights gave them."""

    run: Path
    stage: str

    @property
    def _marker(self) -> Path:
        return self.run / self.stage / _MARKER

    def begin(self) -> None:
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        with self.checking():
            pass

    @contextmanager
    def checking(self) -> Iterator[None]:
        with name_in_errors(draft := self._marker.with_name(".checking")):
            draft.write_bytes(b"served")  # Writing sets the time, even of a draft that was left.
        yield
        draft.replace(self._marker)

    def end(self) -> None:
        """Forgets the doubt, after a last good check."""
        self._marker.unlink(missing_ok=True)
        for folder in _REPLIES:
            for file in (self.run / self.stage / folder).glob(_sizes_file(Path("*")).name):
                file.unlink()

    def set_aside(self) -> None:
        """Moves the replies in doubt away, with their stories' results, so that a rerun asks them afresh."""
        if not self._marker.exists():
            return
        since, aside = self._marker.stat().st_mtime_ns, find_unused_path(self.run / "doubted")
        late = [file for file in self._logs() if file.stat().st_mtime_ns >= since and file.stat().st_size]
        # Results go first. If this is cut short, the replies that are left still mark their stories.
        for name in (names := {file.stem for file in late}):
            for file in self._made_from(name):
                (self.run / file).rename(_make_parent(aside / file))
        for file in late:
            shutil.copyfile(file, _make_parent(aside / file.relative_to(self.run)))
            os.truncate(file, _size_before(file, since))
        self.end()
        if names:
            log.warning(
                "The last start ended before it could check that the weights were unchanged. So its last "
                "replies on %d stories will be asked for again. The old ones are in %s.",
                len(names),
                aside,
            )

    def _logs(self) -> Iterator[Path]:
        return (file for folder in _REPLIES for file in (self.run / self.stage / folder).glob("*.jsonl"))

    def _made_from(self, story: str) -> list[Path]:
        later = ("prose", "judge") if self.stage == "search" else ()
        files = [Path(stage, "stories", f"{story}.json") for stage in (*later, self.stage)]
        files += [Path(stage, folder, f"{story}.jsonl") for stage in later for folder in _REPLIES]
        return [file for file in files if (self.run / file).exists()]


def _make_parent(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
