"""Quicker kernels for training on a CPU. They change nothing but rounding."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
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


class _Block(NamedTuple):
    """Some queries, the keys that any of them can see, and the mask between the two."""

    queries: slice
    keys: torch.Tensor
    mask: torch.Tensor


# Every layer gets the same mask. A tensor is hashed by its identity.
@lru_cache(maxsize=1)
def _find_blocks(mask: torch.Tensor) -> list[_Block]:
    blocks = []
    for start in range(0, mask.shape[2], _BLOCK):
        part = mask[:, :, start : start + _BLOCK]
        keys = (part.amax((0, 1, 2)) == 0).nonzero()[:, 0]
        blocks.append(_Block(slice(start, start + _BLOCK), keys, part.index_select(3, keys)))
    return blocks


def _attention_by_blocks(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Most of a tree mask is closed, so each block of queries gets only the keys that it can see."""
    if options.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    scaling = options.get("scaling") or query.shape[3] ** -0.5
    query, key = (query * scaling).to(value.dtype), key.to(value.dtype)
    output = _Attention.apply(query, key, value, _find_blocks(attention_mask))  # type: ignore[no-untyped-call]
    return output.transpose(1, 2), None


def _weigh(query: torch.Tensor, key: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The queries of all heads that share a key head are rows of one product."""
    scores = query @ key.mT
    scores.view(len(scores), -1, *mask.shape[2:]).add_(mask.to(scores.dtype))
    return scores.softmax(-1)


def _take(block: _Block, by_head: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    return by_head[:, :, block.queries].reshape(*key.shape[:2], -1, by_head.shape[3])


class _Attention(torch.autograd.Function):
    """Torch's fused kernel takes twice as long. Keeping the weights would nearly double the memory."""

    @staticmethod
    def forward(
        context: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, blocks: list[_Block]
    ) -> torch.Tensor:
        context.save_for_backward(query, key, value)
        context.blocks, outputs = blocks, []
        for block in blocks:
            weights = _weigh(_take(block, query, key), key.index_select(2, block.keys), block.mask)
            output = weights @ value.index_select(2, block.keys)
            outputs.append(output.view(*query.shape[:2], -1, value.shape[3]))
        return torch.cat(outputs, 2)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        query, key, value = context.saved_tensors
        for_query, for_key, for_value = [], torch.zeros(key.shape), torch.zeros(value.shape)
        for block in context.blocks:
            queries, above = _take(block, query, key), _take(block, gradient, key)
            keys, values = key.index_select(2, block.keys), value.index_select(2, block.keys)
            weights = _weigh(queries, keys, block.mask)
            for_scores = torch._softmax_backward_data(above @ values.mT, weights, -1, weights.dtype)
            for_query.append((for_scores @ keys).view(*query.shape[:2], -1, query.shape[3]))
            for_key.index_add_(2, block.keys, (for_scores.mT @ queries).float())
            for_value.index_add_(2, block.keys, (weights.mT @ above).float())
        return torch.cat(for_query, 2), for_key, for_value, None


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
