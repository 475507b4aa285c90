"""LLaMA-Factory's arguments: our recipe, the user's YAML over it, and the few that the run decides."""

import logging
import math
from pathlib import Path
from typing import Any, Literal

from explore import configs
from explore.core.errors import ExploreError
from explore.core.secrets import is_secret
from explore.settings.schema import Recipe, Settings, TrainSettings
from explore.system.processes import parse_release, versions_beside
from explore.system.reading import read_yaml
from explore.train.base_model import CHECKED_TEMPLATES, StartingModel
from explore.train.llamafactory import find_llamafactory
from explore.train.task import read_task_arguments, task_of

log = logging.getLogger(__name__)

RECIPES = Path(configs.__file__).with_name("recipes")
# A 7B model's 122 GB of training state needs this many 80 GB cards.
_GPUS_FOR_FULL = 4
# With any of these changed, the run would train on other data, another model or not at all.
_OURS = (
    *("model_name_or_path", "adapter_name_or_path", "stage", "do_train", "mask_history"),
    *("dataset", "dataset_dir", "eval_dataset", "tokenized_path"),
    *("output_dir", "overwrite_output_dir", "resume_from_checkpoint"),
)
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
# Each epoch's rows are held in memory.
MOST_EPOCHS = 10
# LLaMA-Factory's defaults.
TRAINERS_EPOCHS, TRAINERS_RATE = 3, 5e-5
# These count steps or rows, or set rows aside, and would mean something else beside several epochs' rows.
_NEED_ONE_EPOCH = ("max_steps", "max_samples", "val_size")
_RISKS = {
    "max_samples": "trains on only that many rows",
    "packing": "lets a question see other rows' answers, and lowers the cutoff by 1",
    "neat_packing": "lowers the cutoff by 1",
    "val_size": "keeps some rows out of training",
    "train_on_prompt": "trains on the stories' text too",
    "save_only_model": "leaves the optimizer out of checkpoints, so a resume differs or fails",
}
# These change neither the data nor the weights, so a resumed run may have others.
FREE = (
    "logging_steps",
    "save_steps",
    "save_strategy",
    "save_total_limit",
    "report_to",
    "ddp_timeout",
    "dataloader_num_workers",
    "logging_nan_inf_filter",
)
# The variables in which the libraries look for what these arguments hold.
_VARIABLES = {
    "hf_hub_token": "HF_TOKEN",
    "hub_token": "HF_TOKEN",
    "ms_hub_token": "MODELSCOPE_API_TOKEN",
    "swanlab_api_key": "SWANLAB_API_KEY",
}

# Each is tested to give the same loss under a tree mask. Another might ignore the mask without an error.
MASKABLE = ("granite", "llama", "mistral", "qwen2", "qwen3", "smollm3")
# The launcher replaces parts that LLaMA-Factory does not promise to keep.
_RELEASE = "0.9.5"
# These would be ignored, since they act on LLaMA-Factory's own rows or loss, or they replace the attention.
_STOCK_ARGUMENTS = (
    *("max_samples", "val_size", "packing", "neat_packing", "streaming", "train_on_prompt"),
    *("group_by_length", "train_sampling_strategy", "include_effective_tokens_per_second"),
    *("label_smoothing_factor", "use_dft_loss", "use_eaft_loss", "use_asft_loss"),
    *("shift_attn", "use_unsloth", "use_kt", "use_mca", "enable_liger_kernel", "mixture_of_depths"),
)


def choose_arguments(settings: TrainSettings, gpus: int) -> tuple[str, dict[str, Any]]:
    """Returns the recipe's name, and its arguments under the user's. A task's YAML is its recipe."""
    theirs = _read_given(settings)
    if ignored := [name for name in _OURS if theirs.pop(name, None) is not None]:
        log.warning("The run sets these itself, so yours are ignored: %s.", ", ".join(ignored))
    if task := task_of(settings):
        recipe = task.config.name
        theirs = read_task_arguments(task, settings.cutoff, gpus) | dict.fromkeys(_OURS) | theirs
        ours = {}
    else:
        recipe = settings.recipe or _default_recipe(theirs.get("finetuning_type"), gpus)
        ours = _read_recipe(RECIPES / f"{recipe}.yaml")
    for name, risk in _RISKS.items():
        if theirs.get(name):
            log.warning("Your `%s: %s` %s.", name, theirs[name], risk)
    if ours and theirs.get("finetuning_type") not in (None, ours["finetuning_type"]):
        log.warning("The recipe '%s' is set up for another finetuning_type. Check its learning rate.", recipe)
    arguments = (ours | theirs).items()
    return recipe, {name: value for name, value in arguments if value is not None and not is_secret(name)}


def fit_to_shared_rows(settings: TrainSettings, chosen: dict[str, Any]) -> dict[str, Any]:
    """A shared row holds some twenty questions, so a recipe's batch would leave very few steps."""
    return chosen | {name: 1 for name in _BATCH if _read_given(settings).get(name) is None}


