"""Finds and loads a transformers checkpoint, from a folder or the Hugging Face hub."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.hub import cached_file

from explore.core.errors import ModelError
from explore.models.identity import Identity, hash_model_files
from explore.models.local.kernels import best_dtype, has_bfloat16, speed_up
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    network: Any
    tokenizer: Any
    identity: Identity

    @property
    def longest_prompt(self) -> int:
        """A sliding window counts as the limit, because packed prompts attend to the whole story."""
        config = self.network.config.get_text_config()
        limits = (getattr(config, name, None) for name in ("max_position_embeddings", "sliding_window"))
        return min(filter(None, limits), default=sys.maxsize)

    @property
    def vocabulary_size(self) -> int:
        """The output layer is often padded beyond the tokenizer's last token."""
        return max(int(self.network.config.get_text_config().vocab_size), len(self.tokenizer))

    @property
    def ends_of_text(self) -> list[int]:
        ends = self.network.generation_config.eos_token_id
        return [ends] if isinstance(ends, int) else list(ends or ())


_open: dict[tuple[str, str, str], Checkpoint] = {}
_users = Counter[tuple[str, str, str]]()


@contextmanager
def shared_checkpoint(name: str, settings: ModelSettings) -> Iterator[Checkpoint]:
    """A model that is both judge and target is in memory once."""
    key = (name, settings.device, settings.dtype)
    if key not in _open:
        _open[key] = load_checkpoint(name, settings)
    _users[key] += 1
    try:
        yield _open[key]
    finally:
        _users[key] -= 1
        if not _users[key]:
            # Cycles keep the network until Python next collects them, but a trainer may need its memory now.
            _open.pop(key).network.to_empty(device="meta")
            torch.cuda.empty_cache()


def load_checkpoint(name: str, settings: ModelSettings) -> Checkpoint:
    device = _device(settings.device)
    dtype = settings.dtype if settings.dtype != "auto" else best_dtype(device)
    source = str(Path(name).expanduser()) if name.startswith("~") else name
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    log.info("Loading %s on %s in %s", name, device, dtype)
    if device.type == "cpu" and dtype == "bfloat16" and not has_bfloat16():
        log.warning(
            "This processor has no bfloat16 instructions. A new run in float32 would be much quicker."
        )
    folder = _folder(source)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source, dtype=getattr(torch, dtype), device_map=device, output_loading_info=True
        )
    except Exception as error:  # Each file format and library has errors of its own.
        raise ModelError(f"Cannot load {name} as a language model: {_first_line(error)}") from error
    network, report = loaded
    if report["missing_keys"]:
        missing = sorted(report["missing_keys"])
        raise ModelError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}. Save it again.")
    speed_up(network)
    return Checkpoint(network.eval(), tokenizer, Identity(name, f"{hash_model_files(folder)}:{dtype}"))


def _folder(source: str) -> Path:
    if Path(source).is_dir():
        if not (Path(source) / "config.json").is_file():
            raise ModelError(
                f"{source} has no config.json, so it is no model folder. Merge an adapter first."
            )
        return Path(source)
    try:
        return Path(str(cached_file(source, "config.json"))).parent
    except Exception as error:
        raise ModelError(
            f"Unknown model '{source}': it is no folder, and the Hugging Face hub did not supply it. "
            "Check the spelling, your network and, for a private model, your login."
        ) from error


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"Cannot use device '{name}': {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
