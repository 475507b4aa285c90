"""Joins calls that overlap in time into batches, as a server would."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from explore.core.errors import PromptTooLongError
from explore.models.protocol import Completion
from explore.prompts.render import GenerationRequest


@dataclass(eq=False)
class _Pending:
    request: GenerationRequest
    completion: Completion | None = None
    is_alone: bool = False


class Batcher:
    """Gives `write` at most `size` requests at a time, all about one story."""

    def __init__(
        self, write: Callable[[list[GenerationRequest]], Awaitable[list[Completion]]], size: int
    ) -> None:
        self._write, self._size = write, size
        self._waiting: list[_Pending] = []
        self._turn = asyncio.Lock()

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        tickets = [_Pending(request) for request in requests]
        self._waiting += tickets
        try:
            async with self._turn:
                await asyncio.sleep(0)  # Lets the callers that are ready join in.
                for ticket in tickets:
                    while ticket.completion is None:
                        await self._write_batch(ticket)
        finally:
            self._waiting = [ticket for ticket in self._waiting if ticket not in tickets]
        return [ticket.completion for ticket in tickets if ticket.completion is not None]

    async def _write_batch(self, first: _Pending) -> None:
        others = (
            each
            for each in self._waiting
            if each is not first and each.completion is None and not each.is_alone
        )
        fellows = [
            each for each in others if each.request.context == first.request.context and not first.is_alone
        ]
        batch = [first, *fellows][: self._size]
        try:
            completions = await self._write([each.request for each in batch])
        except PromptTooLongError:
            if len(batch) == 1:
                raise
            # Each goes again by itself, so that only the caller whose prompt it is gets the error.
            for ticket in batch:
                ticket.is_alone = True
            return
        for ticket, completion in zip(batch, completions, strict=True):
            ticket.completion = completion
