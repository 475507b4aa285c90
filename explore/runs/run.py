"""The run directory: settings, versions, model identities, replies and results, under a format version."""

import logging
import platform
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import filelock
import msgspec

from explore import __version__
from explore.errors import DataError, ExploreError, ModelError
from explore.files import read_utf8, replacing, unused
from explore.models.identity import Identity
from explore.runs.records import Prose, Skip, StageStatus, StoryResult
from explore.runs.replies import ReplyLog, open_replies
from explore.runs.unchecked import Unchecked
from explore.runs.verdicts import Gate, Judgement, Verdict, unjudged
from explore.stories.corpus import natural_order, refuse_to_overwrite_data

log = logging.getLogger(__name__)
T = TypeVar("T")

FORMAT = 1
AUDIT, PROSE, WORLDS = "audit", "prose", "worlds"
_MANIFEST, _LOCK = "run.json", ".lock"
_RESUME = "Rerun the command to resume."
_FOLLOWING = ("judge", PROSE, "train")


@dataclass(frozen=True)
class Stage:
    """How a stage was run. `fixed` holds the settings that decide its results, which may never change."""

    settings: dict[str, Any]
    fixed: dict[str, Any]
    model: Identity
    versions: dict[str, str]
    earlier_versions: tuple[dict[str, str], ...] = ()


@dataclass(frozen=True)
class Manifest:
    format: int = FORMAT
    stages: dict[str, Stage] = field(default_factory=dict)


