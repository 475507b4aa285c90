"""A submission file, with a note beside it of what gave its answers. Only a better one replaces it."""

import hashlib
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

from explore.infer.notes import read_notes, save_notes
from explore.infer.scoring import Accuracy
from explore.system.files import read_record, write_record
from explore.system.outputs import write_output

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """`game` is a path from the file's folder. `questions` is a hash of the valid and test questions."""

    round: int | str
    workflow: str
    valid: Accuracy
    questions: str
    game: str = ""
    sha256: str = ""


def copy_answers(source: Path, copy: Path, keep: bool | None = None) -> None:
    write_output(copy, source.read_bytes(), keep)
    save_notes(copy, read_notes(source))


@dataclass(frozen=True)
class Submission:
    file: Path
    game: Path

    def source(self) -> Source | None:
        """None if there is no file, or it is not the one that the note describes."""
        if not (self.file.is_file() and self._note.is_file()):
            return None
        source = read_record(self._note, Source)
        return source if source.sha256 == hashlib.sha256(self.file.read_bytes()).hexdigest() else None

    def own_source(self) -> Source | None:
        """If the file is from this game."""
        return source if (source := self.source()) and source.game == self._game else None

    def is_beaten_by(self, offered: Source) -> bool:
        standing = self.source()
        if standing is None or standing.questions != offered.questions:
            return True
        return offered.valid.accuracy.mean > standing.valid.accuracy.mean

    def offer(self, file: Path, offered: Source) -> None:
        if not self.is_beaten_by(offered):
            return
        standing, answers = self.source(), file.read_bytes()
        is_foreign = standing is None or standing.questions != offered.questions
        copy_answers(
            file, self.file, keep=is_foreign and self.file.exists() and self.file.read_bytes() != answers
        )
        digest = hashlib.sha256(answers).hexdigest()
        write_record(self._note, replace(offered, game=self._game, sha256=digest))
        log.info("%s now holds round %s's answers, by '%s'.", self.file, offered.round, offered.workflow)

    def withdraw(self, number: int | str, workflow: str) -> None:
        """Lets any answers replace those of a workflow that has since been found to fail."""
        if (source := self.own_source()) and (source.round, source.workflow) == (number, workflow):
            self._note.unlink()

    def of_workflow(self, workflow: str) -> Path:
        return self.file.with_stem(f"{self.file.stem}-{workflow}")

    @property
    def _note(self) -> Path:
        return self.file.with_suffix(".source.json")

    @property
    def _game(self) -> str:
        return os.path.relpath(self.game.resolve(), self.file.resolve().parent)
