"""Settings for the task's folder: its models, its files, and servers that fit the GPUs in sight."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.infer.workflows import plain_workflows
from explore.models.backends import is_served
from explore.questions.workspace import write_questions
from explore.rounds.vllm_servers import ROLES, Role, section
from explore.settings.schema import NO_JUDGE, Settings, changed
from explore.stories.task import TaskFolder
from explore.system.gpus import Gpu, visible_gpus
from explore.train.base_model import load_base
from explore.train.checkpoints import weight_files

log = logging.getLogger(__name__)

_NAMES: dict[Role, str] = {"target": "Qwen2-7B-Instruct", "judge": "Qwen2-72B-Instruct"}
# Away from vLLM's usual port, where the user may have a server.
_FIRST_PORTS: dict[Role, int] = {"target": 18000, "judge": 18100}
# The rest of a GPU is for keys and values.
_SHARE_FOR_WEIGHTS = 0.7
_GIB, _ASSUMED_GIB = 2**30, 80
_HOURS, _BUDGET = "47h", 200


def task_settings(task: TaskFolder, config: str | None, flags: Mapping[str, object]) -> Settings:
    """What the config and the flags say comes first."""
    gpus, folders = visible_gpus(), _checkpoints(task)
    found: dict[str, dict[str, object]] = {role: {"model": folder} for role, folder in folders.items()}
    found["train"] = {"task": str(task.root)}
    found["play"] = {"out": str(task.outputs / "test.json")}
    if gpus:
        found["search"] = {"budget": _BUDGET}
        found["play"] |= {"workflows": plain_workflows(), "plain_sft": True}
    settings = load_settings(config, flags, found)
    _check(task, settings, folders)
    if not (settings.play.time_limit or settings.play.deadline):
        settings = changed(settings, "play", time_limit=_HOURS)
    for role, folder in folders.items():
        model = section(settings, role)
        # A profile names the same model on the hub.
        if is_served(model.model) and model.weights in (None, f"Qwen/{Path(folder).name}"):
            settings = changed(settings, role, weights=folder)
    if any(is_served(section(settings, role).model) for role in ROLES):
        return settings
    return _served(settings, gpus, flags.get("serve.manage") is not False) if gpus else _in_process(settings)


def add_questions(task: TaskFolder, seed: int) -> None:
    written = write_questions(task.workspace, task.workspace / "train", seed, None)
    if count := written.counts["stories"]:
        log.info("Added question files to %d training stories.", count)


def _checkpoints(task: TaskFolder) -> dict[Role, str]:
    """By their names. Of other models, the smallest is the target and the largest the judge."""
    named = {role: task.checkpoints / name for role, name in _NAMES.items()}
    models = sorted((file.parent for file in task.checkpoints.glob("*/config.json")), key=_weight_bytes)
    others = [each for each in models if each not in named.values()]
    found = {role: folder for role, folder in named.items() if folder in models}
    if "target" not in found and others:
        found["target"] = others.pop(0)
        found |= {"judge": found.get("judge") or others[-1]} if others else {}
    return {role: str(folder) for role, folder in found.items()}


def _weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in weight_files(folder) if file.exists())


def _check(task: TaskFolder, settings: Settings, folders: Mapping[Role, str]) -> None:
    if "target" not in folders:
        raise ExploreError(f"{task.checkpoints} has no {_NAMES['target']}, nor another model to tune.")
    if settings.train.script:
        raise ExploreError(f"The task trains by {task.script}. Remove train.script from the config.")
    if settings.target.scoring != "letter":
        raise ExploreError("The task's inference script scores letters. Set target.scoring to letter.")
    task.refuse_read_only(Path(str(settings.play.out)))
    if settings.judge.model is None:
        log.warning("%s has no %s, so items will be unverified.", task.checkpoints, _NAMES["judge"])


def _in_process(settings: Settings) -> Settings:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if settings.has_judge and _weight_bytes(Path(str(settings.judge.model))) > memory:
        return _without_judge(settings, "No GPU is visible, and the judge does not fit in memory")
    return settings


def _served(settings: Settings, gpus: Sequence[Gpu], is_managed: bool) -> Settings:
    """The judge takes as few GPUs as hold it, and replicas of the target fill the rest."""
    if (each := _gpus_for(settings, "target", gpus)) is None:
        raise ExploreError(f"{settings.target.model} does not fit on the {len(gpus)} GPUs that are visible.")
    judging = _gpus_for(settings, "judge", gpus[each:]) if settings.has_judge else None
    if judging:
        settings = _on_servers(settings, "judge", judging, 1)
    elif settings.has_judge:
        settings = _without_judge(settings, f"The judge does not fit beside the target on {len(gpus)} GPUs")
    settings = _on_servers(settings, "target", each, (len(gpus) - (judging or 0)) // each)
    return changed(settings, "serve", manage=is_managed)


def _gpus_for(settings: Settings, role: Role, gpus: Sequence[Gpu]) -> int | None:
    given = section(settings, role)
    if "gpus" in given.model_fields_set:
        return given.gpus if given.gpus <= len(gpus) else None
    model = load_base(str(given.model))
    room = _SHARE_FOR_WEIGHTS * _GIB * min((gpu.gib or _ASSUMED_GIB for gpu in gpus), default=0)
    sizes = (size for size in range(1, len(gpus) + 1) if model.can_split(size))
    return next((size for size in sizes if 2 * model.parameters() <= size * room), None)


def _on_servers(settings: Settings, role: Role, gpus: int, replicas: int) -> Settings:
    urls = ",".join(f"http://127.0.0.1:{_FIRST_PORTS[role] + at}/v1" for at in range(replicas))
    return changed(settings, role, model=urls, weights=section(settings, role).model, gpus=gpus)


def _without_judge(settings: Settings, cause: str) -> Settings:
    log.warning("%s, so items will be unverified. To judge them, name a smaller model with --judge.", cause)
    return changed(settings, "judge", model=NO_JUDGE)
