"""The run directory: settings, versions, model identities, replies and results, under a format version."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import filelock
import msgspec

from explore import __version__
from explore.errors import DataError, ExploreError
from explore.files import read_utf8, replacing
from explore.models.identity import Identity
from explore.runs.records import SearchStatus, StoryResult
from explore.runs.replies import ReplyLog, open_replies
from explore.stories.corpus import natural_order

T = TypeVar("T")

FORMAT = 1
_MANIFEST, _LOCK = "run.json", ".lock"


@dataclass(frozen=True)
class Stage:
    """How a stage was run. `fixed` holds the settings that decide its results, which may never change."""

    settings: dict[str, Any]
    fixed: dict[str, Any]
    model: Identity
    versions: dict[str, str]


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
        if not (path / _MANIFEST).is_file():
            raise ExploreError(f"{path} is not a run directory: it has no {_MANIFEST}. Make one with search.")
        run = cls(path)
        run.manifest()
        return run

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
        finally:
            lock.release()

    def check(self, stage: str, fixed: Mapping[str, Any]) -> Stage | None:
        """The stage as it was run before, if it was. Refuses other settings, and a folder that is no run."""
        if self.path.exists() and not (self.path / _MANIFEST).exists():
            occupied = self.path.is_file() or any(
                not each.name.startswith(".") for each in self.path.iterdir()
            )
            if occupied:
                raise ExploreError(f"{self.path} is neither empty nor a run directory. Choose another --run.")
        before = self.manifest().stages.get(stage)
        if before is not None:
            changes = [
                f"{name} was {before.fixed[name]!r} and is now {value!r}"
                for name, value in fixed.items()
                if name in before.fixed and before.fixed[name] != value
            ]
            if changes:
                raise self.mismatch("; ".join(changes))
        return before

    def begin(self, stage: str, settings: dict[str, Any], fixed: dict[str, Any], model: Identity) -> None:
        """Records how the stage is run, or refuses to resume it with other settings or weights."""
        before = self.check(stage, fixed)
        if before and not before.model.matches(model):
            raise self.mismatch(
                f"the model is not the one it was made with (then {before.model.name}, now {model.name}): "
                "its weights, precision or backend differ"
            )
        # The first identity is kept, so that small drifts cannot add up to another model.
        record = Stage(settings, fixed, before.model if before else model, _versions())
        manifest = self.manifest()
        write_record(self.path / _MANIFEST, replace(manifest, stages=manifest.stages | {stage: record}))

    def mismatch(self, difference: str) -> ExploreError:
        return ExploreError(
            f"Cannot resume {self.path}: {difference}. Change that back, or give a new --run."
        )

    def refuse_to_overwrite(self, out: Path) -> None:
        """Exports may go in the run directory, but never in place of its own files."""
        root, target = self.path.resolve(), out.resolve()
        own = [root / name for name in (_MANIFEST, _LOCK, *self.manifest().stages)]
        if any(target.is_relative_to(path) for path in own):
            raise ExploreError(f"{out} is part of the run itself. Choose another --out.")

    def replies(self, stage: str, story_id: str) -> AbstractContextManager[ReplyLog]:
        return open_replies(self.path / stage / "replies" / f"{_file_name(story_id)}.jsonl")

    def story_ids(self) -> list[str]:
        """The stories whose search has finished, in order."""
        files = (self.path / "search" / "stories").glob("[!.]*.json")
        return sorted((unquote(file.stem) for file in files), key=natural_order)

    def results(self) -> Iterator[StoryResult]:
        return map(self.result, self.story_ids())

    def result(self, story_id: str) -> StoryResult:
        return read_record(self._result_path(story_id), StoryResult)

    def save_result(self, result: StoryResult) -> None:
        write_record(self._result_path(result.story.id), result)

    def status(self) -> SearchStatus:
        path = self.path / "search" / "status.json"
        return read_record(path, SearchStatus) if path.exists() else SearchStatus()

    def save_status(self, status: SearchStatus) -> None:
        write_record(self.path / "search" / "status.json", status)

    def _result_path(self, story_id: str) -> Path:
        return self.path / "search" / "stories" / f"{_file_name(story_id)}.json"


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


def _file_name(story_id: str) -> str:
    return quote(story_id, safe="")


def _versions() -> dict[str, str]:
    versions = {"explore": __version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
