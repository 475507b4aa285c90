"""Which of a stage's replies came after the last good check of a server's weights.

A marker file has the time at which that check began, and each reply log has a list of its sizes by time.
Times are the file system's own, so this holds across machines, and for a process that was killed.
"""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from explore.runs.reply_cache import size_before, sizes_of
from explore.system.files import naming, unused

log = logging.getLogger(__name__)

_REPLIES = ("replies", "repairs/replies", "target/replies")
_MARKER = ".checked"
# Version 0.1 left an empty marker, and left one for a model in-process too.
_SERVED = b"served"


def is_checked(run: Path, stage: str) -> bool:
    """Whether a server's weights are being checked for this stage, or for the one that it is part of."""
    return any((run / each / _MARKER).exists() for each in (stage, Path(stage).parent))


@dataclass(frozen=True)
class UncheckedReplies:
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
        with naming(draft := self._marker.with_name(".checking")):
            draft.write_bytes(_SERVED)
        yield
        draft.replace(self._marker)

    def end(self) -> None:
        """After a last good check."""
        self._marker.unlink(missing_ok=True)
        for folder in _REPLIES:
            for file in (self.run / self.stage / folder).glob(sizes_of(Path("*")).name):
                file.unlink()

    def settle(self) -> None:
        """Before a stage resumes. Nothing shows which weights answered between its last check and its end."""
        if self._marker.exists() and self._marker.read_bytes() == _SERVED:
            self.set_aside()

    def set_aside(self) -> None:
        """Moves those replies away, with their stories' results, so that a rerun asks them afresh."""
        if not self._marker.exists():
            return
        since, aside = self._marker.stat().st_mtime_ns, unused(self.run / "doubted")
        late = [file for file in self._logs() if file.stat().st_mtime_ns >= since and file.stat().st_size]
        # Results go first. If this is cut short, the replies that are left still mark their stories.
        for name in (names := {file.stem for file in late}):
            for file in self._made_from(name):
                (self.run / file).rename(_new(aside / file))
        for file in late:
            shutil.copyfile(file, _new(aside / file.relative_to(self.run)))
            os.truncate(file, size_before(file, since))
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


def _new(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
