"""Picks the quickest precision and matrix kernels for this processor.

The choice goes by its instructions and never by a timing, so that one machine always gives the same scores.
"""

from functools import cache
from pathlib import Path

import torch

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
# On x86, torch's default for float32 is MKL. It is slow on AMD's processors, and on Intel's for few rows.
_X86_FLAG = "avx2"
# Below either size, a call of oneDNN costs more than it saves.
_LEAST_WEIGHTS, _LEAST_ROWS = 2**19, 4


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
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported() else "float32"
    return "bfloat16" if device.type == "cpu" and has_bfloat16() else "float32"


def has_bfloat16() -> bool:
    """Without the instructions, or without oneDNN to use them, it is several times slower than float32."""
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
