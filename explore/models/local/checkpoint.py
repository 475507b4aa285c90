"""Loads a transformers checkpoint and its chat template, in the quickest precision for this machine."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils.hub import cached_file

from explore.core.errors import ModelError
from explore.models.identity import Identity, hash_model_files
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
# On x86, torch's default for float32 is MKL. It is slow on AMD's processors, and on Intel's for few rows.
_X86_FLAG = "avx2"
# Below either size, a call of oneDNN costs more than it saves.
_LEAST_WEIGHTS, _LEAST_ROWS = 2**19, 4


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
    device = _find_device(settings.device)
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
    folder = _find_folder(source)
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


class OneDnnLinear(torch.nn.Linear):
    """The weights stay as they are. Reordering them for oneDNN gains little, and would copy each."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # The kernel has no backward pass.
        if torch.is_grad_enabled() or input.numel() < _LEAST_ROWS * self.in_features:
            return super().forward(input)
        output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
            input, self.weight, self.bias, "none", [], ""
        )
        return output


def best_dtype(device: torch.device) -> str:
    """The choice goes by instructions and never by a timing, so one machine always gives the same scores."""
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported() else "float32"
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def has_bfloat16() -> bool:
    """Without the instructions, or oneDNN to use them, bfloat16 is several times slower than float32."""
    return _has_onednn() and not _BFLOAT16_FLAGS.isdisjoint(processor_flags())


def speed_up(network: torch.nn.Module) -> None:
    """Sends float32 linear layers through oneDNN where that is quicker. In bfloat16, torch does so itself."""
    if not (_has_onednn() and _X86_FLAG in processor_flags()):
        return
    for layer in network.modules():
        if type(layer) is torch.nn.Linear and _gains(layer.weight):
            layer.__class__ = OneDnnLinear


@cache
def processor_flags() -> frozenset[str]:
    if hasattr(torch.cpu, "get_capabilities"):
        return frozenset(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    listing = Path("/proc/cpuinfo")
    return frozenset(listing.read_text().split() if listing.exists() else ())


def _gains(weight: torch.Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _LEAST_WEIGHTS


def _has_onednn() -> bool:
    return bool(torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]


def _find_folder(source: str) -> Path:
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


def _find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"Cannot use device '{name}': {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
