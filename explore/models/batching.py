"""Joins calls that overlap in time into batches, as a server would."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from explore.models.protocol import Completion
from explore.prompts import Request


@dataclass(eq=False)
class _Ticket:
    request: Request
    completion: Completion | None = None


class Batcher:
    """Gives `write` at most `size` requests at a time, all about one story."""

    def __init__(self, write: Callable[[list[Request]], Awaitable[list[Completion]]], size: int) -> None:
        self._write, self._size = write, size
        self._waiting: list[_Ticket] = []
        self._turn = asyncio.Lock()

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        tickets = [_Ticket(request) for request in requests]
        self._waiting += tickets
        try:
            async with self._turn:
                await asyncio.sleep(0)  # Lets the callers that are ready join in.
                for ticket in tickets:
                    while ticket.completion is None:
                        await self._write_batch(ticket.request.context)
        finally:
            self._waiting = [ticket for ticket in self._waiting if ticket not in tickets]
        return [ticket.completion for ticket in tickets if ticket.completion is not None]

    async def _write_batch(self, context: str) -> None:
        batch = [
            each for each in self._waiting if each.completion is None and each.request.context == context
        ]
        batch = batch[: self._size]
        for ticket, completion in zip(
            batch, await self._write([each.request for each in batch]), strict=True
        ):
            ticket.completion = completion
