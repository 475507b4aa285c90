"""Gets text out of a vLLM server, held to a JSON Schema where the server can do that."""

import asyncio
import json
import logging
from typing import Any, Literal

from explore.models.connection import Connection, RefusedError
from explore.models.letters import NEUTRAL_SAMPLING
from explore.models.protocol import Completion
from explore.prompts import Frame, Request, render_turn

log = logging.getLogger(__name__)

# vLLM 0.11 introduced the first, and 0.12 removed the second.
Constraint = Literal["structured_outputs", "guided_json", "none"]

# No model writes this by itself, so seeing it proves that a field was honoured.
_PROBE_WORD = "zq7"
_PROBE = Request("", "Say hello.", 24, schema=json.dumps({"type": "string", "enum": [_PROBE_WORD]}))


class TextWriter:
    def __init__(self, connection: Connection, model: str, frame: Frame) -> None:
        self._connection, self._model, self._frame = connection, model, frame
        self._constraint: Constraint | None = None
        self._probing = asyncio.Lock()

    async def write(self, request: Request) -> Completion:
        return await self._send(request, await self.constraint() if request.schema else "none")

    async def constraint(self) -> Constraint:
        async with self._probing:
            if self._constraint is None:
                self._constraint = await self._probe()
            return self._constraint

    async def _probe(self) -> Constraint:
        for constraint in ("structured_outputs", "guided_json"):
            try:
                if _PROBE_WORD in (await self._send(_PROBE, constraint)).text:
                    return constraint
            except RefusedError as error:
                if error.status != 400:
                    raise
        log.warning("%s has no structured output, so replies may need more attempts.", self._connection.root)
        return "none"

    async def _send(self, request: Request, constraint: Constraint) -> Completion:
        body: dict[str, object] = {
            "model": self._model,
            "prompt": [self._frame.wrap(render_turn(request.context, request.task))],
            "add_special_tokens": False,
            **NEUTRAL_SAMPLING,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
        }
        if request.schema and constraint != "none":
            schema = json.loads(request.schema)
            body[constraint] = {"json": schema} if constraint == "structured_outputs" else schema
        return await self._connection.call("/v1/completions", body, _read)


def _read(reply: Any) -> Completion:
    [choice] = reply["choices"]
    if choice["finish_reason"] not in ("stop", "length") or not isinstance(choice["text"], str):
        raise ValueError(f"the completion ended with {choice['finish_reason']!r}")
    usage = reply.get("usage") or {}
    tokens = int(usage.get("prompt_tokens", 0)) + int(usage.get("completion_tokens", 0))
    return Completion(choice["text"], choice["finish_reason"] == "stop", tokens)
