"""Brings what earlier versions stored up to date, as it is read.

Reading changes no file. When a stage next begins, the run's manifest is written in today's format.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote

from explore.core.errors import ExploreError
from explore.models.identity import read_provenance
from explore.runs.manifest import (
    ANNOTATED,
    BUILT,
    FORMAT,
    METHOD_KEY,
    STORIES,
    TABLE,
    Manifest,
    ModelPaths,
    RunKind,
    StageRecord,
    read_manifest,
)
from explore.runs.records import StoryResult
from explore.runs.store import StoryStore
from explore.runs.verdicts import Judgement
from explore.system.files import file_name, is_hashed, read_record

# Format 1 set the training mix by counts of rows, under these names.
_COUNTS = ("hard", "published", "rationale", "earlier", "worlds")
# From this method on, both searches store a baseline, and mark the stories that the target was trained on.
_FIRST_FAIR_METHOD = 3
# From this method on, a story's result says whether its target was tuned.
_FIRST_METHOD_WITH_EDGE = 8


def upgrade_manifest(manifest: Manifest, folder: Path) -> Manifest:
    if manifest.format == FORMAT:
        return manifest
    stages = {name: _upgrade_stage(name, stage) for name, stage in manifest.stages.items()}
    kind = _infer_kind(stages["search"], folder).name if "search" in stages else None
    return Manifest(FORMAT, kind, stages)


def _upgrade_stage(name: str, stage: StageRecord) -> StageRecord:
    settings, fixed = dict(stage.settings), dict(stage.fixed)
    if "search" in settings:
        settings["search"] = {"composed": False} | settings["search"]
    if "train" in settings:
        mix, judge = settings["train"]["mix"], settings["judge"]
        settings["train"] = settings["train"] | {"mix": _upgrade_mix(mix)}
        if judge["rationales"] == "used" and 0 < mix["rationale"] < 1:
            settings["judge"] = judge | {"rationales": mix["rationale"]}
    if name in ("search", "judge", "play"):
        fixed.setdefault(METHOD_KEY, 1)
    return replace(stage, settings=settings, fixed=fixed)


def _upgrade_mix(mix: dict[str, Any]) -> dict[str, Any]:
    """A count of 0 becomes a share of 0. Other counts are dropped, since no share is their equal."""
    shares = (mix.get("shares") or {}) | {source: 0 for source in _COUNTS if mix.get(source) == 0}
    return {name: value for name, value in mix.items() if name not in _COUNTS} | {"shares": shares or None}


def _infer_kind(search: StageRecord, folder: Path) -> RunKind:
    if "worlds.strategy" in search.fixed:
        return BUILT
    if search.settings.get("annotated"):
        return ANNOTATED
    with suppress(OSError, ExploreError):  # The stories may be out of this user's reach.
        if "source" in read_manifest(Path(search.settings["stories"])).stages:
            return ANNOTATED
    file = next(folder.glob("search/stories/[!.]*.json"), None)
    return TABLE if file and read_record(file, StoryResult).story.given else STORIES


@dataclass(frozen=True)
class OldStoryFiles:
    """Finds a run's story files under their earlier names, and adds to its results what they lack."""

    folder: Path

    def name_file(self, story_id: str) -> str:
        """Format 1 at first only quoted the id. A story that was stored so keeps that name."""
        name, quoted = file_name(story_id), quote(story_id, safe="")
        return quoted if name != quoted and quoted in self._stored_names else name

    def upgrade_result(self, result: StoryResult) -> StoryResult:
        search = self._search
        if search is None or (method := search.fixed.get(METHOD_KEY, 1)) >= _FIRST_METHOD_WITH_EDGE:
            return result
        if "worlds.strategy" not in search.fixed:
            result = replace(result, target_is_tuned=any(self._trained_stories))
        if method >= _FIRST_FAIR_METHOD:
            return result
        story, (trained_ids, trained_texts) = result.story, self._trained_stories
        # These methods confirmed an item only by reordering its options.
        has_no_fresh_orders = "worlds.strategy" in search.fixed or search.fixed["target.scoring"] == "cloze"
        return replace(
            result,
            trained_on=story.id in trained_ids or story.text_hash() in trained_texts,
            is_unconfirmed=has_no_fresh_orders and bool(result.kept) and not result.unsearched,
        )

    def correct_round(self, results: Collection[StoryResult]) -> dict[str, Any]:
        """The fields to replace in the record of a round that counted every story in its figures.

        Such a round stored no marks to count again from, so a figure that is unfair is withheld.
        """
        if seen := sum(result.trained_on for result in results):
            return {"seen_stories": seen, "solved": None, "solved_before": None}
        return {"solved_before": None} if any(result.is_unconfirmed for result in results) else {}

    @cached_property
    def _search(self) -> StageRecord | None:
        return read_manifest(self.folder).stages.get("search")

    @cached_property
    def _trained_stories(self) -> tuple[set[str], set[str]]:
        """The ids and the text hashes of the stories that the target was trained on.

        In a game the earlier rounds tell, since the target's own note goes when its model is pruned.
        """
        target = read_manifest(self.folder).stages["search"].model
        model, ids = target.root or target.name, set[str]()
        if paths := ModelPaths.of(self.folder):
            judged = (
                paths.game / name / "judge" / "stories" for name in self._find_teaching_rounds(paths.game)
            )
            model, ids = paths.base, {story for folder in judged for story in StoryStore(folder, Judgement)}
        note = read_provenance(model)
        return ids, set(note.stories if note else ())

    def _find_teaching_rounds(self, game: Path) -> list[str]:
        name, fixed = self.folder.absolute().name, read_manifest(game).stages["play"].fixed
        number = int(name.removeprefix("round")) if name.startswith("round") else 1
        earlier = [f"round{at}" for at in range(1, number)]
        forgets = fixed.get("play.train_from") == "base" and fixed.get("train.mix.earlier") == 0
        return earlier[-1:] if forgets else earlier

    @cached_property
    def _stored_names(self) -> set[str]:
        files = (*self.folder.glob("**/stories/*.json"), *self.folder.glob("**/replies/*.jsonl"))
        return {file.stem for file in files if not is_hashed(file.stem)}
