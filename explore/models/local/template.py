"""The chat template of a tokenizer in this process."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from explore.core.errors import ModelError
from explore.models.dates import dated_source
from explore.models.templates import TAG, Messages, Tokens, TurnsRefusedError


@dataclass(frozen=True)
class LocalTemplate:
    name: str
    tokenizer: Any

    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        if not self.tokenizer.chat_template:
            raise ModelError(f"{self.name} has no chat template. Use an instruction-tuned model.")
        try:
            text = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=asks_reply,
                chat_template=dated_source(self.tokenizer.get_chat_template(), day),
                **switches,
            )
        except Exception as error:  # A template may raise anything.
            raise TurnsRefusedError(f"The chat template of {self.name} refuses our turns: {error}") from error
        return str(text)

    async def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return list(map(tuple, self.tokenizer(list(texts), add_special_tokens=False)["input_ids"]))

    async def controls_in(self, text: str) -> list[str]:
        return [token for token in self.controls if token in text]

    @cached_property
    def controls(self) -> list[str]:
        """Tokenizers also add plain words and runs of spaces, which are text."""
        added = self.tokenizer.added_tokens_decoder.values()
        names = (str(token) for token in added if token.special or TAG.fullmatch(str(token)))
        return sorted(name for name in names if len(name.strip()) > 1)
