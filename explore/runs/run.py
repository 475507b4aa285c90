"""A run directory: its lock, its manifest, and where each stage keeps its replies and results."""

import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import filelock

from explore.core.errors import DataError, ExploreError, ModelError
from explore.models.identity import Identity
from explore.runs.manifest import (
    KINDS,
    MANIFEST,
    STORIES,
    Manifest,
    ModelPaths,
    RunKind,
    StageRecord,
    read_manifest,
)
from explore.runs.migrate import OldStoryFiles, upgrade_manifest
from explore.runs.records import Prose, Skip, StageStatus, StoryResult
from explore.runs.reply_cache import ReplyLog, UncheckedReplies, is_checked, open_replies
from explore.runs.reviews import REVIEW, Reviews
from explore.runs.store import StoryStore
from explore.runs.training import TrainingFiles
from explore.runs.verdicts import Gate, Judgement, Verdict, unjudged
from explore.stories.corpus import natural_order, refuse_to_overwrite_data
from explore.system.files import read_record, refuse_read_only, write_record

T = TypeVar("T")

AUDIT, PROSE, SOURCE, WORLDS, WRITING = "audit", "prose", "source", "worlds", "writing"
_LOCK = ".lock"
_RESUME = "Rerun the command to resume."
_OTHER_KINDS = {
    "play": "It is a game, so give one of its rounds, such as round1.",
    "traces": "It is a verifier's, for `explore verifier train`.",
    SOURCE: "It has annotations, for `explore search`, or for `train` and `reply` if they are of chats.",
    WRITING: "It has new stories, for `explore search`.",
    "train": "It has a model that trained without a search, on the rows in train/data.",
    "infer": "It has a model's replies. For its predictions, use `explore score`.",
}
# The stages that follow a search, and can be started again.
FOLLOWING_STAGES = ("judge", PROSE, "train")


