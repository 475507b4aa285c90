"""The chat template that a server applies.

Gets text out of a vLLM server, held to a JSON Schema where the server can do that.
"""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

from explore.core.errors import ModelError
from explore.models.chat import TAG, Messages, Tokens, TurnsRefusedError, open_thought, redated
from explore.models.protocol import Completion
from explore.models.served.client import NEUTRAL_SAMPLING, Connection, RefusedError, tokens_used
from explore.prompts.render import GenerationRequest, TurnFormat, render_turn, without_control_tokens

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedTemplate:
    connection: Connection
    model: str
    _is_control: dict[str, bool] = field(default_factory=dict, init=False)

    async def is_given_out(self) -> bool:
        """llama.cpp and SGLang have both paths too, with other fields."""
        asked = {
            "model": self.model,
            "messages": [{"role": "user", "content": "?"}],
            "add_generation_prompt": True,
        }
        if not (tokens := await self.connection.probe("/tokenize", asked, lambda reply: reply["tokens"])):
            return False
        asked = {"model": self.model, "tokens": tokens}
        return bool(await self.connection.probe("/detokenize", asked, lambda reply: reply["prompt"]))

    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        fields = {"chat_template_kwargs": switches} if switches else {}
        try:
            tokens = await self._tokenize(messages=messages, add_generation_prompt=asks_reply, **fields)
            text = await self.connection.call(
                "/detokenize", {"model": self.model, "tokens": tokens}, lambda reply: str(reply["prompt"])
            )
        except RefusedError as error:
            kind = TurnsRefusedError if error.status == 400 else ModelError
            raise kind(f"Cannot read the served chat template, which vLLM gives out: {error}") from None
        if await self._tokenize(prompt=text) != tokens:
            raise ModelError(
                f"{self.connection.root} reads its own chat template as other tokens when that is sent as "
                "text. Serve the model with --tokenizer-mode hf, or load it in-process."
            )
        # A date in the system prompt is the user's own.
        own = messages[0]["content"]
        parts = [text] if redated(own, day) == own else text.split(own)
        return own.join(redated(part, day) for part in parts)

    async def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return [await self._tokenize(prompt=text) for text in texts]

    async def controls_in(self, text: str) -> list[str]:
        """A server does not give out its list, so it is asked whether each tag is one token."""
        tags = sorted(set(TAG.findall(text))) if "<" in text or "[" in text else []
        for tag in tags:
            if tag not in self._is_control:
                self._is_control[tag] = len(await self._tokenize(prompt=tag)) == 1
        return [tag for tag in tags if self._is_control[tag]]

    async def _tokenize(self, **fields: object) -> Tokens:
        body = {"model": self.model, "add_special_tokens": False, **fields}
        return await self.connection.call("/tokenize", body, lambda reply: tuple(map(int, reply["tokens"])))


# vLLM 0.11 introduced the first, and 0.12 removed the second.
Constraint = Literal["structured_outputs", "guided_json", "none"]

# No model writes this by itself, so seeing it proves that a field was honoured.
_PROBE_WORD = "zq7"
_PROBE = GenerationRequest("", "Say hello.", 24, schema=json.dumps({"type": "string", "enum": [_PROBE_WORD]}))


class TextWriter:
    def __init__(self, template: ServedTemplate, frame: TurnFormat) -> None:
        self._template, self._frame = template, frame
        self._connection, self._model = template.connection, template.model
        self._constraint: Constraint | None = None
        self._probing = asyncio.Lock()

    async def write(self, request: GenerationRequest) -> Completion:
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

    async def _send(self, request: GenerationRequest, constraint: Constraint) -> Completion:
        prompt = self._frame.wrap(render_turn(request.context, request.task))
        body: dict[str, object] = {
            "model": self._model,
            "prompt": [prompt],
            "add_special_tokens": False,
            # The tags around a thought may be special tokens.
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **NEUTRAL_SAMPLING,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "seed": request.seed,
        }
        if request.schema and constraint != "none":
            schema = json.loads(request.schema)
            body[constraint] = {"json": schema} if constraint == "structured_outputs" else schema
        opening = "" if request.schema and constraint != "none" else open_thought(self._frame.after)
        written = await self._connection.call("/v1/completions", body, _read)
        tokens = written.tokens or sum(map(len, await self._template.encode([prompt, written.text])))
        said = Completion(opening + without_control_tokens(written.text), written.complete, tokens).spoken()
        return replace(
            said, text=without_control_tokens(said.text, await self._template.controls_in(said.text))
        )


def _read(reply: Any) -> Completion:
    [choice] = reply["choices"]
    if choice["finish_reason"] not in ("stop", "length") or not isinstance(choice["text"], str):
        raise ValueError(f"the completion ended with {choice['finish_reason']!r}")
    read = tokens_used(reply, "prompt_tokens")
    tokens = read and read + tokens_used(reply, "completion_tokens")
    return Completion(choice["text"], choice["finish_reason"] == "stop", tokens)
