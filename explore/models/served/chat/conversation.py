"""Puts one prompt to a chat server, and vouches that it was read whole."""

import asyncio
import json
import logging
from collections.abc import Sequence
from typing import Any

from explore.core.errors import ModelError
from explore.models.protocol import Completion
from explore.models.served.chat.client import SHORT_REPLY, ChatReply, TopTokens
from explore.models.served.chat.framing import Framing
from explore.models.served.chat.truncation import TruncationCheck
from explore.models.served.client import PassingError
from explore.prompts.render import GenerationRequest, render_turn, rough_token_count, without_control_tokens

log = logging.getLogger(__name__)

# No model writes this by itself, so seeing it proves that a schema was honoured.
_PROBE_WORD = "zq7"
_PROBE_SCHEMA = {"type": "object", "properties": {"word": {"enum": [_PROBE_WORD]}}, "required": ["word"]}


class Conversation:
    """`thought_tokens` are added to every reply's limit, for a model that thinks whatever it is told."""

    def __init__(self, framing: Framing, thought_tokens: int, context_length: int) -> None:
        self.framing, self.thought_tokens = framing, thought_tokens
        self._client, self._truncation = framing.client, TruncationCheck(framing, context_length)
        self._takes_schemas: bool | None = None
        self._probing = asyncio.Lock()

    async def top_tokens(self, turns: Sequence[str], prefix: str, **fields: Any) -> tuple[TopTokens, int]:
        """With the tokens that it took. A list that only a fault can produce is asked for again."""
        reply = await self._ask(turns, prefix, 1, logprobs=True, **fields)
        # Only now, since a prompt that was cut may be the cause.
        if reply.top.fault and not reply.is_filtered:
            messages = self.framing.messages(turns, prefix)
            reply = await self._client.send(messages, 1, _refuse_faulty, logprobs=True, **fields)
        return TopTokens({}, 0) if reply.is_filtered else reply.top, self._tokens(turns, reply)

    async def reply(self, turns: Sequence[str], prefix: str, most: int, **fields: Any) -> Completion:
        reply = await self._ask(turns, prefix, most + self.thought_tokens, **fields)
        # llama.cpp repeats the prefix.
        text = without_control_tokens(reply.text.removeprefix(prefix))
        return Completion(text, reply.complete, self._tokens(turns, reply)).spoken()

    async def write(self, request: GenerationRequest) -> Completion:
        fields: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed}
        if request.schema and await self.takes_schemas():
            fields |= _held_to(json.loads(request.schema))
        said = await self.reply(
            [render_turn(request.context, request.task)], "", request.max_tokens, **fields
        )
        controls = await self.framing.controls_in(said.text) if self.framing.bare else ()
        return Completion(without_control_tokens(said.text, controls), said.complete, said.tokens)

    async def takes_schemas(self) -> bool:
        async with self._probing:
            if self._takes_schemas is None:
                messages, most = self.framing.messages(["Say hello."]), 32 + self.thought_tokens
                reply = await self._client.attempt(messages, most, **_held_to(_PROBE_SCHEMA))
                self._takes_schemas = reply is not None and _PROBE_WORD in reply.text
                if not self._takes_schemas:
                    root = self._client.connection.root
                    log.warning("%s has no structured output, so replies may need more attempts.", root)
            return self._takes_schemas

    async def _ask(self, turns: Sequence[str], prefix: str, most: int, **fields: Any) -> ChatReply:
        # Also beforehand, or the check would wait behind every request that is queued.
        await self._truncation.require_whole(text := "\n".join(turns), 0)
        reply = await self._client.send(self.framing.messages(turns, prefix), most, **fields)
        if not reply.is_filtered:
            await self._truncation.require_whole(text, reply.read)
        if reply.has_thought and most <= SHORT_REPLY:
            raise ModelError(
                f"{self._client.connection.root} thinks before some answers, and has no room to. Set "
                "thinks to true for this model, in a new run."
            )
        return reply

    def _tokens(self, turns: Sequence[str], reply: ChatReply) -> int:
        return reply.read + reply.written if reply.read else rough_token_count(*turns, reply.text)


def _held_to(schema: object) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def _refuse_faulty(reply: ChatReply) -> None:
    if (fault := reply.top.fault) and not reply.is_filtered:
        raise PassingError(f"the model {fault}")
