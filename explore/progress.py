"""How far a stage has come, and working through stories several at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Progress:
    """A stage writes it and a display reads it. `done` counts stories, with fractions for those under way."""

    total: int = 0
    resumed: int = 0
    finished: int = 0
    done: float = 0.0
    prompts: int = 0
    tokens: int = 0
    started: float = 0.0

    def start(self, total: int, resumed: int) -> None:
        """Called once the model is ready, so that loading it does not count against the rate."""
        self.started = time.monotonic()
        self.total, self.resumed, self.finished, self.done = total, resumed, resumed, resumed


async def work_through(jobs: Iterator[T], work: Callable[[T], Awaitable[None]], workers: int) -> None:
    """Draws a job only when a worker is free. The first error stops them all and is raised as it is."""

    async def worker() -> None:
        for job in jobs:
            await work(job)
            await asyncio.sleep(0)  # A job that never waits must not shut out Ctrl-C.

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
