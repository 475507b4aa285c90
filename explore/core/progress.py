"""How far a stage has come, and waiting for several calls at once."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

# A watcher hears the share of a batch that is done, and its tokens so far. Only a local model can tell them.
BatchWatcher = Callable[[float, int], None]
BATCH_WATCHER = ContextVar[BatchWatcher | None]("batch watcher", default=None)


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
    unit: str = "stories"
    # This stands in for the rates and the time left, where a child process reports its own.
    detail: str = ""

    def start(self, total: int, resumed: int, unit: str = "stories") -> None:
        """Call it once the model is ready, so that loading the model does not count against the rate."""
        self.started, self.unit, self.prompts, self.tokens = time.monotonic(), unit, 0, 0
        self.detail = ""
        self.total, self.resumed, self.finished, self.done = total, resumed, resumed, resumed

    def finish_one(self) -> None:
        self.finished += 1
        self.done += 1
        if not self.prompts:  # It was replayed from stored replies, and says nothing of the time left.
            self.resumed += 1

    def count(self, prompts: int, tokens: int) -> None:
        self.prompts += prompts
        self.tokens += tokens


@contextmanager
def watching_batch(watcher: BatchWatcher) -> Iterator[None]:
    """The watcher follows this task's calls of a model, through whatever wraps the model."""
    earlier = BATCH_WATCHER.set(watcher)
    try:
        yield
    finally:
        BATCH_WATCHER.reset(earlier)


async def together(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Returns the results in order. Unlike `asyncio.gather`, it leaves no call running after an error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in calls]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
