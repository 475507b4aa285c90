"""What each backend offers of a model's chat template and tokenizer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any, Protocol, TypeVar

from explore.core.errors import ModelError
from explore.prompts.render import GenerationRequest, Prompt, StepQuery, as_text

Tokens = tuple[int, ...]
Messages = list[dict[str, str]]
Asked = TypeVar("Asked", Prompt, GenerationRequest, StepQuery)
_READ = ("context", "question", "options", "task", "turns")

# Such as <s>, [INST] and <start_of_turn>. No ordinary token holds both a bracket at each end and a letter.
TAG = re.compile(r"<(?=[^<>\s]{0,60}?[^\W\d_])[^<>\s]{1,60}>|\[(?=[^\]\[\s]{0,60}?[^\W\d_])[^\]\[\s]{1,60}\]")


class TurnsRefusedError(ModelError):
    """The template will not render these turns, though it may render others."""


class Controls(Protocol):
    async def controls_in(self, text: str) -> list[str]:
        """Those of the tokenizer's control tokens that stand in the text, in order of their spelling."""


class Template(Controls, Protocol):
    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        """As it would read on that `day`. `switches` are variables of the template."""

    async def encode(self, texts: Sequence[str]) -> list[Tokens]: ...


async def defused(template: Template, text: str) -> str:
    return as_text(text, await template.controls_in(text))


async def all_defused(template: Controls, asked: Sequence[Asked]) -> Sequence[Asked]:
    """With every control token in the user's texts written so that it stays text."""
    parts = {part for each in asked for _, part in _parts(each)}
    texts = (part if isinstance(part, str) else "\n".join(part) for part in parts)
    if not (listed := await template.controls_in("\n".join(texts))):
        return asked
    return [replace(each, **{name: _as_text(part, listed) for name, part in _parts(each)}) for each in asked]


def _parts(asked: Prompt | GenerationRequest | StepQuery) -> list[tuple[str, Any]]:
    """The fields that the model reads. Each is a text, or several."""
    return [(name, value) for name, value in vars(asked).items() if name in _READ]


def _as_text(part: Any, listed: list[str]) -> Any:
    return as_text(part, listed) if isinstance(part, str) else tuple(as_text(each, listed) for each in part)
