"""Chooses the tokens of a reply that is written in-process."""

import random
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from explore.core.errors import ModelError
from explore.prompts.render import GenerationRequest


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
    """A `Picker` with a random stream of its own, so that its neighbours in a batch change nothing."""

    def __init__(
        self, request: GenerationRequest, vocabulary: Vocabulary, room: int, stopping: Event
    ) -> None:
        self.tokens: list[int] = []
        self.complete = False
        self._temperature, self._most = request.temperature, min(request.max_tokens, room)
        self._ends: Collection[int] = vocabulary.ends
        self._matcher = vocabulary.matcher(request.schema) if request.schema else None
        self._rng = random.Random(request.seed)
        self._stopping = stopping

    def __call__(self, logits: torch.Tensor) -> int | None:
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
