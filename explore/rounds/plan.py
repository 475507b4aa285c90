"""What `play` would do, worked out without starting anything."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.models.backends import is_served
from explore.rounds.estimate import Speeds, Work, disk_bytes, estimator_for, guessed_speeds
from explore.rounds.preflight import read_inputs
from explore.rounds.record import PlayRun
from explore.rounds.vllm_servers import Role, assumed_gpus, section, shell_lines
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings.schema import Settings
from explore.system.gpus import Gpu, visible_gpus
from explore.train import recipe
from explore.train.base_model import base_name, load_base
from explore.train.llamafactory import CONFIG, LAUNCHER, script_folder
from explore.train.task import task_of

_ASSUMED_PARAMETERS = 7_600_000_000


@dataclass(frozen=True)
class Plan:
    commands: list[str]
    work: list[Work]
    speeds: Speeds
    disk_bytes: int
    assumptions: list[str]
    hours_allowed: float | None


def make_plan(workspace: Path, settings: Settings, run: Run, measured: Speeds | None = None) -> Plan:
    gpus, notes = visible_gpus(), []
    name, arguments = recipe.chosen_arguments(settings.train, len(gpus))
    if not gpus and not arguments.get("use_cpu"):
        gpus = assumed_gpus(settings)
        notes.append(f"No GPU is visible here, so {len(gpus)} are assumed.")
    try:
        parameters = load_base(base_name(settings)).parameters()
    except ExploreError:
        parameters = _ASSUMED_PARAMETERS
        notes.append("The model's config cannot be read here, so it is assumed to be the size of Qwen2-7B.")
    estimator = estimator_for(settings, read_inputs(workspace, settings), len(gpus))
    speeds = measured or guessed_speeds(settings, len(gpus))
    disk = disk_bytes(settings, parameters, arguments.get("finetuning_type") == "full", bool(gpus))
    return Plan(
        _commands(settings, PlayRun(run), gpus, name, estimator.has_shared_rows),
        estimator.all_work(),
        speeds,
        disk,
        [*estimator.assumptions(speeds), *notes],
        settings.play.hours,
    )


def _commands(
    settings: Settings, game: PlayRun, gpus: list[Gpu], recipe_name: str, is_shared: bool
) -> list[str]:
    """Those of round 1. Later rounds differ only in their paths and names."""

    def servers(role: Role, weights: str | None, name: str) -> list[str]:
        if not is_served(section(settings, role).model):
            return []
        return shell_lines(settings, role, weights or "WEIGHTS", name, gpus)

    first, train = game.folder(1), settings.train
    before = servers("judge", settings.judge.weights, "judge") + servers(
        "target", train.model or settings.target.weights, "round0"
    )
    after = servers("target", str(TrainingFiles(first).model), "round1")
    who = "play starts" if settings.serve.manage else "you run"
    if task := task_of(train):
        trainer, place = ["bash", str(task.script)], f"by {task.config.name}, in {script_folder(train)}"
    else:
        own = [train.script, str(TrainingFiles(first) / CONFIG)] if train.script else None
        program = ["python", "-m", LAUNCHER] if is_shared else [train.executable]
        trainer = own or [*program, "train", f"train/{CONFIG}"]
        place = f"with the recipe '{recipe_name}', in {first.path}"
        place += ", by LLaMA-Factory's Python with our launcher on its path" if is_shared else ""
    return [
        *([f"# To search and judge, {who}:", *before] if before else []),
        f"# To train {place}:",
        shlex.join(trainer),
        *([f"# To validate, {who}:", *after] if after else []),
    ]
