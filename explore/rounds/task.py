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
from explore.infer.stage import read_test_set
from explore.infer.workflows import list_plain_workflows
from explore.models.backends import is_served
from explore.models.chat import LocalTemplate
from explore.models.identity import with_recorded_style
from explore.models.spelling import tokenize_letters
from explore.prompts.render import escape_control_tokens, render_story
from explore.rounds import standalone_inference
from explore.rounds.arm import Arm
from explore.rounds.record import SubmissionSource
from explore.rounds.round import RoundContext
from explore.rounds.serving import ROLES, ServedRole, section
from explore.settings.schema import NO_JUDGE, Settings
from explore.stories.story import GIVES_LETTERS, NAMES_OTHERS
from explore.stories.task import TaskFolder
from explore.system.files import move_aside, write_output
from explore.system.processes import Gpu, visible_gpus
from explore.train.base_model import StartingModel, load_base
from explore.train.llamafactory import weight_files
from explore.train.stage import MOST_FOR_A_CPU

log = logging.getLogger(__name__)

_NAMES: dict[ServedRole, str] = {"target": "Qwen2-7B-Instruct", "judge": "Qwen2-72B-Instruct"}
# Away from vLLM's usual port, where the user may have a server.
_FIRST_PORTS: dict[ServedRole, int] = {"target": 18000, "judge": 18100}
# The rest of a GPU is for keys and values.
_SHARE_FOR_WEIGHTS = 0.7
_GIB, _ASSUMED_GIB, _GPUS_IN_A_NODE = 2**30, 80, 8
_HOURS, _BUDGET = "47h", 200
_SCRIPT, _BLANK = "inference.py", "SETTINGS: dict[str, Any] = {}"
_OWN_IMPORT = re.compile(r"^from (explore\S+) import .*$", re.MULTILINE)
PATTERNS = {"gives_letters": GIVES_LETTERS.pattern, "names_others": NAMES_OTHERS.pattern}


def task_settings(
    task: TaskFolder, config: str | None, flags: Mapping[str, object], is_plan: bool = False
) -> Settings:
    """Fills in, from the task's folder and the machine, what the config and the flags leave open.

    A plan that is made with no GPU, as on a login node, is for a whole node if the target needs GPUs.
    """
    gpus, folders = visible_gpus(), _find_checkpoints(task)
    if (
        is_plan
        and not gpus
        and "target" in folders
        and load_base(folders["target"]).parameters() > MOST_FOR_A_CPU
    ):
        gpus = [Gpu(str(number), _ASSUMED_GIB) for number in range(_GPUS_IN_A_NODE)]
    defaults: dict[str, dict[str, object]] = {role: {"model": folder} for role, folder in folders.items()}
    defaults["train"] = {"task": str(task.root)}
    defaults["play"] = {"out": str(task.outputs / "test.json")}
    if gpus:
        defaults["search"] = {"budget": _BUDGET}
        defaults["play"] |= {"workflows": list_plain_workflows(), "plain_sft": True, "fill": True}
    settings = load_settings(config, flags, defaults)
    if "target" not in folders:
        raise ExploreError(f"{task.checkpoints} has no {_NAMES['target']}, nor another model to tune.")
    if settings.train.script:
        raise ExploreError(f"The task trains by {task.script}. Remove train.script from the config.")
    if settings.target.scoring != "letter":
        raise ExploreError("The task's inference script scores letters. Set target.scoring to letter.")
    task.refuse_read_only(Path(str(settings.play.out)))
    if settings.judge.model is None:
        log.warning("%s has no %s, so items will be unverified.", task.checkpoints, _NAMES["judge"])
    if not (settings.play.time_limit or settings.play.deadline):
        settings = settings.replace_in("play", time_limit=_HOURS)
    for role, folder in folders.items():
        model = section(settings, role)
        # A profile names the same model on the hub.
        if is_served(model.model) and model.weights in (None, f"Qwen/{Path(folder).name}"):
            settings = settings.replace_in(role, weights=folder)
    if any(is_served(section(settings, role).model) for role in ROLES):
        return settings
    return _fit_to_machine(settings, gpus, flags.get("serve.manage") is not False)


def _find_checkpoints(task: TaskFolder) -> dict[ServedRole, str]:
    """Finds them by their names. Of other models, the smallest is the target and the largest the judge."""
    named = {role: task.checkpoints / name for role, name in _NAMES.items()}
    models = sorted((file.parent for file in task.checkpoints.glob("*/config.json")), key=_weight_bytes)
    others = [folder for folder in models if folder not in named.values()]
    chosen = {role: folder for role, folder in named.items() if folder in models}
    if "target" not in chosen and others:
        chosen["target"] = others.pop(0)
        if others:
            chosen.setdefault("judge", others[-1])
    return {role: str(folder) for role, folder in chosen.items()}


def _weight_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in weight_files(folder) if file.exists())


