"""LLaMA-Factory's arguments: our recipe, the user's YAML over it, and the few that the run decides."""

import logging
from pathlib import Path
from typing import Any

from explore.config import PROFILES
from explore.errors import ExploreError
from explore.runs.training import TrainingFiles
from explore.settings import Recipe, Settings, TrainSettings
from explore.train.dataset import DATA_FILE
from explore.yamlfile import read_yaml

log = logging.getLogger(__name__)

RECIPES = PROFILES / "recipes"
# A 7B model's 122 GB of training state needs this many 80 GB cards.
_GPUS_FOR_FULL = 4
# With any of these changed, the run would train on other data, another model or not at all.
_OURS = (
    *("model_name_or_path", "adapter_name_or_path", "stage", "do_train", "mask_history"),
    *("dataset", "dataset_dir", "eval_dataset", "tokenized_path"),
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint"),
)
_RISKS = {
    "max_samples": "trains on only that many rows",
    "packing": "lets a question see other rows' answers, and lowers the cutoff by 1",
    "neat_packing": "lowers the cutoff by 1",
    "val_size": "keeps some rows out of training",
    "train_on_prompt": "trains on the stories' text too",
    "save_only_model": "leaves the optimizer out of checkpoints, so a resumed run differs",
}
# These change neither the data nor the weights, so a resumed run may have others.
FREE = (
    "logging_steps",
    "save_steps",
    "save_total_limit",
    "report_to",
    "ddp_timeout",
    "dataloader_num_workers",
)


def chosen_arguments(settings: TrainSettings, gpus: int) -> tuple[Recipe, dict[str, Any]]:
    theirs = _read(Path(settings.overlay)) if settings.overlay else {}
    theirs |= _located(dict(settings.arguments), Path.cwd())
    if ignored := [name for name in _OURS if theirs.pop(name, None) is not None]:
        log.warning("The run sets these itself, so yours are ignored: %s.", ", ".join(ignored))
    for name, risk in _RISKS.items():
        if theirs.get(name):
            log.warning("Your `%s: %s` %s.", name, theirs[name], risk)
    recipe = settings.recipe or _default_recipe(theirs.get("finetuning_type"), gpus)
    ours = _read(RECIPES / f"{recipe}.yaml")
    if theirs.get("finetuning_type") not in (None, ours["finetuning_type"]):
        log.warning("The recipe '%s' is set up for another finetuning_type. Check its learning rate.", recipe)
    arguments = ours | theirs
    return recipe, {name: value for name, value in arguments.items() if value is not None}


def with_data_arguments(settings: Settings, arguments: dict[str, Any]) -> Settings:
    """Rows are measured before LLaMA-Factory starts, so its cutoff and template must be ours too."""
    names = {"cutoff_len": "cutoff", "template": "template"}
    given = {ours: arguments[name] for name, ours in names.items() if arguments.get(name) is not None}
    try:
        train = TrainSettings.model_validate(settings.train.model_dump() | given)
    except ValueError:
        raise ExploreError(f"Your cutoff_len should be a number and your template a name: {given}.") from None
    return settings.model_copy(update={"train": train})


def training_arguments(chosen: dict[str, Any], settings: Settings, template: str) -> dict[str, Any]:
    """All that decides the weights, apart from the base and the data."""
    # Trainer seeds must fit in 32 bits.
    defaults = {"seed": settings.seed % 2**32, "report_to": "none"}
    ours = {"stage": "sft", "do_train": True, "template": template, "cutoff_len": settings.train.cutoff}
    return defaults | chosen | ours


def path_arguments(base: str, files: TrainingFiles) -> dict[str, Any]:
    return {
        "model_name_or_path": base,
        "dataset": Path(DATA_FILE).stem,
        "dataset_dir": str(files / "data"),
        "output_dir": str(files.output),
    }


def _default_recipe(finetuning_type: object, gpus: int) -> Recipe:
    if not gpus:
        return "cpu-lora" if finetuning_type == "lora" else "cpu"
    if finetuning_type is None:
        return "full" if gpus >= _GPUS_FOR_FULL else "lora"
    return "lora" if finetuning_type == "lora" else "full"


def _read(path: Path) -> dict[str, Any]:
    return _located(read_yaml(path), path.absolute().parent)


def _located(arguments: dict[str, Any], folder: Path) -> dict[str, Any]:
    """LLaMA-Factory's examples name their DeepSpeed file from the root of its checkout."""
    name = arguments.get("deepspeed")
    if not isinstance(name, str):
        return arguments
    places = (place / name for place in (folder, *folder.parents, Path.cwd()))
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise ExploreError(f"The DeepSpeed config {name} is not in or above {folder}. Give its full path.")
    return arguments | {"deepspeed": str(found)}
