"""Quicker kernels for training on a CPU. They change nothing but rounding."""

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

_BLOCK = 128
# Below this, a call of oneDNN costs more than it saves.
_LEAST_WEIGHTS = 2**16


def has_bfloat16() -> bool:
    """Without these instructions, it is several times slower than float32."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def speed_up(model: torch.nn.Module) -> None:
    ALL_ATTENTION_FUNCTIONS["sdpa"] = _attention_by_blocks
    # On x86, torch's default for float32 is MKL, which is slow on AMD's processors.
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if is_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        for layer in (layer for layer in model.modules() if type(layer) is torch.nn.Linear):
            if layer.weight.dtype == torch.float32 and layer.weight.numel() >= _LEAST_WEIGHTS:
                layer.__class__ = _OneDnnLinear


def _attention_by_blocks(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Most of a tree mask is closed, so each block of queries gets only the keys that it can see."""
    outputs, masks = [], torch.split(attention_mask, _BLOCK, 2)
    for queries, mask in zip(torch.split(query, _BLOCK, 2), masks, strict=True):
        if value.dtype == torch.bfloat16:
            # Keeping the weights for the backward pass would nearly double the memory.
            block = checkpoint(_by_products, queries, key, value, mask, options, use_reentrant=False)
        else:
            block = sdpa_attention_forward(module, queries, *_visible(key, value, mask), **options)[0]
        outputs.append(block)
    return torch.cat(outputs, 1), None


def _visible(
    key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    seen = (mask.amax((0, 1, 2)) == 0).nonzero()[:, 0]
    return key.index_select(2, seen), value.index_select(2, seen), mask.index_select(3, seen)


def _by_products(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, options: dict[str, Any]
) -> torch.Tensor:
    """In bfloat16, torch's fused kernel takes twice as long, mostly in its backward pass."""
    key, value, mask = [tensor.to(value.dtype) for tensor in _visible(key, value, mask)]
    by_head, by_key_head = (*query.shape[:3], -1), (*key.shape[:2], -1)
    query = (query * options["scaling"]).to(value.dtype).reshape(*by_key_head, query.shape[3])
    scores = (query @ key.transpose(2, 3)).view(by_head).add_(mask)
    weights = torch.nn.functional.dropout(scores.softmax(-1), options.get("dropout", 0.0))
    return (weights.view(*by_key_head, key.shape[2]) @ value).view(by_head).transpose(1, 2)


def _times_transposed(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
        left.contiguous(), right.contiguous(), None, "none", [], ""
    )
    return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return _times_transposed(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        (inputs, weight), (for_inputs, for_weight) = context.saved_tensors, context.needs_input_grad
        return (
            _times_transposed(gradient, weight.T) if for_inputs else None,
            _times_transposed(gradient.flatten(0, -2).T, inputs.flatten(0, -2).T) if for_weight else None,
        )


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        product: torch.Tensor = _Product.apply(input, self.weight)  # type: ignore[no-untyped-call]
        return product if self.bias is None else product + self.bias
