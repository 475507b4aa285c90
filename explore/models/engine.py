"""Reads log-probabilities from a transformers model, computing as little as it can.

A story's keys and values are computed once. What follows the story is packed into trees that attend to
that one copy, and the output layer runs only at the places that are read.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from explore.errors import ModelError
from explore.models.packing import Pack, Tokens, pack_all, shared_length

# Attention within a pack grows with the square of its size, and a GPU needs larger packs to stay busy.
_PACK_TOKENS = {"cpu": 512, "cuda": 2048}


@dataclass(frozen=True)
class Reading:
    """Asks for the log-probability of token `wanted[i]` after `tokens[: after[i] + 1]`, for each i."""

    tokens: Tokens
    after: Sequence[int]
    wanted: Sequence[int]


class Engine:
    def __init__(self, network: Any) -> None:
        self.network = network
        self.computed = 0
        self._pack_tokens = _PACK_TOKENS.get(network.device.type, _PACK_TOKENS["cpu"])
        # transformers 5 renamed this argument part-way, and a model ignores names that it does not know.
        takes_cache = "cache" in inspect.signature(network.forward).parameters
        self._cache_argument = "cache" if takes_cache else "past_key_values"
        self._prefix: Tokens = ()
        self._cache = DynamicCache()

    @torch.inference_mode()
    def read(self, prefix: Tokens, readings: Sequence[Reading]) -> list[list[float]]:
        """`prefix` is worth keeping for the next call. Only as much as all the readings share is used."""
        for reading in readings:
            usable = min(len(prefix), min(reading.after))
            if reading.tokens[:usable] != prefix[:usable]:
                usable = shared_length(reading.tokens, prefix)
            prefix = prefix[:usable]
        try:
            self._keep(prefix)
            found: dict[int, list[float]] = {}
            for pack in pack_all([reading.tokens[len(prefix) :] for reading in readings], self._pack_tokens):
                found |= self._read_pack(pack, readings)
        except BaseException:
            # A pass that stops half-way leaves some layers longer than others.
            self._prefix, self._cache = (), DynamicCache()
            raise
        return [found[index] for index in range(len(readings))]

    @torch.inference_mode()
    def check(self, name: str) -> None:
        """Refuses an architecture that ignores the tree's mask or positions, and so would score wrongly."""
        prefix = tuple(range(30, 38))
        tokens = prefix + tuple(range(70, 74))
        readings = [Reading(prefix + tuple(range(40, 64)), [31], [50]), Reading(tokens, [11] * 16, range(16))]
        try:
            packed = torch.tensor(self.read(prefix, readings)[1])
            plain = self.network(input_ids=self._tensor([tokens])).logits[0, -1].float().log_softmax(-1)[:16]
            gap = float((packed - plain.cpu()).abs().mean())
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as error:
            raise ModelError(f"{name} cannot score packed prompts ({error}). Serve it with vLLM.") from error
        if not gap <= (1e-3 if self.network.dtype == torch.float32 else 0.3):
            raise ModelError(f"{name} scores packed and plain prompts {gap:.3f} apart. Serve it with vLLM.")

    def _keep(self, prefix: Tokens) -> None:
        shared = shared_length(self._prefix, prefix)
        if shared < len(self._prefix):
            self._cache.crop(shared - len(self._prefix))
        if shared < len(prefix):
            tokens = self._tensor([prefix[shared:]])
            self._forward(input_ids=tokens, logits_to_keep=1)
            self.computed += len(prefix) - shared
        self._prefix = prefix

    def _read_pack(self, pack: Pack, readings: Sequence[Reading]) -> dict[int, list[float]]:
        start = len(self._prefix)
        places = {
            index: [path[after - start] for after in readings[index].after]
            for index, path in pack.paths.items()
        }
        rows = {place: row for row, place in enumerate(sorted({p for each in places.values() for p in each}))}
        logits = self._forward(
            input_ids=self._tensor([pack.tokens]),
            position_ids=self._tensor([pack.depths]) + start,
            attention_mask=self._mask(pack),
            logits_to_keep=self._tensor(list(rows)),
        )
        self._cache.crop(-len(pack.tokens))
        self.computed += len(pack.tokens)
        at = self._tensor([rows[place] for each in places.values() for place in each])
        wanted = self._tensor([token for index in places for token in readings[index].wanted])
        values = iter(logits.float().log_softmax(-1)[at, wanted].tolist())
        return {index: [next(values) for _ in each] for index, each in places.items()}

    def _forward(self, **inputs: object) -> Any:
        return self.network(**inputs, **{self._cache_argument: self._cache}, use_cache=True).logits[0]

    def _mask(self, pack: Pack) -> torch.Tensor:
        start, size, dtype = len(self._prefix), len(pack.tokens), self.network.dtype
        mask = torch.zeros((size, start + size), dtype=dtype, device=self.network.device)
        hidden = torch.from_numpy(~pack.visibility()).to(mask.device)
        mask[:, start:].masked_fill_(hidden, torch.finfo(dtype).min)
        return mask[None, None]

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.network.device)
