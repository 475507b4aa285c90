"""The chat template and tokenizer of a vLLM server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from explore.core.errors import ModelError
from explore.models.chat import TAG, Messages, Tokens, TurnsRefusedError, shift_dates
from explore.models.served.client import Connection, RefusedError


@dataclass(frozen=True)
class ServedTemplate:
    connection: Connection
    model: str
    _is_control: dict[str, bool] = field(default_factory=dict, init=False)

    async def is_given_out(self) -> bool:
        """llama.cpp and SGLang have both paths too, but with other fields."""
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": "?"}],
            "add_generation_prompt": True,
        }
        if not (tokens := await self.connection.probe("/tokenize", body, lambda reply: reply["tokens"])):
            return False
        body = {"model": self.model, "tokens": tokens}
        return bool(await self.connection.probe("/detokenize", body, lambda reply: reply["prompt"]))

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
        parts = [text] if shift_dates(own, day) == own else text.split(own)
        return own.join(shift_dates(part, day) for part in parts)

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
