"""Leaves the task a copy of `standalone_inference.py`, set to give the submitted answers."""

import importlib
import inspect
import logging
import os
import pprint
import re
from pathlib import Path
from typing import Any

from explore.core.errors import ModelError
from explore.infer.stage import story_questions_in
from explore.models.identity import as_begun
from explore.models.local.template import LocalTemplate
from explore.models.spelling import spelled_letters
from explore.prompts.render import as_text, render_story
from explore.rounds import standalone_inference
from explore.rounds.record import Name
from explore.rounds.round import RoundContext
from explore.rounds.standing import Source
from explore.stories.lettering import GIVES_LETTERS, NAMES_OTHERS
from explore.stories.task import TaskFolder
from explore.system.files import move_aside
from explore.system.outputs import write_output
from explore.train.base_model import StartingModel, load_base

log = logging.getLogger(__name__)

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
    model, path = load_base(context.weights(source.round).source), script_path(task)
    places = {"model": model.folder, "test": context.workspace / "test", "out": out.with_stem("again")}
    settings: dict[str, Any] = {name: _from_script(task, place) for name, place in places.items()}
    settings |= {"workflow": source.workflow} | _sampling(context)
    settings |= await _prompting(context, model, source.round)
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


async def _prompting(context: RoundContext, model: StartingModel, name: Name) -> dict[str, Any]:
    target = as_begun(context.settings.target, context.game.folder(name).begun_with("infer"))
    chat = await model.chat(target)
    frame, prefix = await chat.frame(), chat.style.answer_prefix
    if (letters := await spelled_letters(chat.template, frame, prefix, chat.style.spellings)) is None:
        raise ModelError(f"To the tokenizer in {model.name}, an option's letter is not one token of its own.")
    engine = {"dtype": target.dtype, "max_model_len": context.settings.serve.max_model_len}
    engine |= {"tensor_parallel_size": target.gpus}
    controls = LocalTemplate(model.name, model.tokenizer).controls
    return {
        "before": frame.before,
        "after": frame.after,
        "prefix": prefix,
        "letter_tokens": list(zip(*letters.tokens.values(), strict=True)),
        "control_tokens": [token for token in controls if as_text(token) == token],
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
