"""Turns our prompts into messages for a chat server, and checks that it reads them whole.

The server keeps its template to itself, so only its token counts can tell what the template does.
"""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from explore.core.errors import ModelError, PromptTooLongError
from explore.models.chat import TAG, Messages
from explore.models.protocol import Completion
from explore.models.served.chat.client import SHORT_REPLY, ChatClient, ChatReply, TopTokens
from explore.models.served.client import NO_SCHEMAS_WARNING, PROBE_WORD, FilteredError, PassingError
from explore.prompts.render import (
    RIGHT,
    GenerationRequest,
    estimate_token_count,
    remove_control_tokens,
    render_turn,
)

log = logging.getLogger(__name__)

_TURN = "Say hello."
# One token for any tokenizer, at the start of a reply.
_PREFILL = "A"

# Tokens merge otherwise where two parts meet.
_SLACK = 3
# English takes about four bytes a token, and Chinese three.
_BYTES_IN_A_TOKEN = 3

_PROBE_SCHEMA = {"type": "object", "properties": {"word": {"enum": [PROBE_WORD]}}, "required": ["word"]}


@dataclass(frozen=True)
class Framing:
    """`bare` counts the tokens of a short turn by itself. It is 0 if the server's counts are of no use."""

    client: ChatClient
    system_prompt: str
    bare: int
    has_system_role: bool
    takes_prefix: bool
    _is_control: dict[str, bool] = field(default_factory=dict, init=False)

    def messages(self, turns: Sequence[str], prefix: str = "") -> Messages:
        """Each turn but the last has been marked right. `prefix` starts the reply."""
        first, *later = turns
        if self.system_prompt and self.has_system_role:
            messages = [{"role": "system", "content": self.system_prompt}, *_user_turn(first)]
        else:
            messages = _user_turn("\n\n".join(filter(None, (self.system_prompt, first))))
        for turn in later:
            messages += [{"role": "assistant", "content": RIGHT}, *_user_turn(turn)]
        return messages + ([{"role": "assistant", "content": prefix}] if prefix else [])

    async def controls_in(self, text: str) -> list[str]:
        """A control token adds just one to the count. With no counts, any tag could be one."""
        tags = sorted(set(TAG.findall(text)))
        for tag in tags:
            if self.bare and tag not in self._is_control:
                once, twice = [await self.client.count(_user_turn(_TURN + tag * times)) for times in (1, 2)]
                self._is_control[tag] = twice - once <= 1
        return [tag for tag in tags if self._is_control.get(tag, True)]


class TruncationCheck:
    """Catches a server that cuts a long prompt and says nothing, as Ollama does.

    A text that is read whole counts as many tokens as its parts. That is checked for the longest prompt so
    far, and first for that prompt twice over, which clears most later ones too. Length means both bytes and
    tokens, since a cut prompt has few tokens and a dense one few bytes. A server that counts no tokens gets
    no prompt that is longer than it is known to read.
    """

    def __init__(self, framing: Framing, context_length: int) -> None:
        self._framing, self._context_length = framing, context_length
        self._bytes = self._tokens = self._frame = 0
        # What a text came to that is known to have been cut.
        self._limit: int | None = None
        self._is_needed = bool(framing.bare)
        self._checking = asyncio.Lock()

    async def require_whole(self, text: str, tokens: int) -> None:
        """`tokens` is what the server counted for the prompt that holds `text`, if it has been sent."""
        most = len(text.encode()) // _BYTES_IN_A_TOKEN
        if not self._framing.bare and most > self._context_length:
            raise PromptTooLongError(
                f"A prompt may have {most:,} tokens, and {self._framing.client.connection.root} counts none, "
                f"so it could cut the prompt unseen. If it reads more than {self._context_length:,}, set "
                "context_length for this model to what it reads."
            )
        if self._is_cleared(text, tokens):
            return
        async with self._checking:
            if not self._is_cleared(text, tokens):
                with suppress(FilteredError):  # The next prompt of that length is checked instead.
                    await self._check(text, tokens)

    def _is_cleared(self, text: str, tokens: int) -> bool:
        return not self._is_needed or (len(text.encode()) <= self._bytes and tokens < self._tokens)

    async def _check(self, text: str, tokens: int) -> None:
        self._frame = self._frame or await self._count("A") - 1
        once = await self._count(text)
        try:
            if self._limit is None and await self._clears_double(text, once):
                return
        except PromptTooLongError:  # A server that refuses long prompts does not cut them.
            self._is_needed = False
            return
        if once == self._limit or not self._adds_up(
            once, [await self._count(part) for part in _thirds(text)]
        ):
            raise PromptTooLongError(
                f"{self._framing.client.connection.root} read only {once:,} tokens of a prompt, and dropped "
                "the rest in silence. Serve the model with a longer context: for Ollama, set "
                "OLLAMA_CONTEXT_LENGTH=8192."
            )
        self._clear(text, max(once, tokens) + 1)

    async def _clears_double(self, text: str, once: int) -> bool:
        """A cut may leave just half the context. With the padding, twice that cannot add up by chance."""
        padding = "x " * (self._frame + 4 * _SLACK)
        twice = await self._count(doubled := f"{text}\n{text}\n{padding}")
        if self._adds_up(twice, [once, once, await self._count(padding)]):
            self._clear(doubled, twice)
        else:
            self._limit = twice
        return self._limit is None

    def _clear(self, text: str, tokens: int) -> None:
        self._bytes, self._tokens = max(self._bytes, len(text.encode())), max(self._tokens, tokens)

    def _adds_up(self, whole: int, parts: Sequence[int]) -> bool:
        return whole >= sum(parts) - (len(parts) - 1) * (self._frame + _SLACK)

    async def _count(self, text: str) -> int:
        reply = await self._framing.client.send(self._framing.messages([text]), 1)
        if reply.is_filtered and not reply.read:
            raise FilteredError(text)
        return reply.read


