"""Sends chat requests with the fields that a server takes, and turns its replies into scores."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from explore.core.errors import ModelError, WeightsChangedError
from explore.models.chat import THINKING_OFF, THOUGHT_TOKENS, Messages
from explore.models.protocol import Score, find_fault
from explore.models.served.client import (
    MASKED_LOGPROB,
    NEUTRAL_SAMPLING,
    Connection,
    FilteredError,
    RefusedError,
    tokens_used,
)
from explore.prompts.replies import without_thoughts

SHORT_REPLY = 16
# The name of the limit on a reply, and the least that it may be. Reasoning models refuse the usual ones.
_LIMITS = (
    ("max_tokens", 1),
    ("max_tokens", SHORT_REPLY),
    ("max_completion_tokens", SHORT_REPLY),
    ("max_completion_tokens", THOUGHT_TOKENS),
)
_SAMPLING = {**NEUTRAL_SAMPLING, "repeat_penalty": 1, "seed": 0}
_THINKING_OFF = {"chat_template_kwargs": THINKING_OFF, "reasoning_effort": "none"}
_CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
_GREETING = [{"role": "user", "content": "Say hello."}]
_WHOLE_ENDINGS = ("stop", "stop_sequence", "eos", "eos_token", "end_turn")
_FAILED_ENDINGS = ("abort", "error", "insufficient_system_resource")
# Listed probabilities are rounded, so their sum may pass 1 a little.
_MOST_MASS = 1.05
_FLAT_TOKENS = 4

# What the listed tokens leave over is known no better than this.
_LEAST_REST = 1e-6
# Keeps an answer that was not listed behind the best one that was.
_BEHIND = 0.999
_NEGLIGIBLE = 0.01
# The probability of an answer that the model did not give. A logarithm needs more than nothing.
_NOT_GIVEN = 1e-5


@dataclass(frozen=True)
class TopTokens:
    """The likeliest first tokens of a reply, by text. `count` includes placeholders and repeats."""

    logprobs: dict[str, float]
    count: int

    @property
    def fault(self) -> str | None:
        values = list(self.logprobs.values())
        if not values:
            return "gave no log-probabilities"
        if fault := find_fault(values):
            return fault
        if np.logaddexp.reduce(values) > math.log(_MOST_MASS):
            return "gave probabilities that add up to more than 1"
        if len(values) >= _FLAT_TOKENS and len(set(values)) == 1:
            return "gave every token the same score"
        return None


@dataclass(frozen=True)
class ChatReply:
    """`read` and `written` are 0 where the server counts no tokens. `model` is the name that it gives."""

    text: str
    complete: bool
    has_thought: bool
    top: TopTokens
    read: int
    written: int
    model: str | None
    is_filtered: bool = False


@dataclass(frozen=True)
class ChatClient:
    """`fields` go with every request. Once `answers_as` is known, no other model may answer."""

    connection: Connection
    model: str
    limit: tuple[str, int] = _LIMITS[0]
    fields: Mapping[str, object] = field(default_factory=dict)
    answers_as: str | None = None

    async def send(
        self, messages: Messages, most: int, check: Callable[[ChatReply], None] | None = None, **given: object
    ) -> ChatReply:
        """`check` may raise a `PassingError`. A sampling field that the server refuses is left out."""
        name, least = self.limit
        body = {"model": self.model, "messages": messages, name: max(least, most), **self.fields}
        body |= {key: value for key, value in given.items() if key in self.fields or key not in _SAMPLING}
        body |= _CONTINUING if messages[-1]["role"] == "assistant" else {}

        def read(raw: Any) -> ChatReply:
            reply = _read_reply(raw)
            if check:
                check(reply)
            return reply

        try:
            reply = await self.connection.call(f"{self.connection.apis[0]}/chat/completions", body, read)
        except FilteredError:
            return ChatReply("", False, False, TopTokens({}, 0), 0, 0, self.answers_as, is_filtered=True)
        if self.answers_as and reply.model != self.answers_as:
            raise WeightsChangedError(
                f"{self.connection.root} answered as {reply.model}, and before as {self.answers_as}. Name "
                "one fixed version of the model, with no fallbacks."
            )
        return reply

    async def attempt(self, messages: Messages, most: int = 1, **given: Any) -> ChatReply | None:
        """Returns None if the server finds fault with the request."""
        try:
            return await self.send(messages, most, **given)
        except RefusedError as error:
            # Once the model has answered, a 403 is not about the key.
            if error.status not in (400, 422) and not (error.status == 403 and self.answers_as):
                raise
            return None

    async def count(self, messages: Messages) -> int:
        """Counts the tokens that the server reads. The count is 0 if it refuses or does not say."""
        return reply.read if (reply := await self.attempt(messages)) else 0


async def open_client(connection: Connection, model: str, thinking_off: bool) -> ChatClient:
    """Own servers mostly ignore a field that they do not know, and hosted ones refuse it."""
    # Some models take a temperature only once their thinking is off.
    wanted = (_THINKING_OFF if thinking_off else {}) | _SAMPLING
    client = ChatClient(connection, model, fields=wanted)
    if (reply := await client.attempt(_GREETING)) is None:
        client = await _find_plainest_client(connection, model)
        for name, value in wanted.items():
            if await (wider := replace(client, fields={**client.fields, name: value})).attempt(_GREETING):
                client = wider
        reply = await client.send(_GREETING, 1)
    return replace(client, answers_as=reply.model)


def score_from_list(top: TopTokens, spellings: Sequence[Sequence[str]], tokens: int) -> Score:
    """`spellings` has each answer's tokens. An answer with none listed gets the most that they could have."""
    listed = [[math.exp(top.logprobs[text]) for text in texts if text in top.logprobs] for texts in spellings]
    masses = list(map(sum, listed))
    if not (mass := sum(masses)):
        return _unanswered(len(spellings), tokens)
    missing = [len(texts) - len(known) for texts, known in zip(spellings, listed, strict=True)]
    shares = [
        known or min(_most_unlisted(top, count), max(masses)) * _BEHIND
        for known, count in zip(masses, missing, strict=True)
    ]
    is_exact = all(listed) and _most_unlisted(top, sum(missing)) <= _NEGLIGIBLE * mass
    logprobs = tuple(math.log(share / sum(shares)) for share in shares)
    return Score(logprobs, min(1.0, mass), tokens, "exact" if is_exact else "bounded")