class Run:
    """`judged` has the judge's own verdicts, and `judgement` lays the reviewers' decisions over them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.old_files = OldStoryFiles(path)
        self.results = replace(self.store("search", StoryResult), upgrade=self.old_files.upgrade_result)
        self.judged = self.store("judge", Judgement)
        self.prose = self.store(PROSE, Prose)
        self.reviews = Reviews(path)
        self.training = TrainingFiles(path)
        self._is_locked = False

    @classmethod
    def open(cls, path: Path) -> "Run":
        """An existing run, finished or not."""
        run = cls(path)
        if not run.exists():
            raise ExploreError(f"{path} is not a run directory: it has no {MANIFEST}. Make one with search.")
        run.manifest()
        return run

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def for_workers(self) -> "Run":
        """The same run by its full path, since workers have another current folder."""
        return Run(self.path.absolute())

    def require_run_or_empty_folder(self) -> None:
        refuse_read_only(self.path)
        if self.exists() or not self.path.exists():
            return
        if self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise ExploreError(f"{self.path} is neither empty nor a run directory. Choose another.")

    def manifest(self) -> Manifest:
        manifest = upgrade_manifest(read_manifest(self.path), self.path)
        if (paths := ModelPaths.of(self.path)) is None:
            return manifest
        return replace(
            manifest, stages={name: paths.locate_in(stage) for name, stage in manifest.stages.items()}
        )

    @property
    def kind(self) -> RunKind:
        return KINDS[self.manifest().kind or STORIES.name]

    def stage(self, name: str) -> StageRecord | None:
        """How the stage was run, if it has begun."""
        return self.manifest().stages.get(name)

    def store(self, stage: str, record_type: type[T]) -> StoryStore[T]:
        return StoryStore(self.path / stage / "stories", record_type, self.old_files.name_file)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock of one that is killed."""
        if self._is_locked:  # One stage may start inside another.
            yield
            return
        refuse_read_only(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ExploreError(
                f"Another process is using {self.path}. Wait, or choose another --run."
            ) from None
        try:
            self._is_locked = True
            yield
        except (ModelError, OSError, MemoryError) as error:
            if not hasattr(error, "__notes__") or not error.__notes__[-1].endswith(_RESUME):
                error.add_note(f"What was finished is saved in {self.path}. {_RESUME}")
            raise
        finally:
            self._is_locked = False
            lock.release()

    def model_of(self, stage: str) -> Identity | None:
        return begun.model if (begun := self.stage(stage)) else None

    def settings_for(self, stage: str) -> dict[str, Any]:
        """The settings of the stage's last start, or else of the search."""
        return begun.settings if (begun := self.stage(stage)) else self.search_settings()

    def table_sources(self) -> set[str]:
        """The sets that a table's questions came from."""
        results = self.results.values() if self.kind.has_own_questions else ()
        return {result.story.given.source for result in results if result.story.given}

    @cached_property
    def ids_by_text(self) -> dict[str, list[str]]:
        """Story ids by the hash of their text. It is read once, so it suits only a search that has ended."""
        ids: dict[str, list[str]] = {}
        for story_id, result in self.results.items():
            ids.setdefault(result.story.text_hash(), []).append(story_id)
        return ids

    def search_settings(self) -> dict[str, Any]:
        """What the later stages start from."""
        search = self.search_stage()
        if not self.results:
            raise ExploreError(f"{self.path} has no searched story yet. Rerun its search command first.")
        return search.settings

    def search_stage(self) -> StageRecord:
        stages = self.manifest().stages
        if "search" not in stages:
            hint = next(
                (text for name, text in _OTHER_KINDS.items() if name in stages), "Give a run that does."
            )
            raise ExploreError(f"{self.path} holds no search. {hint}")
        return stages["search"]

    def refuse_to_overwrite(self, out: Path) -> None:
        """Exports may go in the run directory, but never in place of its own files."""
        refuse_read_only(out)
        refuse_to_overwrite_data(out)
        root, target = self.path.resolve(), out.resolve()
        own = [
            root / name
            for name in (MANIFEST, _LOCK, AUDIT, REVIEW, *FOLLOWING_STAGES, *self.manifest().stages)
        ]
        own += [manifest.parent for manifest in root.glob(f"*/{MANIFEST}")]
        if any(target.is_relative_to(path) for path in own) or (target.name == MANIFEST and target.exists()):
            raise ExploreError(f"{out} is part of the run itself. Write somewhere else.")

    def replies(self, stage: str, story_id: str) -> AbstractContextManager[ReplyLog]:
        if not self.exists():
            raise ExploreError(
                f"{platform.node()} cannot see the run at {self.path}. It must be there throughout, and with "
                "Ray on a file system that every node mounts at the same path."
            )
        path = self.path / stage / "replies" / f"{self.old_files.name_file(story_id)}.jsonl"
        return open_replies(path, is_checked(self.path, stage))

    def judgement(self, story_id: str) -> Judgement | None:
        """The story's verdicts under the reviewers' decisions, which need no judge to have run."""
        judgement = self.judged.get(story_id)
        if judgement is None and self.reviews.of(story_id):
            judgement = unjudged(self.results[story_id])
        return judgement and self.reviews.applied(judgement)

    def verdicts(self, result: StoryResult) -> tuple[Verdict, ...]:
        """The story's kept items as they stand now. Until it is judged, they are unverified."""
        return (self.judgement(result.story.id) or unjudged(result)).verdicts

    def judgements(self) -> Iterator[Judgement]:
        return filter(None, map(self.judgement, self.judged))

    def require_proved_to_be_finished(self) -> None:
        """Proved answers skip the judge, which is where an unfinished search would be noticed."""
        if self.kind.is_proved and not self.status().finished:
            raise ExploreError(
                f"The search in {self.path} has not finished. Rerun its `explore worlds search` command; a "
                "lower --stories ends it sooner."
            )

    def gate(self) -> Gate | None:
        path = self.path / "judge" / "gate.json"
        return read_record(path, Gate) if path.exists() else None

    def save_gate(self, gate: Gate) -> None:
        write_record(self.path / "judge" / "gate.json", gate)

    def status(self, stage: str = "search") -> StageStatus:
        path = self.path / stage / "status.json"
        return read_record(path, StageStatus) if path.exists() else StageStatus()

    @contextmanager
    def working(self, stage: str, skipped: Sequence[DataError] = ()) -> Iterator[None]:
        """Keeps the stage's status. It is finished only once the block has ended without an error."""
        path, start, before = self.path / stage / "status.json", time.monotonic(), self.status(stage)

        def save(finished: bool) -> None:
            skips = sorted(map(Skip.of, skipped), key=lambda skip: natural_order(skip.file + skip.field))
            write_record(path, StageStatus(finished, before.seconds + time.monotonic() - start, tuple(skips)))

        write_record(path, replace(before, finished=False))
        try:
            yield
        except BaseException:
            with suppress(OSError):  # On a full disk, this must not hide the first error.
                save(False)
            raise
        save(True)

    def unchecked(self, stage: str) -> UncheckedReplies:
        return UncheckedReplies(self.path, stage)
