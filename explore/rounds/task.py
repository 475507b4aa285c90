"""Plays in the task's folder: finds its models, fits servers to GPUs, and leaves an inference script."""

import importlib
import inspect
import logging
import os
import pprint
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from explore.config.loading import load_settings
from explore.core.errors import ExploreError, ModelError
from explore.infer.stage import story_questions_in
from explore.infer.workflows import plain_workflows
from explore.models.backends import is_served
from explore.models.chat import LocalTemplate
from explore.models.identity import with_recorded_style
from explore.models.spelling import tokenize_letters
from explore.prompts.render import escape_control_tokens, render_story
from explore.questions.workspace import write_questions
from explore.rounds import standalone_inference
from explore.rounds.record import Arm, Source
from explore.rounds.round import RoundContext
from explore.rounds.vllm_servers import ROLES, Role, section
from explore.settings.schema import NO_JUDGE, Settings
from explore.stories.story import GIVES_LETTERS, NAMES_OTHERS
from explore.stories.task import TaskFolder
from explore.system.files import move_aside, write_output
from explore.system.processes import Gpu, visible_gpus
from explore.train.base_model import StartingModel, load_base
from explore.train.llamafactory import weight_files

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
        settings = settings.replace_in("play", time_limit=_HOURS)
    for role, folder in folders.items():
        model = section(settings, role)
        # A profile names the same model on the hub.
        if is_served(model.model) and model.weights in (None, f"Qwen/{Path(folder).name}"):
            settings = settings.replace_in(role, weights=folder)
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
    return settings.replace_in("serve", manage=is_managed)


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
    return settings.replace_in(role, model=urls, weights=section(settings, role).model, gpus=gpus)


def _without_judge(settings: Settings, cause: str) -> Settings:
    log.warning("%s, so items will be unverified. To judge them, name a smaller model with --judge.", cause)
    return settings.replace_in("judge", model=NO_JUDGE)


PATTERNS = {"gives_letters": GIVES_LETTERS.pattern, "names_others": NAMES_OTHERS.pattern}
_NAME, _BLANK = "inference.py", "SETTINGS: dict[str, Any] = {}"
_OWN_IMPORT = re.compile(r"^from (explore\S+) import .*$", re.MULTILINE)


def script_path(task: TaskFolder) -> Path:
    """A script of the user's keeps its name."""
    usual = task.scripts / _NAME
    return usual if not usual.exists() or _is_ours(usual) else usual.with_name(f"explore_{_NAME}")


async def leave_script(context: RoundContext, task: TaskFolder, source: Source, out: Path) -> None:
    if obstacle := _obstacle(source.workflow, context.workspace / "test"):
        log.warning("There is no inference script, since %s. Use `explore infer`.", obstacle)
        if (earlier := script_path(task)).exists() and _is_ours(earlier):
            move_aside(earlier)
        return
    model, path = load_base(context.weights(Arm.of(source.round)).source), script_path(task)
    places = {"model": model.folder, "test": context.workspace / "test", "out": out.with_stem("again")}
    settings: dict[str, Any] = {name: _from_script(task, place) for name, place in places.items()}
    settings |= {"workflow": source.workflow} | _sampling(context)
    settings |= await _prompting(context, model, Arm.of(source.round))
    write_output(path, script_text(settings).encode())


def _obstacle(workflow: str, test: Path) -> str | None:
    if workflow not in standalone_inference.WORKFLOWS:
        return f"it lacks the workflow '{workflow}'"
    return None if _reads_alike(test) else "it would not read these test files as explore does"


def script_text(settings: dict[str, Any]) -> str:
    """The modules of ours that the script imports are written into it, so that it runs without explore."""
    filled = _BLANK.removesuffix("{}") + pprint.pformat(settings, width=100, compact=True, sort_dicts=False)
    script = inspect.getsource(standalone_inference)
    script = _OWN_IMPORT.sub(lambda match: inspect.getsource(importlib.import_module(match[1])), script)
    return script.replace(_BLANK, filled)


def _is_ours(path: Path) -> bool:
    return str(standalone_inference.__doc__).partition("\n")[0].encode() in path.read_bytes()


def _from_script(task: TaskFolder, place: Path) -> str:
    """Relative within the task's folder, so that the script works wherever that is moved."""
    is_within = place.resolve().is_relative_to(task.root.resolve())
    return os.path.relpath(place.resolve(), task.scripts.resolve()) if is_within else str(place.absolute())


async def _prompting(context: RoundContext, model: StartingModel, arm: Arm) -> dict[str, Any]:
    target = with_recorded_style(context.settings.target, context.game.folder(arm).model_of("infer"))
    chat = await model.chat(target)
    frame, prefix = await chat.frame(), chat.style.answer_prefix
    if (letters := await tokenize_letters(chat.template, frame, prefix, chat.style.spellings)) is None:
        raise ModelError(f"To the tokenizer in {model.name}, an option's letter is not one token of its own.")
    engine = {"dtype": target.dtype, "max_model_len": context.settings.serve.max_model_len}
    engine |= {"tensor_parallel_size": target.gpus}
    controls = LocalTemplate(model.name, model.tokenizer).controls
    return {
        "before": frame.before,
        "after": frame.after,
        "prefix": prefix,
        "letter_tokens": list(zip(*letters.tokens.values(), strict=True)),
        "control_tokens": [token for token in controls if escape_control_tokens(token) == token],
        "engine": engine | {"enforce_eager": "--enforce-eager" in target.serve_arguments},
    }


def _sampling(context: RoundContext) -> dict[str, Any]:
    infer = context.settings.infer
    return {
        **PATTERNS,
        "orders": infer.orders,
        "samples": infer.sampled,
        "seed": context.settings.seed,
        "sampling": {"temperature": infer.temperature, "max_tokens": infer.max_tokens},
    }


def _reads_alike(test: Path) -> bool:
    """The script is short, so it knows only the forms that DynToM's own files have."""
    ours = [
        (story.id, each.id, render_story(story), each.question, list(each.options))
        for story, questions in story_questions_in(test, [])
        for each in questions
    ]
    try:
        return sorted(standalone_inference.read_questions(test)) == sorted(ours)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