class ChatSession:
    """`thought_tokens` are added to every reply's limit, for a model that thinks whatever it is told."""

    def __init__(self, framing: Framing, thought_tokens: int, context_length: int) -> None:
        self.framing, self.thought_tokens = framing, thought_tokens
        self._client, self._truncation = framing.client, TruncationCheck(framing, context_length)
        self.root = self._client.connection.root
        self._takes_schemas: bool | None = None
        self._probing = asyncio.Lock()

    async def top_tokens(self, turns: Sequence[str], prefix: str, **fields: Any) -> tuple[TopTokens, int]:
        """Returns the list and the tokens spent. A list that only a fault can give is asked for again."""
        reply = await self._ask(turns, prefix, 1, logprobs=True, **fields)
        # Faults are refused only after the check of truncation, since a cut prompt may be the cause.
        if reply.top.fault and not reply.is_filtered:
            messages = self.framing.messages(turns, prefix)
            reply = await self._client.send(messages, 1, _refuse_faulty, logprobs=True, **fields)
        return TopTokens({}, 0) if reply.is_filtered else reply.top, self._tokens(turns, reply)

    async def reply(self, turns: Sequence[str], prefix: str, most: int, **fields: Any) -> Completion:
        reply = await self._ask(turns, prefix, most + self.thought_tokens, **fields)
        # llama.cpp repeats the prefix.
        text = remove_control_tokens(reply.text.removeprefix(prefix))
        return Completion(text, reply.complete, self._tokens(turns, reply)).spoken()

    async def write(self, request: GenerationRequest) -> Completion:
        fields: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed}
        if request.schema and await self.takes_schemas():
            fields |= _schema_fields(json.loads(request.schema))
        turns = [render_turn(request.context, request.task)]
        said = await self.reply(turns, "", request.max_tokens, **fields)
        controls = await self.framing.controls_in(said.text) if self.framing.bare else ()
        return Completion(remove_control_tokens(said.text, controls), said.complete, said.tokens)

    async def takes_schemas(self) -> bool:
        async with self._probing:
            if self._takes_schemas is None:
                messages, most = self.framing.messages(["Say hello."]), 32 + self.thought_tokens
                reply = await self._client.attempt(messages, most, **_schema_fields(_PROBE_SCHEMA))
                self._takes_schemas = reply is not None and PROBE_WORD in reply.text
                if not self._takes_schemas:
                    log.warning(NO_SCHEMAS_WARNING, self.root)
            return self._takes_schemas

    async def _ask(self, turns: Sequence[str], prefix: str, most: int, **fields: Any) -> ChatReply:
        # The check runs beforehand too, or it would wait behind every request that is queued.
        await self._truncation.require_whole(text := "\n".join(turns), 0)
        reply = await self._client.send(self.framing.messages(turns, prefix), most, **fields)
        if not reply.is_filtered:
            await self._truncation.require_whole(text, reply.read)
        if reply.has_thought and most <= SHORT_REPLY:
            raise ModelError(
                f"{self.root} thinks before some answers, and has no room to. Set "
                "thinks to true for this model, in a new run."
            )
        return reply

    def _tokens(self, turns: Sequence[str], reply: ChatReply) -> int:
        return reply.read + reply.written if reply.read else estimate_token_count(*turns, reply.text)


async def open_framing(client: ChatClient, system_prompt: str) -> Framing:
    bare, again = [await client.count(_user_turn(_TURN)) for _ in range(2)]
    # Some servers leave the tokens that they had cached out of the count.
    bare = bare if bare == again and await client.count(_user_turn(f"{_TURN} {_TURN}")) > bare else 0
    prefilled = (
        await client.count([*_user_turn(_TURN), {"role": "assistant", "content": _PREFILL}]) if bare else 0
    )
    has_system_role = not system_prompt or await _passes_system_role(client, bool(bare))
    return Framing(client, system_prompt, bare, has_system_role, bool(bare) and prefilled == bare + 1)


def _user_turn(text: str) -> Messages:
    return [{"role": "user", "content": text}]


async def _passes_system_role(client: ChatClient, has_counts: bool) -> bool:
    """A template without one either refuses the turn or drops it."""
    short, long = [
        await client.attempt([{"role": "system", "content": text}, *_user_turn(_TURN)])
        for text in (_TURN, f"{_TURN} {_TURN}")
    ]
    return short is not None and long is not None and (long.read > short.read or not has_counts)


def _thirds(text: str) -> list[str]:
    """Splits between words, if there are any. Two halves that were both cut could still add up."""
    size = len(text) // 3
    first, second = (max(text.rfind(" ", at - size // 2, at), 0) or at for at in (size, 2 * size))
    return [text[:first], text[first:second], text[second:]]


def _schema_fields(schema: object) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def _refuse_faulty(reply: ChatReply) -> None:
    if (fault := reply.top.fault) and not reply.is_filtered:
        raise PassingError(f"the model {fault}")