def _fit_to_machine(settings: Settings, gpus: Sequence[Gpu], is_managed: bool) -> Settings:
    """The judge takes as few GPUs as hold it, and replicas of the target fill the rest."""
    if not gpus:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if settings.has_judge and _weight_bytes(Path(str(settings.judge.model))) > memory:
            return _without_judge(settings, "No GPU is visible, and the judge does not fit in memory")
        return settings
    if not (size := _count_gpus(settings, "target", gpus)):
        raise ExploreError(f"{settings.target.model} does not fit on the {len(gpus)} GPUs that are visible.")
    if judging := _count_gpus(settings, "judge", gpus[size:]) if settings.has_judge else 0:
        settings = _on_servers(settings, "judge", judging, 1)
    elif settings.has_judge:
        settings = _without_judge(settings, f"The judge does not fit beside the target on {len(gpus)} GPUs")
    settings = _on_servers(settings, "target", size, (len(gpus) - judging) // size)
    return settings.replace_in("serve", manage=is_managed)


def _count_gpus(settings: Settings, role: ServedRole, gpus: Sequence[Gpu]) -> int:
    """Counts the GPUs that one server of the role needs, or returns 0 if these are too few."""
    given = section(settings, role)
    if "gpus" in given.model_fields_set:
        return given.gpus if given.gpus <= len(gpus) else 0
    model = load_base(str(given.model))
    room = _SHARE_FOR_WEIGHTS * _GIB * min((gpu.gib or _ASSUMED_GIB for gpu in gpus), default=0)
    sizes = (size for size in range(1, len(gpus) + 1) if model.can_split(size))
    return next((size for size in sizes if 2 * model.parameters() <= size * room), 0)


def _on_servers(settings: Settings, role: ServedRole, gpus: int, replicas: int) -> Settings:
    urls = ",".join(f"http://127.0.0.1:{_FIRST_PORTS[role] + at}/v1" for at in range(replicas))
    return settings.replace_in(role, model=urls, weights=section(settings, role).model, gpus=gpus)


def _without_judge(settings: Settings, cause: str) -> Settings:
    log.warning("%s, so items will be unverified. To judge them, name a smaller model with --judge.", cause)
    return settings.replace_in("judge", model=NO_JUDGE)


async def leave_script(context: RoundContext, task: TaskFolder, source: SubmissionSource, out: Path) -> None:
    """Writes the script that gives the submitted answers again. A script of the user's keeps its name."""
    path, test = task.scripts / _SCRIPT, context.job.workspace / "test"
    if path.exists() and not _is_ours(path):
        path = path.with_name(f"explore_{_SCRIPT}")
    if source.workflow not in standalone_inference.WORKFLOWS:
        obstacle = f"it lacks the workflow '{source.workflow}'"
    elif not _reads_alike(test):
        obstacle = "it would not read these test files as explore does"
    else:
        model = load_base(context.weights(arm := Arm.of(source.round)).source)
        places = {"model": model.folder, "test": test, "out": out.with_stem("again")}
        settings = {name: _from_script(task, place) for name, place in places.items()}
        asking = {"workflow": source.workflow, "by_type": source.by_type}
        asking |= await _describe_asking(context, model, arm)
        write_output(path, script_text(settings | asking).encode())
        return
    log.warning("There is no inference script, since %s. Use `explore infer`.", obstacle)
    if path.exists() and _is_ours(path):
        move_aside(path)


async def _describe_asking(context: RoundContext, model: StartingModel, arm: Arm) -> dict[str, Any]:
    """Returns the script's settings for sampling, prompting and vLLM."""
    settings, infer = context.settings, context.settings.infer
    target = with_recorded_style(settings.target, context.game.folder(arm).model_of("infer"))
    chat = await model.chat(target)
    frame, prefix = await chat.frame(), chat.style.answer_prefix
    if (letters := await tokenize_letters(chat.template, frame, prefix, chat.style.spellings)) is None:
        raise ModelError(f"To the tokenizer in {model.name}, an option's letter is not one token of its own.")
    engine = {"dtype": target.dtype, "max_model_len": settings.serve.max_model_len}
    engine |= {"tensor_parallel_size": target.gpus}
    controls = LocalTemplate(model.name, model.tokenizer).controls
    return PATTERNS | {
        "orders": infer.orders,
        "samples": infer.sampled,
        "seed": settings.seed,
        "sampling": {"temperature": infer.temperature, "max_tokens": infer.max_tokens},
        "before": frame.before,
        "after": frame.after,
        "prefix": prefix,
        "letter_tokens": list(zip(*letters.tokens.values(), strict=True)),
        "control_tokens": [token for token in controls if escape_control_tokens(token) == token],
        "engine": engine | {"enforce_eager": "--enforce-eager" in target.serve_arguments},
    }


def script_text(settings: dict[str, Any]) -> str:
    """The modules of ours that the script imports are written into it, so that it runs without explore."""
    filled = _BLANK.removesuffix("{}") + pprint.pformat(settings, width=100, compact=True, sort_dicts=False)
    script = inspect.getsource(standalone_inference)
    script = _OWN_IMPORT.sub(lambda match: inspect.getsource(importlib.import_module(match[1])), script)
    return script.replace(_BLANK, filled)


def _is_ours(path: Path) -> bool:
    return str(standalone_inference.__doc__).partition("\n")[0].encode() in path.read_bytes()


def _from_script(task: TaskFolder, place: Path) -> str:
    """A path within the task's folder is relative, so that the script works wherever that is moved."""
    is_within = place.resolve().is_relative_to(task.root.resolve())
    return os.path.relpath(place.resolve(), task.scripts.resolve()) if is_within else str(place.absolute())


def _reads_alike(test: Path) -> bool:
    """The script is short, so it knows only the forms that DynToM's own files have."""
    ours = [
        (story.id, asked.id, render_story(story), asked.question, list(asked.options))
        for story, questions in read_test_set(test, [])
        for asked in questions
    ]
    try:
        return sorted(standalone_inference.read_questions(test)) == sorted(ours)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
