"""Reads log-probabilities and text from a transformers model, computing as little as it can.

A story's keys and values are computed once. What follows the story is packed into trees that attend to
that one copy, with no padding, and the output layer runs only at the places that are read.
"""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from threading import Event, current_thread
from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer
from numpy.typing import NDArray
from torch.nn import ModuleList
from transformers import DynamicCache

from explore.core.errors import ModelError
from explore.core.progress import BATCH_WATCHER
from explore.models.chat import Tokens
from explore.models.packing import Pack, pack_all, shared_length
from explore.prompts.render import GenerationRequest

# Attention within a pack grows with the square of its size, and a GPU needs larger packs to stay busy.
_PACK_TOKENS = {"cpu": 512, "cuda": 2048}
# Replies are written side by side, so their prompts must share one pack.
_WRITING_PACK_TOKENS = 4096
_NESTED_READINGS = 4


@dataclass(frozen=True)
class Reading:
    """Asks for the log-probability of token `wanted[i]` after `tokens[: after[i] + 1]`, for each i."""

    tokens: Tokens
    after: Sequence[int]
    wanted: Sequence[int]


@dataclass
class Vocabulary:
    """`ends` are the tokens that end a reply, the end of turn first."""

    tokenizer: Any
    size: int
    ends: tuple[int, ...]

    @cached_property
    def _for_grammars(self) -> LLTokenizer:
        return from_tokenizer(self.tokenizer, n_vocab=self.size, eos_token=self.ends[0])

    def matcher(self, schema: str) -> LLMatcher:
        # Left free, a weak model fills its reply with white space.
        layout: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
        return LLMatcher(self._for_grammars, LLMatcher.grammar_from_json_schema(schema, defaults=layout))


