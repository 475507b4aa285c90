"""The cap on the tokens that one command may spend."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate, takewhile
from typing import TypeVar

from explore.core.errors import TokenLimitError
from explore.models.protocol import Completion, Score
from explore.models.templates import Asked
from explore.prompts.render import (
    CHARACTERS_IN_A_TOKEN,
    GenerationRequest,
    Prompt,
    StepQuery,
    asked_text,
)

Reply = TypeVar("Reply", Score, Completion)

# Tokens for a character. Any more that a reply shows are its thoughts.
_MOST_RATE = 2


class Allowance:
    """A request is sent only if there is room for it beside those under way, and none is ever cut off.

    Its size is guessed at the most tokens for a character that any reply has shown.
    """

    def __init__(self, limit: int, thought_tokens: int) -> None:
        self._limit, self._thought_tokens = limit, thought_tokens
        self._spent, self._reserved, self._calls = 0, 0.0, 0
        self._rate: float | None = None
        self._ended = asyncio.Event()

    async def spend(
        self, asked: Sequence[Asked], call: Callable[[list[Asked]], Awaitable[list[Reply]]]
    ) -> list[Reply]:
        """The replies to as many of the first as fit. Raises once none does, and nothing is under way."""
        while not (sizes := self._fitting(asked)):
            if not self._calls:
                raise TokenLimitError(self._spent, self._limit)
            await self._ended.wait()
        self._reserved, self._calls = self._reserved + sizes[-1], self._calls + 1
        try:
            replies = await call(list(asked[: len(sizes)]))
            self._learn(asked[: len(sizes)], sum(reply.tokens for reply in replies))
            return replies
        finally:
            self._reserved, self._calls = self._reserved - sizes[-1], self._calls - 1
            self._ended.set()
            self._ended = asyncio.Event()

    def _fitting(self, asked: Sequence[Asked]) -> list[float]:
        """Their running totals. Until a rate is known, one goes by itself."""
        room, rate = self._limit - self._spent - self._reserved, self._rate or 1 / CHARACTERS_IN_A_TOKEN
        first = asked if self._rate else asked[: not self._calls]
        sizes = accumulate(
            rate * len(asked_text(each)) + _written(each) + self._thought_tokens for each in first
        )
        return list(takewhile(lambda size: size <= room, sizes))

    def _learn(self, asked: Sequence[Asked], tokens: int) -> None:
        self._spent += tokens
        read = tokens - sum(map(_written, asked))
        shown = read / max(1, sum(len(asked_text(each)) for each in asked))
        self._rate = max(self._rate or 1 / CHARACTERS_IN_A_TOKEN, min(shown, _MOST_RATE))


def _written(asked: Prompt | GenerationRequest | StepQuery) -> int:
    return asked.max_tokens if isinstance(asked, GenerationRequest) else 0
