"""Which of a stage's replies came after the last good check of the weights.

A marker file has the time at which that check began. Times are the file system's own, so this holds across
machines, and for a process that was killed.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from explore.files import unused

log = logging.getLogger(__name__)

_REPLIES = ("replies", "repairs/replies", "target/replies")


@dataclass(frozen=True)
class Unchecked:
    run: Path
    stage: str

    @property
    def _marker(self) -> Path:
        return self.run / self.stage / ".checked"

    def begin(self) -> None:
        self._marker.parent.mkdir(parents=True, exist_ok=True)
        if not self._marker.exists():
            self._marker.touch()

    @contextmanager
    def checking(self) -> Iterator[None]:
        (draft := self._marker.with_name(".checking")).touch()
        yield
        draft.replace(self._marker)

    def end(self) -> None:
        """After a last good check."""
        self._marker.unlink(missing_ok=True)

    def set_aside(self) -> None:
        """Moves those stories' replies and results away, so that a rerun does them afresh."""
        if not self._marker.exists():
            return
        since, aside = self._marker.stat().st_mtime_ns, unused(self.run / "doubted")
        logs = (file for folder in _REPLIES for file in (self.run / self.stage / folder).glob("*.jsonl"))
        names = {file.stem for file in logs if file.stat().st_mtime_ns >= since and file.stat().st_size}
        # Results go first. If this is cut short, the replies that are left still mark their stories.
        for stage in ("prose", "judge", "search") if self.stage == "search" else (self.stage,):
            for pattern in ("stories/{}.json", *(f"{folder}/{{}}.jsonl" for folder in _REPLIES)):
                for file in (Path(stage, pattern.format(name)) for name in names):
                    if (self.run / file).exists():
                        (aside / file).parent.mkdir(parents=True, exist_ok=True)
                        (self.run / file).rename(aside / file)
        self.end()
        if names:
            log.warning(
                "Other weights may have answered on %d stories. They are now in %s.", len(names), aside
            )
