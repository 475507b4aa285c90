"""What `play` would do, worked out without starting anything."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from explore.errors import ExploreError
from explore.gpus import Gpu, visible_gpus
from explore.models.loading import is_url
from explore.rounds.estimate import Estimator, Work, disk_bytes
from explore.rounds.inputs import read_inputs
from explore.rounds.record import Game
from explore.rounds.vllm import Role, assumed_gpus, section, shell_lines
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings import Settings
from explore.train import recipe
from explore.train.base import base_name, load_base
from explore.train.factory import CONFIG

_ASSUMED_PARAMETERS = 7_600_000_000


@dataclass(frozen=True)
class Plan:
    commands: list[str]
    work: list[Work]
    disk_bytes: int
    assumptions: list[str]
    hours_allowed: float | None


def make_plan(workspace: Path, settings: Settings, run: Run) -> Plan:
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
    estimator = Estimator(
        settings, read_inputs(workspace, settings), len(gpus), float(arguments.get("num_train_epochs", 3))
    )
    disk = disk_bytes(settings, parameters, arguments.get("finetuning_type") == "full", bool(gpus))
    return Plan(
        _commands(settings, Game(run), gpus, name),
        estimator.all_work(),
        disk,
        [*estimator.assumptions(), *notes],
        settings.play.hours,
    )


def _commands(settings: Settings, game: Game, gpus: list[Gpu], recipe_name: str) -> list[str]:
    """Those of round 1. Later rounds differ only in their paths and names."""

    def servers(role: Role, weights: str | None, name: str) -> list[str]:
        if not is_url(section(settings, role).model or ""):
            return []
        return shell_lines(settings, role, weights or "WEIGHTS", name, gpus)

    first, train = game.folder(1), settings.train
    before = servers("judge", settings.judge.weights, "judge") + servers(
        "target", train.model or settings.target.weights, "round0"
    )
    after = servers("target", str(TrainingFiles(first).model), "round1")
    who = "play starts" if settings.serve.manage else "you run"
    trainer = (
        [train.script, str(TrainingFiles(first) / CONFIG)]
        if train.script
        else [train.executable, "train", f"train/{CONFIG}"]
    )
    return [
        *([f"# To search and judge, {who}:", *before] if before else []),
        f"# To train with the recipe '{recipe_name}', in {first.path}:",
        shlex.join(trainer),
        *([f"# To validate, {who}:", *after] if after else []),
    ]