def unroll_epochs(settings: TrainSettings, chosen: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    """Returns how many epochs' rows to write, one after another, and arguments that go through them once."""
    epochs = chosen.get("num_train_epochs", TRAINERS_EPOCHS)
    # A script that goes by a YAML of its own would multiply its epochs by the recipe's.
    may_ignore_ours = settings.script and "num_train_epochs" not in _read_given(settings)
    is_usual = isinstance(epochs, int | float) and 1 < epochs <= MOST_EPOCHS
    if not is_usual or may_ignore_ours or any(chosen.get(name) for name in _NEED_ONE_EPOCH):
        return 1, chosen
    written = math.ceil(epochs)
    # Older releases of LLaMA-Factory, which may train on stock rows, refuse this argument.
    in_order = {"disable_shuffling": True} if settings.rows == "shared" else {}
    return written, chosen | {"num_train_epochs": epochs / written} | in_order


def read_secret_variables(settings: TrainSettings) -> dict[str, str]:
    """The user's secrets go to the trainer in its environment, since its arguments are stored in the run."""
    secrets = {name: str(value) for name, value in _read_given(settings).items() if value and is_secret(name)}
    for name in sorted(secrets.keys() - _VARIABLES.keys()):
        log.warning("`%s` is a secret, so the trainer gets it only as the variable %s.", name, name.upper())
    return {_VARIABLES.get(name, name.upper()): value for name, value in secrets.items()}


def with_data_arguments(settings: Settings, arguments: dict[str, Any]) -> Settings:
    """Rows are measured before LLaMA-Factory starts, so its cutoff and template must be ours too."""
    names = {"cutoff_len": "cutoff", "template": "template"}
    given = {ours: arguments[name] for name, ours in names.items() if arguments.get(name) is not None}
    try:
        train = TrainSettings.model_validate(settings.train.model_dump() | given)
    except ValueError:
        raise ExploreError(f"Your cutoff_len should be a number and your template a name: {given}.") from None
    return settings.replace(train=train)


def complete_arguments(chosen: dict[str, Any], settings: Settings, template: str) -> dict[str, Any]:
    """Returns all that decides the weights, apart from the base and the data."""
    # Trainer seeds must fit in 32 bits.
    defaults = {} if settings.train.task else {"seed": settings.seed % 2**32, "report_to": "none"}
    ours = {"stage": "sft", "do_train": True, "template": template, "cutoff_len": settings.train.cutoff}
    # Otherwise a loss that is NaN is logged as the mean of the earlier ones.
    return defaults | chosen | ours | {"logging_nan_inf_filter": False}


def choose_rows(
    settings: TrainSettings, arguments: dict[str, Any], base: StartingModel, template: str | None
) -> Literal["shared", "stock"]:
    if settings.rows == "stock":
        return "stock"
    obstacle = find_settings_obstacle(settings, arguments) or _find_model_obstacle(settings, base, template)
    if obstacle and settings.rows:
        raise ExploreError(
            f"Shared rows cannot be used, since {obstacle}. Change that. They are needed with "
            "`train.rows: shared`, and for the baselines of a round that had them."
        )
    if obstacle:
        log.warning("Using stock rows, which read a story again for each row, since %s.", obstacle)
    return "stock" if obstacle else "shared"


def find_settings_obstacle(settings: TrainSettings, arguments: dict[str, Any]) -> str | None:
    if settings.script or settings.task:
        return "your own script trains"
    if (attention := arguments.get("flash_attn", "auto")) not in ("auto", "sdpa", "disabled"):
        return f"`flash_attn: {attention}` takes no mask"
    return next((f"`{name}` needs stock rows" for name in _STOCK_ARGUMENTS if arguments.get(name)), None)


def _find_model_obstacle(settings: TrainSettings, base: StartingModel, template: str | None) -> str | None:
    if base.family not in MASKABLE or base.has_sliding_window:
        return f"the attention of {base.name} is not known to take a tree mask"
    if template not in CHECKED_TEMPLATES:
        return f"only LLaMA-Factory can render the template '{template}'"
    version = versions_beside(find_llamafactory(settings)).get("llamafactory", "unknown")
    if parse_release(version) != parse_release(_RELEASE):
        return f"LLaMA-Factory's version is {version}, and not {_RELEASE}"
    return None


def _read_given(settings: TrainSettings) -> dict[str, Any]:
    overlay = _read_recipe(Path(settings.overlay)) if settings.overlay else {}
    return overlay | _locate_deepspeed(dict(settings.arguments), Path.cwd())


def _default_recipe(finetuning_type: object, gpus: int) -> Recipe:
    if not gpus:
        return "cpu-lora" if finetuning_type == "lora" else "cpu"
    if finetuning_type is None:
        return "full" if gpus >= _GPUS_FOR_FULL else "lora"
    return "lora" if finetuning_type == "lora" else "full"


def _read_recipe(path: Path) -> dict[str, Any]:
    return _locate_deepspeed(read_yaml(path), path.absolute().parent)


def _locate_deepspeed(arguments: dict[str, Any], folder: Path) -> dict[str, Any]:
    """LLaMA-Factory's examples name their DeepSpeed file from the root of its checkout."""
    name = arguments.get("deepspeed")
    if not isinstance(name, str):
        return arguments
    places = (place / name for place in (folder, *folder.parents, Path.cwd()))
    file = next((place for place in places if place.is_file()), None)
    if file is None:
        raise ExploreError(f"The DeepSpeed config {name} is not in or above {folder}. Give its full path.")
    return arguments | {"deepspeed": str(file)}
