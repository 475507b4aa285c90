"""The run directory: settings, versions, model identities, replies and results, under a format version."""

import logging
import platform
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import filelock

from explore.core.errors import DataError, ExploreError, ModelError
from explore.models.identity import Identity, read_provenance
from explore.runs.manifest import (
    MANIFEST,
    Manifest,
    StageRecord,
    changed_settings,
    read_manifest,
    write_manifest,
)
from explore.runs.moved_games import model_paths, taught_by
from explore.runs.records import Prose, Skip, StageStatus, StoryResult
from explore.runs.reply_cache import ReplyLog, UncheckedReplies, is_checked, open_replies
from explore.runs.reviews import REVIEW, Reviews
from explore.runs.verdicts import Gate, Judgement, Verdict, unjudged
from explore.stories.corpus import natural_order, refuse_to_overwrite_data
from explore.stories.story import Story
from explore.system.file_names import file_name, is_hashed
from explore.system.files import naming, read_record, refuse_read_only, unused, write_record

log = logging.getLogger(__name__)
T = TypeVar("T")

AUDIT, PROSE, SOURCE, WORLDS = "audit", "prose", "source", "worlds"
_LOCK, _ID = ".lock", ".id"
_RESUME = "Rerun the command to resume."
_OTHER_KINDS = {
    "play": "It is a game, so give one of its rounds, such as round1.",
    "traces": "It is a verifier's, for `explore verifier train`.",
    SOURCE: "It has annotations, for `explore search`, or for `train` and `reply` if they are of chats.",
    "infer": "It has a model's replies. For its predictions, use `explore score`.",
}
# The first method of search that marks the stories which its target was trained on.
_MARKING_METHOD = 3
_FOLLOWING = ("judge", PROSE, "train")


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.reviews = Reviews(path)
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

    def is_annotated(self) -> bool:
        return self.exists() and SOURCE in self.manifest().stages

    def for_workers(self) -> "Run":
        """Workers have another current folder."""
        return Run(self.path.absolute())

    def manifest(self) -> Manifest:
        manifest, paths = read_manifest(self.path), model_paths(self.path)
        return paths.in_manifest(manifest) if paths else manifest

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

    def check(self, stage: str, fixed: Mapping[str, Any]) -> StageRecord | None:
        """The stage as it was run before, if it was. Refuses other settings, and a folder that is no run."""
        refuse_read_only(self.path)
        if self.path.exists() and not (self.path / MANIFEST).exists():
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
        if before:
            self._check_model(stage, before.model, model)
        record = StageRecord.started(settings, fixed, model, before)
        manifest = self.manifest()
        write_manifest(self.path, replace(manifest, stages=manifest.stages | {stage: record}))

    def _check_model(self, stage: str, before: Identity, now: Identity) -> None:
        self.unchecked(stage).settle()
        if before.is_served and not before.matches(now):  # The server may have changed before the last end.
            self.unchecked(stage).set_aside()
        self.refuse_other_model(stage, now)
        if now.style and now.style.date and not (before.style and before.style.date):
            log.warning(
                "%s has no record of the date that its chat template printed. From now on it is %s.",
                self.path,
                now.style.date,
            )

    def refuse_other_model(self, stage: str, now: Identity) -> None:
        before = self.manifest().stages[stage].model
        if before.dtype and now.dtype and before.dtype != now.dtype:
            raise self.mismatch(stage, f"the precision, dtype, was {before.dtype} and is now {now.dtype}")
        if changes := before.style_changes(now):
            raise self.mismatch(stage, "the model's " + "; ".join(changes))
        if not before.matches(now):
            raise self.mismatch(
                stage,
                f"the model is not the one it was made with ({before.name}): its weights, precision or "
                "backend differ",
            )

    def begun_with(self, stage: str) -> Identity | None:
        """The stage's model, if it has begun."""
        begun = self.manifest().stages.get(stage) if self.exists() else None
        return begun.model if begun else None

    def models_in(self, prefix: str) -> list[Identity]:
        """Those of the stages that `stage_for` has named."""
        return [stage.model for name, stage in self.manifest().stages.items() if name.startswith(prefix)]

    def stage_for(self, prefix: str, model: Identity, fixed: Mapping[str, Any]) -> str:
        """Of the stages PREFIX1, PREFIX2 and so on, the first that holds no other model's replies."""
        stages = self.manifest().stages
        for name in (f"{prefix}{number}" for number in count(1)):
            if name not in stages or (stages[name].model.is_surely(model) and stages[name].fixed == fixed):
                break
            if stages[name].model.is_served:  # Its server may have changed before the last start ended.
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
                with naming(folder / "replies"):
                    shutil.copytree(old / "replies", folder / "replies")
            log.info("Moved the earlier %s stage to %s. To resume, rerun without --afresh.", stage, old)
        stages = {name: record for name, record in manifest.stages.items() if name != stage}
        write_manifest(self.path, replace(manifest, stages=stages))

    def settings_for(self, stage: str) -> dict[str, Any]:
        """Those of the stage's last start, or else the search's."""
        begun = self.manifest().stages.get(stage)
        return begun.settings if begun else self.search_settings()

    def table_stories(self) -> Iterator[Story]:
        """A run's stories are all of tables, or none is."""
        return takewhile(lambda story: story.given, (result.story for result in self.results()))

    def table_sources(self) -> set[str]:
        """The sets that its questions came from."""
        return {story.given.source for story in self.table_stories() if story.given}

    @cached_property
    def ids_by_text(self) -> dict[str, list[str]]:
        """By the hash of each story's text. It is read once, so it suits only a search that has ended."""
        found: dict[str, list[str]] = {}
        for result in self.results():
            found.setdefault(result.story.text_hash(), []).append(result.story.id)
        return found

    def search_settings(self) -> dict[str, Any]:
        """What the later stages start from."""
        search = self.search_stage()
        if not self.story_ids():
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
        own = [root / name for name in (MANIFEST, _LOCK, AUDIT, REVIEW, *_FOLLOWING, *self.manifest().stages)]
        own += [each.parent for each in root.glob(f"*/{MANIFEST}")]
        if any(target.is_relative_to(path) for path in own) or (target.name == MANIFEST and target.exists()):
            raise ExploreError(f"{out} is part of the run itself. Write somewhere else.")

    def replies(self, stage: str, story_id: str) -> AbstractContextManager[ReplyLog]:
        if not self.exists():
            raise ExploreError(
                f"{platform.node()} cannot see the run at {self.path}. It must be there throughout, and with "
                "Ray on a file system that every node mounts at the same path."
            )
        path = self.path / stage / "replies" / f"{self._file_name(story_id)}.jsonl"
        return open_replies(path, is_checked(self.path, stage))

    def story_ids(self, stage: str = "search") -> list[str]:
        """The stories that the stage has finished, in order."""
        files = (self.path / stage / "stories").glob("*.json")
        # macOS leaves a file named ._NAME beside each one that it copies.
        return sorted((_id_of(file) for file in files if not file.name.startswith("._")), key=natural_order)

    def results(self) -> Iterator[StoryResult]:
        return map(self.result, self.story_ids())

    def result(self, story_id: str) -> StoryResult:
        result = read_record(self._story_path("search", story_id), StoryResult)
        return replace(result, trained_on=True) if story_id in self.unmarked_trained_ids else result

    @cached_property
    def unmarked_trained_ids(self) -> frozenset[str]:
        """Of a search by an earlier release, the stories that its target was trained on.

        In a game the earlier rounds tell, since the target's own note goes when its model is pruned.
        """
        paths, search = model_paths(self.path), read_manifest(self.path).stages.get("search")
        if search is None or search.fixed.get("method", 1) >= _MARKING_METHOD:
            return frozenset()
        ids, seen, first_model = set(self.story_ids()), set[str](), search.model.root or search.model.name
        if paths:
            rounds = (Run(paths.game / name) for name in taught_by(self.path))
            seen, first_model = {story for run in rounds for story in run.story_ids("judge")}, paths.base
        if note := read_provenance(first_model):
            stored = (self.story_record("search", story, StoryResult).story for story in ids)
            seen |= {story.id for story in stored if story.text_hash() in note.stories}
        return frozenset(ids & seen)

    def save_result(self, result: StoryResult) -> None:
        self.save_story_record("search", result.story.id, result)

    def judgement(self, story_id: str) -> Judgement | None:
        """With the reviewers' decisions, which need no judge to have run."""
        judgement = self.unreviewed(story_id)
        if judgement is None and self.reviews.of(story_id):
            judgement = unjudged(self.result(story_id))
        return judgement and self.reviews.applied(judgement)

    def unreviewed(self, story_id: str) -> Judgement | None:
        """The judge's own."""
        path = self._story_path("judge", story_id)
        return read_record(path, Judgement) if path.exists() else None

    def verdicts(self, result: StoryResult) -> tuple[Verdict, ...]:
        """The story's kept items as they stand now. Until it is judged, they are unverified."""
        return (self.judgement(result.story.id) or unjudged(result)).verdicts

    def judgements(self) -> Iterator[Judgement]:
        return filter(None, map(self.judgement, self.story_ids("judge")))

    def save_judgement(self, judgement: Judgement) -> None:
        self.save_story_record("judge", judgement.story, judgement)

    def is_of_worlds(self) -> bool:
        search = self.manifest().stages.get("search")
        return search is not None and "worlds.strategy" in search.fixed

    def check_worlds_finished(self) -> None:
        if self.is_of_worlds() and not self.status().finished:
            raise ExploreError(
                f"The search in {self.path} has not finished. Rerun its `explore worlds search` command; a "
                "lower --stories ends it sooner."
            )

    def prose(self, story_id: str) -> Prose | None:
        path = self._story_path(PROSE, story_id)
        return read_record(path, Prose) if path.exists() else None

    def save_prose(self, prose: Prose) -> None:
        self.save_story_record(PROSE, prose.story, prose)

    def has_story(self, stage: str, story_id: str) -> bool:
        return self._story_path(stage, story_id).exists()

    def story_record(self, stage: str, story_id: str, kind: type[T]) -> T:
        return read_record(self._story_path(stage, story_id), kind)

    def save_story_record(self, stage: str, story_id: str, record: object) -> None:
        path = self._story_path(stage, story_id)
        if is_hashed(path.stem):
            write_record(path.with_suffix(_ID), story_id)
        write_record(path, record)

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

    def _story_path(self, stage: str, story_id: str) -> Path:
        return self.path / stage / "stories" / f"{self._file_name(story_id)}.json"

    def _file_name(self, story_id: str) -> str:
        """Earlier releases only quoted the id. A story that was stored so keeps that name."""
        name, quoted = file_name(story_id), quote(story_id, safe="")
        return quoted if name != quoted and quoted in self._stored_names else name

    @cached_property
    def _stored_names(self) -> set[str]:
        files = (*self.path.glob("**/stories/*.json"), *self.path.glob("**/replies/*.jsonl"))
        return {file.stem for file in files if not is_hashed(file.stem)}


def _id_of(file: Path) -> str:
    return read_record(file.with_suffix(_ID), str) if is_hashed(file.stem) else unquote(file.stem)
