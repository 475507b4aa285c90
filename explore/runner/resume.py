"""Lets the same command find its run again, and refuses to resume a stage with other settings or weights."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.models.backends import find_model_name
from explore.models.identity import Identity
from explore.runs.manifest import METHOD_KEY, StageRecord, describe_changes, write_manifest
from explore.runs.run import FOLLOWING_STAGES, Run
from explore.settings.schema import ROUTE, STYLE, ModelSettings, non_default
from explore.system.files import find_unused_path, name_in_errors, write_record

log = logging.getLogger(__name__)

RUNS = Path("runs")


def default_path(kind: str, model: ModelSettings, fixed: Mapping[str, Any], *key: object) -> Path:
    """Names a run after its command. Defaults are left out, so that adding a setting renames no run."""
    named = (model.model, model.weights, model.served_name, model.scoring, model.system_prompt)
    style = [(name, value) for name in (*STYLE, *ROUTE) if (value := getattr(model, name)) is not None]
    text = json.dumps([*named, non_default(fixed), *key, *style], sort_keys=True, default=str)
    return RUNS / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


async def find_namesake(settings: ModelSettings, earlier: Iterable[Identity | None]) -> Identity | None:
    """Finds the first of the `earlier` models that this one could be, without opening it."""
    models = [model for model in earlier if model]
    name = await find_model_name(settings) if models else None
    return next((model for model in models if model.name == name), None)


def check_settings(run: Run, stage: str, fixed: Mapping[str, Any]) -> StageRecord | None:
    """Refuses a stage that began by another method or with other settings. Returns its record, if any."""
    run.require_run_or_empty_folder()
    if (before := run.stage(stage)) is None:
        return None
    if METHOD_KEY in fixed and before.fixed.get(METHOD_KEY) != fixed[METHOD_KEY]:
        raise ExploreError(
            f"Cannot resume {run.path}: another version of explore began its {stage} stage, by another "
            "method. What it finished still works with report, export, judge and train. To go on, "
            f"{_remedy(stage)}; in a game, move this round's folder away. To finish it as it began, install "
            "the version that its run.json names."
        )
    if changes := list(describe_changes(before.fixed, fixed)):
        raise resume_error(run, stage, "; ".join(changes))
    return before


def check_sole_stage(run: Run, stage: str, fixed: Mapping[str, Any]) -> None:
    """Does `check_settings` for a first stage that needs the directory to itself."""
    if not check_settings(run, stage, fixed) and run.manifest().stages:
        raise ExploreError(f"{run.path} is another kind of run. Choose another --out.")


def check_model(run: Run, stage: str, now: Identity) -> None:
    if (before := run.model_of(stage)) is None:
        return
    if before.dtype and now.dtype and before.dtype != now.dtype:
        raise resume_error(run, stage, f"the precision, dtype, was {before.dtype} and is now {now.dtype}")
    if changes := before.style_changes(now):
        raise resume_error(run, stage, "the model's " + "; ".join(changes))
    if not before.matches(now):
        difference = f"the model is not the one it was made with ({before.name})"
        raise resume_error(run, stage, f"{difference}: its weights, precision or backend differ")


def resume_error(run: Run, stage: str, difference: str) -> ExploreError:
    return ExploreError(f"Cannot resume {run.path}: {difference}. Change that back, or {_remedy(stage)}.")


def _remedy(stage: str) -> str:
    return "pass --afresh to start this stage again" if stage in FOLLOWING_STAGES else "use a new directory"


def set_aside(run: Run, stage: str, keep_replies: bool = False) -> None:
    """Clears the way for a stage to start again. Its files and its settings are kept."""
    manifest, folder = run.manifest(), run.path / stage
    if folder.exists():
        if stage in manifest.stages:
            write_record(folder / "stage.json", manifest.stages[stage])
        old = folder.rename(find_unused_path(run.path / f"{stage}.old"))
        if keep_replies and (old / "replies").is_dir():
            with name_in_errors(folder / "replies"):
                shutil.copytree(old / "replies", folder / "replies")
        log.info("Moved the earlier %s stage to %s. To resume, rerun without --afresh.", stage, old)
    stages = {name: record for name, record in manifest.stages.items() if name != stage}
    write_manifest(run.path, replace(manifest, stages=stages))