@dataclass(frozen=True)
class _Versioned:
    format: int


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def open(cls, path: Path) -> "Run":
        """An existing run, finished or not."""
        run = cls(path)
        if not run.exists():
            raise ExploreError(f"{path} is not a run directory: it has no {_MANIFEST}. Make one with search.")
        run.manifest()
        return run

    def exists(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def for_workers(self) -> "Run":
        """Workers have another current folder."""
        return Run(self.path.absolute())

    def manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        if not path.exists():
            return Manifest()
        if (found := read_record(path, _Versioned).format) != FORMAT:
            raise ExploreError(
                f"{self.path} has format {found}, and this version reads {FORMAT}. Upgrade explore."
            )
        return read_record(path, Manifest)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system frees the lock of one that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ExploreError(
                f"Another process is using {self.path}. Wait, or choose another --run."
            ) from None
        try:
            yield
        except (ModelError, OSError) as error:
            if not hasattr(error, "__notes__") or not error.__notes__[-1].endswith(_RESUME):
                error.add_note(f"What was finished is saved in {self.path}. {_RESUME}")
            raise
        finally:
            lock.release()

    def check(self, stage: str, fixed: Mapping[str, Any]) -> Stage | None:
        """The stage as it was run before, if it was. Refuses other settings, and a folder that is no run."""
        if self.path.exists() and not (self.path / _MANIFEST).exists():
            occupied = self.path.is_file() or any(
                not each.name.startswith(".") for each in self.path.iterdir()
            )
            if occupied:
                raise ExploreError(f"{self.path} is neither empty nor a run directory. Choose another.")
        before = self.manifest().stages.get(stage)
        if before is not None and (changes := list(changed_settings(before.fixed, fixed))):
            raise self.mismatch(stage, "; ".join(changes))
        return before

    def begin(self, stage: str, settings: dict[str, Any], fixed: dict[str, Any], model: Identity) -> None:
        """Records how the stage is run, or refuses to resume it with other settings or weights."""
        before = self.check(stage, fixed)
        if before and not before.model.matches(model):
            if before.model.answers:  # The server may have changed before the last start ended.
                self.unchecked(stage).set_aside()
            raise self.mismatch(
                stage,
                f"the model is not the one it was made with ({before.model.name}): its weights, precision or "
                "backend differ",
            )
        # The first identity is kept, so that small drifts cannot add up to another model.
        record = Stage(settings, fixed, before.model if before else model, _versions())
        if before:
            changed = (before.versions,) if before.versions != record.versions else ()
            record = replace(record, earlier_versions=before.earlier_versions + changed)
        manifest = self.manifest()
        write_record(self.path / _MANIFEST, replace(manifest, stages=manifest.stages | {stage: record}))

    def stage_for(self, prefix: str, model: Identity, fixed: Mapping[str, Any]) -> str:
        """Of the stages PREFIX1, PREFIX2 and so on, the first that holds no other model's replies."""
        stages = self.manifest().stages
        for name in (f"{prefix}{number}" for number in count(1)):
            if name not in stages or (stages[name].model.matches(model) and stages[name].fixed == fixed):
                break
            if stages[name].model.answers:  # Its server may have changed before the last start ended.
                self.unchecked(name).set_aside()
        return name

    def check_kind(self, stage: str, fixed: Mapping[str, Any]) -> None:
        """For a first stage that needs the directory to itself."""
        if not self.check(stage, fixed) and self.manifest().stages:
            raise ExploreError(f"{self.path} is another kind of run. Choose another --out.")

    def mismatch(self, stage: str, difference: str) -> ExploreError:
        remedy = "pass --afresh to start this stage again" if stage in _FOLLOWING else "use a new directory"
        return ExploreError(f"Cannot resume {self.path}: {difference}. Change that back, or {remedy}.")

    def set_aside(self, stage: str, keep_replies: bool = False) -> None:
        """Clears the way for a stage to start again. Its files and its settings are kept."""
        manifest, folder = self.manifest(), self.path / stage
        if folder.exists():
            if stage in manifest.stages:
                write_record(folder / "stage.json", manifest.stages[stage])
            old = folder.rename(unused(self.path / f"{stage}.old"))
            if keep_replies and (old / "replies").is_dir():
                shutil.copytree(old / "replies", folder / "replies")
            log.info("Moved the earlier %s stage to %s.", stage, old)
        stages = {name: record for name, record in manifest.stages.items() if name != stage}
        write_record(self.path / _MANIFEST, replace(manifest, stages=stages))

    def search_settings(self) -> dict[str, Any]:
        """What the later stages start from."""
        search = self.manifest().stages.get("search")
        if search is None or not self.story_ids():
            raise ExploreError(f"{self.path} has no searched story yet. Run `explore search` on it first.")
        return search.settings

    def refuse_to_overwrite(self, out: Path) -> None:
        """Exports may go in the run directory, but never in place of its own files."""
        refuse_to_overwrite_data(out)
        root, target = self.path.resolve(), out.resolve()
        own = [root / name for name in (_MANIFEST, _LOCK, AUDIT, *_FOLLOWING, *self.manifest().stages)]
        own += [each.parent for each in root.glob(f"*/{_MANIFEST}")]
        if any(target.is_relative_to(path) for path in own) or (target.name == _MANIFEST and target.exists()):
            raise ExploreError(f"{out} is part of the run itself. Write somewhere else.")

    def replies(self, stage: str, story_id: str) -> AbstractContextManager[ReplyLog]:
        if not self.exists():
            raise ExploreError(
                f"{platform.node()} cannot see the run at {self.path}. It must be there throughout, and with "
                "Ray on a file system that every node mounts at the same path."
            )
        return open_replies(self.path / stage / "replies" / f"{_file_name(story_id)}.jsonl")

    def story_ids(self, stage: str = "search") -> list[str]:
        """The stories that the stage has finished, in order."""
        files = (self.path / stage / "stories").glob("[!.]*.json")
        return sorted((unquote(file.stem) for file in files), key=natural_order)

    def results(self) -> Iterator[StoryResult]:
        return map(self.result, self.story_ids())

    def result(self, story_id: str) -> StoryResult:
        return read_record(self._story_path("search", story_id), StoryResult)

    def save_result(self, result: StoryResult) -> None:
        write_record(self._story_path("search", result.story.id), result)

    def judgement(self, story_id: str) -> Judgement | None:
        path = self._story_path("judge", story_id)
        return read_record(path, Judgement) if path.exists() else None

    def verdicts(self, result: StoryResult) -> tuple[Verdict, ...]:
        """The story's kept items as they stand now. Until it is judged, they are unverified."""
        return (self.judgement(result.story.id) or unjudged(result)).verdicts

    def judgements(self) -> Iterator[Judgement]:
        return filter(None, map(self.judgement, self.story_ids("judge")))

    def save_judgement(self, judgement: Judgement) -> None:
        write_record(self._story_path("judge", judgement.story), judgement)

    def is_of_worlds(self) -> bool:
        search = self.manifest().stages.get("search")
        return search is not None and "worlds.strategy" in search.fixed

    def prose(self, story_id: str) -> Prose | None:
        path = self._story_path(PROSE, story_id)
        return read_record(path, Prose) if path.exists() else None

    def save_prose(self, prose: Prose) -> None:
        write_record(self._story_path(PROSE, prose.story), prose)

    def has_story(self, stage: str, story_id: str) -> bool:
        return self._story_path(stage, story_id).exists()

    def story_record(self, stage: str, story_id: str, kind: type[T]) -> T:
        return read_record(self._story_path(stage, story_id), kind)

    def save_story_record(self, stage: str, story_id: str, record: object) -> None:
        write_record(self._story_path(stage, story_id), record)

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

    def unchecked(self, stage: str) -> Unchecked:
        return Unchecked(self.path, stage)

    def _story_path(self, stage: str, story_id: str) -> Path:
        return self.path / stage / "stories" / f"{_file_name(story_id)}.json"


def first_free(prefix: Path, stage: str, model: Identity) -> Run:
    """Of the runs PREFIX-1, PREFIX-2 and so on, the first that holds no other weights' replies."""
    for number in count(1):
        run = Run(prefix.with_name(f"{prefix.name}-{number}"))
        if (before := run.manifest().stages.get(stage)) is None or before.model.matches(model):
            break
        with suppress(ExploreError), run.locked():
            run.unchecked(stage).set_aside()
    return run


def read_record(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(read_utf8(path), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        remedy = (
            "restore it from a copy" if path.name == _MANIFEST else "delete it and rerun to make it again"
        )
        raise DataError(str(path), "", f"is damaged ({error}); {remedy}") from error


def write_record(path: Path, record: object) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")


def changed_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """A setting that a later version adds is no change. An entry added to a mapping is one."""
    for name, value in now.items():
        old = before.get(name, value)
        if isinstance(old, dict) and isinstance(value, dict):
            differing = (key for key in old | value if old.get(key) != value.get(key))
            yield from (
                f"{name}.{key} was {old.get(key)!r} and is now {value.get(key)!r}" for key in differing
            )
        elif old != value:
            yield f"{name} was {old!r} and is now {value!r}"


def _file_name(story_id: str) -> str:
    return quote(story_id, safe="")


def _versions() -> dict[str, str]:
    versions = {"explore": __version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