def score_from_marks(top: TopTokens, marks: Sequence[str], tokens: int) -> Score:
    """Reads marks in the spelling that the model prefers here. Very unlikely marks are no answer."""
    spelled = (
        [[space + case(mark)] for mark in marks]
        for space in ("", " ")
        for case in (str, str.lower, str.upper)
    )
    score = max((score_from_list(top, texts, tokens) for texts in spelled), key=lambda score: score.mass or 0)
    return score if (score.mass or 0) >= _NEGLIGIBLE else _unanswered(len(marks), tokens)


def score_from_choice(choice: int | None, count: int, tokens: int) -> Score:
    if choice is None:
        return _unanswered(count, tokens)
    shares = (1 - _NOT_GIVEN * (count - 1) if at == choice else _NOT_GIVEN for at in range(count))
    return Score(tuple(map(math.log, shares)), None, tokens, "sampled")


async def _find_plainest_client(connection: Connection, model: str) -> ChatClient:
    for limit in _LIMITS:
        if await (client := ChatClient(connection, model, limit)).attempt(_GREETING):
            return client
    try:
        await (client := ChatClient(connection, model)).send(_GREETING, SHORT_REPLY)
    except RefusedError as error:
        raise ModelError(f"{error}. Is {model} a chat model?") from None
    return client


def _read_reply(raw: Any) -> ChatReply:
    [choice] = raw["choices"]
    ending = str(choice["finish_reason"] or "stop").lower()
    # Gemini adds the cause to this ending, and may then leave out the message.
    is_filtered = ending.startswith("content_filter")
    message = choice.get("message") or {} if is_filtered else choice["message"]
    if ending in _FAILED_ENDINGS or not isinstance(text := message.get("content") or "", str):
        raise ValueError(f"the reply ended with {ending!r}")
    details = (raw.get("usage") or {}).get("completion_tokens_details") or {}
    thought = message.get("reasoning_content") or message.get("reasoning") or details.get("reasoning_tokens")
    return ChatReply(
        text,
        ending in _WHOLE_ENDINGS,
        bool(thought) or without_thoughts(text) != text,
        _read_top_tokens(choice.get("logprobs") or {}),
        tokens_used(raw, "prompt_tokens"),
        tokens_used(raw, "completion_tokens"),
        raw.get("model"),
        is_filtered or bool(message.get("refusal")),
    )


def _read_top_tokens(logprobs: Any) -> TopTokens:
    """Reads only the first token's list, because speculative decoding gives false zeros after it."""
    first = (logprobs.get("content") or [{}])[0]
    entries, by_text = first.get("top_logprobs") or (), dict[str, float]()
    for entry in entries:
        # JSON has no infinity, so null stands for it.
        if (value := entry["logprob"]) is not None and not value <= MASKED_LOGPROB:
            text = entry["token"]
            by_text[text] = float(np.logaddexp(by_text[text], value) if text in by_text else value)
    return TopTokens(by_text, len(entries))


def _most_unlisted(top: TopTokens, count: int) -> float:
    """Bounds the probability of `count` tokens that are outside the list."""
    listed = list(map(math.exp, top.logprobs.values()))
    return min(count * max(min(listed), sys.float_info.min), max(1 - sum(listed), _LEAST_REST))


def _unanswered(count: int, tokens: int) -> Score:
    """Gives even odds, so that silence favours no option. It still counts as a wrong answer."""
    return Score((-math.log(count),) * count, None, tokens, "unanswered")