class Sampler:
    """Picks a reply's tokens by its own random stream, so that its neighbours in a batch change nothing."""

    def __init__(
        self, request: GenerationRequest, vocabulary: Vocabulary, room: int, stopping: Event
    ) -> None:
        self.tokens: list[int] = []
        self.complete = False
        self._temperature, self._most = request.temperature, min(request.max_tokens, room)
        self._ends = vocabulary.ends
        self._matcher = vocabulary.matcher(request.schema) if request.schema else None
        self._rng = random.Random(request.seed)
        self._stopping = stopping

    def __call__(self, logits: torch.Tensor) -> int | None:
        """Returns the next token, or None to end the reply."""
        if self._stopping.is_set():
            raise ModelError("The model was closed while it was writing.")
        token = self._pick(logits)
        if token in self._ends:
            self.complete = True
            return None
        self.tokens.append(token)
        if self._matcher is not None:
            if not self._matcher.consume_token(token):
                raise ModelError(f"Cannot hold the model to a JSON Schema: {self._matcher.get_error()}")
            self.complete = self._matcher.is_stopped()
        return None if self.complete or len(self.tokens) >= self._most else token

    def _pick(self, logits: torch.Tensor) -> int:
        if not logits.max().isfinite():
            raise ModelError("The model scored a token as NaN or infinite. Check its weights and dtype.")
        if self._matcher is not None:
            allowed = np.frombuffer(self._matcher.compute_logit_bias(), dtype=np.uint8)[: len(logits)]
            logits = logits.masked_fill(torch.from_numpy(allowed == 0), -torch.inf)
        if not self._temperature:
            return int(logits.argmax())
        # Several times quicker than `torch.multinomial`, which draws a number for every token.
        totals = (logits / self._temperature).softmax(-1).cumsum(0, dtype=torch.float64)
        return int(torch.searchsorted(totals, self._rng.random() * totals[-1], right=True))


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
        stacks = (module for module in network.modules() if isinstance(module, ModuleList))
        self._layers = next(stacks, ModuleList())

    @torch.inference_mode()
    def read(self, prefix: Tokens, readings: Sequence[Reading], nested: bool = False) -> list[list[float]]:
        """`prefix` is worth keeping for the next call. Only as much as all the readings share is used.

        `nested` readings continue one another. They get larger packs, since each new pack starts over.
        """
        logprobs: dict[int, list[float]] = {}
        prefix = _shared_start(prefix, [reading.tokens[: min(reading.after)] for reading in readings])
        tails = [reading.tokens[len(prefix) :] for reading in readings]
        room = _NESTED_READINGS * max(map(len, tails), default=0) if nested else 0
        packs = list(pack_all(tails, max(room, self._pack_tokens)))
        total = len(prefix) - shared_length(self._prefix, prefix) + sum(len(pack.tokens) for pack in packs)
        with self._watched(total), self._holding_prefix(prefix):
            for pack in packs:
                logprobs |= self._read_pack(pack, readings)
        return [logprobs[index] for index in range(len(readings))]

    @torch.inference_mode()
    def write(self, prompts: Sequence[Tokens], samplers: Sequence[Sampler]) -> None:
        """Continues each prompt until its sampler ends it."""
        # All that they share is kept, since the next request often goes on from it.
        with self._holding_prefix(prefix := _shared_start(prompts[0], [prompt[:-1] for prompt in prompts])):
            for pack in pack_all([prompt[len(prefix) :] for prompt in prompts], _WRITING_PACK_TOKENS):
                self._write_pack(pack, samplers)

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

    @contextmanager
    def _watched(self, total: int) -> Iterator[None]:
        """Reports after each layer, since on a CPU one pass over a story can take a minute."""
        watcher, done = BATCH_WATCHER.get(), 0.0

        def report(_: object, __: object, output: Any) -> None:
            nonlocal done
            if current_thread() is not thread:  # Another engine may have the same network.
                return
            done += (output[0] if isinstance(output, tuple) else output).shape[-2] / len(self._layers)
            if watcher:
                watcher(min(1, done / total), round(done))

        thread = current_thread()
        with ExitStack() as hooks:
            for layer in self._layers if watcher else ():
                hooks.enter_context(layer.register_forward_hook(report))
            yield

    @contextmanager
    def _holding_prefix(self, prefix: Tokens) -> Iterator[None]:
        try:
            self._keep(prefix)
            yield
        except BaseException:
            # A pass that stops half-way leaves some layers longer than others.
            self._prefix, self._cache = (), DynamicCache()
            raise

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
        all_places = list(chain.from_iterable(places.values()))
        rows = {place: row for row, place in enumerate(sorted(set(all_places)))}
        logits = self._extend(pack.tokens, pack.depths, pack.visibility(), list(rows))
        self._cache.crop(-len(pack.tokens))
        at = self._tensor([rows[place] for place in all_places])
        wanted = self._tensor([token for index in places for token in readings[index].wanted])
        values = iter(logits.float().log_softmax(-1)[at, wanted].tolist())
        return {index: [next(values) for _ in places[index]] for index in places}

    def _write_pack(self, pack: Pack, samplers: Sequence[Sampler]) -> None:
        """Each step adds a leaf to the tree for every text that goes on. Equal texts share theirs."""
        ends = sorted({path[-1] for path in pack.paths.values()})
        rows = {index: ends.index(path[-1]) for index, path in pack.paths.items()}
        visible = pack.visibility()
        logits = self._extend(pack.tokens, pack.depths, visible, ends)
        visible = visible[ends]
        while True:
            logits, leaves, going_on = logits.float().cpu(), dict[tuple[int, int], int](), {}
            for index, row in rows.items():
                if (token := samplers[index](logits[row])) is not None:
                    going_on[index] = leaves.setdefault((row, token), len(leaves))
            if not (rows := going_on):
                break
            visible = visible[[row for row, _ in leaves]]
            depths = visible.sum(1).tolist()
            visible = np.hstack([visible, np.eye(len(leaves), dtype=np.bool_)])
            logits = self._extend([token for _, token in leaves], depths, visible, list(range(len(leaves))))
        self._cache.crop(-visible.shape[1])

    def _extend(
        self, tokens: list[int], depths: list[int], visible: NDArray[np.bool_], kept: list[int]
    ) -> Any:
        """Returns the logits at the `kept` places. `visible` says what each token sees after the prefix."""
        self.computed += len(tokens)
        return self._forward(
            input_ids=self._tensor([tokens]),
            position_ids=self._tensor([depths]) + len(self._prefix),
            attention_mask=self._mask(visible),
            logits_to_keep=self._tensor(kept),
        )

    def _forward(self, **inputs: object) -> Any:
        return self.network(**inputs, **{self._cache_argument: self._cache}, use_cache=True).logits[0]

    def _mask(self, visible: NDArray[np.bool_]) -> torch.Tensor:
        start, (rows, columns), dtype = len(self._prefix), visible.shape, self.network.dtype
        mask = torch.zeros((rows, start + columns), dtype=dtype, device=self.network.device)
        hidden = torch.from_numpy(~visible).to(mask.device)
        mask[:, start:].masked_fill_(hidden, torch.finfo(dtype).min)
        return mask[None, None]

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.network.device)


def _shared_start(prefix: Tokens, starts: Sequence[Tokens]) -> Tokens:
    """Returns as much of `prefix` as all the `starts` begin with."""
    for start in starts:
        if start[: len(prefix)] != prefix:
            prefix = prefix[: shared_length(start, prefix)]
    return prefix
