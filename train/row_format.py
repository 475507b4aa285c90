"""Decides between shared rows, which need our launcher, and a stock trainer's rows."""

import logging
from typing import Any, Literal

from explore.core.errors import ExploreError
from explore.settings.schema import Settings, TrainSettings
from explore.system.processes import release, versions_beside
from explore.train.base_model import StartingModel, TrainingTemplate
from explore.train.llamafactory import find_llamafactory

log = logging.getLogger(__name__)

# Each is tested to give the same loss under a tree mask. Another might ignore the mask without an error.
MASKABLE = ("granite", "llama", "mistral", "qwen2", "qwen3", "smollm3")
# The launcher replaces parts that LLaMA-Factory does not promise to keep.
_RELEASE = (0, 9, 5)
# These would be ignored, since they act on LLaMA-Factory's own rows or loss, or they replace the attention.
_STOCK_ARGUMENTS = (
    *("max_samples", "val_size", "packing", "neat_packing", "streaming", "train_on_prompt"),
    *("group_by_length", "train_sampling_strategy", "include_effective_tokens_per_second"),
    *("label_smoothing_factor", "use_dft_loss", "use_eaft_loss", "use_asft_loss"),
    *("shift_attn", "use_unsloth", "use_kt", "use_mca", "enable_liger_kernel", "mixture_of_depths"),
)


def settled_rows(
    settings: Settings, arguments: dict[str, Any], base: StartingModel, layout: TrainingTemplate
) -> Literal["shared", "stock"]:
    if not wants_shared_rows(settings.train):
        return "stock"
    train = settings.train
    obstacle = (
        settings_obstacle(train, arguments) or _model_obstacle(base, layout) or _release_obstacle(train)
    )
    if obstacle and train.rows:
        raise ExploreError(
            f"Shared rows cannot be used, since {obstacle}. Change that. They are needed with "
            "`train.rows: shared`, and for the plain SFT of a round that had them."
        )
    if obstacle:
        log.warning("Using stock rows, which read a story again for each row, since %s.", obstacle)
    return "stock" if obstacle else "shared"


def wants_shared_rows(settings: TrainSettings) -> bool:
    """A mix that is set by counts is trained as it always was."""
    return settings.rows == "shared" if settings.rows else settings.mix.loss_shares is not None


def settings_obstacle(settings: TrainSettings, arguments: dict[str, Any]) -> str | None:
    if settings.script or settings.task:
        return "your own script trains"
    if (attention := arguments.get("flash_attn", "auto")) not in ("auto", "sdpa", "disabled"):
        return f"`flash_attn: {attention}` takes no mask"
    return next((f"`{name}` needs stock rows" for name in _STOCK_ARGUMENTS if arguments.get(name)), None)


def _model_obstacle(base: StartingModel, layout: TrainingTemplate) -> str | None:
    if base.family() not in MASKABLE or base.has_sliding_window():
        return f"the attention of {base.name} is not known to take a tree mask"
    return None if layout.is_checked else f"only LLaMA-Factory can render the template '{layout.template}'"


def _release_obstacle(settings: TrainSettings) -> str | None:
    version = versions_beside(find_llamafactory(settings)).get("llamafactory", "unknown")
    wanted = ".".join(map(str, _RELEASE))
    return None if release(version) == _RELEASE else f"LLaMA-Factory's version is {version}, and not {wanted}"
