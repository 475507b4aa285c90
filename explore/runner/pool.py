"""Opens a stage's workers and keeps them busy, and keeps no reply that other weights may have given."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

from explore.core.errors import (
    ExploreError,
    ModelError,
    PromptTooLongError,
    TokenLimitError,
    WeightsChangedError,
)
from explore.core.progress import Progress, together
from explore.models.backends import open_model, recognise
from explore.models.identity import Identity, with_recorded_style
from explore.models.protocol import Backend, Model
from explore.models.wrappers import Allowance, CachedModel, CountedModel, Replies
from explore.runs.reply_cache import UncheckedReplies
from explore.runs.run import Run
from explore.settings.schema import Settings

# Checks of the weights stay under 1% of a run.
_PROMPTS_FOR_EACH_CHECKED = 128
# A kill loses the replies since the last check, so a slow server is checked by the clock.
_MOST_SECONDS_UNCHECKED = 120
_WATCH_SECONDS, _LAST_CHECK_SECONDS = 0.25, 5

Role = Literal["target", "judge", "verifier"]
W = TypeVar("W", bound="Worker")
R = TypeVar("R")
# An opener and a task may be sent to another process, and so may what a task returns.
Opener = Callable[[Settings, Progress], AbstractAsyncContextManager[W]]
# A task does the story with this id. It may be done twice, if its process dies.
Task = Callable[[W, str], Awaitable[R]]


@dataclass(frozen=True)
class Worker:
    """The stage's own model is first. A stage that needs more for every story adds it in a subclass."""

    models: Sequence[Backend]
    settings: Settings
    progress: Progress

    @cached_property
    def allowance(self) -> Allowance | None:
        thought_tokens = max(model.identity.route.thought_tokens for model in self.models)
        return Allowance(limit, thought_tokens) if (limit := self.settings.token_limit) else None

    def cached(self, replies: Replies, at: int = 0, count: Callable[[int, int], None] | None = None) -> Model:
        """Wraps a model so that it is asked only what `replies` lack. `count` is told of just those."""
        model = self.models[at]
        is_by_chat = model.identity.route.api == "chat"
        counted = CountedModel(model, count) if count else model
        return CachedModel(counted, replies, self.allowance, singly=is_by_chat)

    @contextmanager
    def asking(self, run: Run, stage: str, story: str) -> Iterator[Model]:
        """Yields the stage's own model, which is asked only what the run has no reply to."""
        with run.replies(stage, story) as replies:
            yield self.cached(replies, count=self.progress.count)


def with_begun_style(settings: Settings, role: Role, begun: Identity | None) -> Settings:
    """Returns settings that open the model as a stage began with it. The stage still records `settings`."""
    return settings.replace(**{role: with_recorded_style(getattr(settings, role), begun)})


@asynccontextmanager
async def open_worker(role: Role, settings: Settings, progress: Progress) -> AsyncIterator[Worker]:
    async with open_model(getattr(settings, role)) as model:
        yield Worker([model], settings, progress)


@asynccontextmanager
async def open_searched(run: Run, settings: Settings) -> AsyncIterator[Backend]:
    """Opens the target for a later stage, whose scores must compare with the search's."""
    searched = Run.open(run.path).search_stage().model
    async with open_model(with_recorded_style(settings.target, searched)) as target:
        if changes := searched.style_changes(target.identity):
            raise ModelError(f"The target's {'; '.join(changes)}. Leave that as it was in the search.")
        await recognise(target, searched)
        if not searched.matches(target.identity):
            raise ModelError(
                f"{settings.target.model} is not the model that was searched: it has other weights, "
                "precision or backend. Say where that model is with --target."
            )
        yield target


@dataclass(frozen=True)
class WorkerInfo:
    identity: Identity
    concurrency: int
    check_cost: int


class WorkerHandle(Protocol):
    """A worker, wherever it is."""

    async def do(self, task: Task[Any, R], story: str) -> R: ...

    async def halt(self) -> None:
        """Returns once no task whose call was cancelled can still write."""


@dataclass(frozen=True)
class _LocalHandle:
    worker: Worker

    async def do(self, task: Task[Any, R], story: str) -> R:
        return await task(self.worker, story)

    async def halt(self) -> None:
        """Cancelling the call has ended its task."""


async def describe_worker(worker: Worker, _: str = "") -> WorkerInfo:
    first = worker.models[0]
    return WorkerInfo(first.identity, first.concurrency, sum(model.check_cost for model in worker.models))


async def _check_weights(worker: Worker, _: str) -> None:
    await together(model.check() for model in worker.models)


class WorkerPool(Generic[W]):
    def __init__(self, handles: Sequence[WorkerHandle], info: WorkerInfo, progress: Progress) -> None:
        self.identity = info.identity
        self._handles, self._info, self._progress = handles, info, progress
        self._checked_at, self._check_time = 0, time.monotonic()
        self._checking = asyncio.Lock()

    async def work(
        self,
        stories: Sequence[str],
        task: Task[W, R],
        take: Callable[[str, R], None],
        unchecked: UncheckedReplies,
    ) -> None:
        """`take` gets each story's result."""
        if not stories:
            return
        waiting, self._checked_at, ended = iter(stories), self._progress.prompts, asyncio.Event()

        async def keep_busy(handle: WorkerHandle) -> None:
            for story in waiting:
                try:
                    take(story, await handle.do(task, story))
                except PromptTooLongError as error:
                    raise PromptTooLongError(f"{story}: {error}") from None
                await self._check_if_due(unchecked)
                await asyncio.sleep(0)  # A story that never waits must not shut out Ctrl-C.

        async def do_all() -> None:
            await together(map(keep_busy, [*self._handles] * self._info.concurrency))
            ended.set()

        if not self._info.check_cost:
            await do_all()
            return
        unchecked.begin()
        try:
            await together([do_all(), self._watch(unchecked, ended)])
            await self._check(unchecked)
        except WeightsChangedError:
            await together(handle.halt() for handle in self._handles)
            unchecked.set_aside()
            raise
        except (asyncio.CancelledError, ExploreError, OSError) as error:
            # If the servers can still vouch for the latest replies, a rerun need not ask those again.
            # Replies that were paid for are worth a wait, where nobody is waiting for the stop.
            with suppress(ExploreError, OSError, TimeoutError):
                async with asyncio.timeout(
                    None if isinstance(error, TokenLimitError) else _LAST_CHECK_SECONDS
                ):
                    await self._check(unchecked)
                    await together(handle.halt() for handle in self._handles)
                    unchecked.end()
            raise
        unchecked.end()

    async def _watch(self, unchecked: UncheckedReplies, ended: asyncio.Event) -> None:
        """With a large budget, it can be long until any story finishes."""
        while not ended.is_set():
            await self._check_if_due(unchecked)
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _WATCH_SECONDS)

    async def _check_if_due(self, unchecked: UncheckedReplies) -> None:
        allowance = _PROMPTS_FOR_EACH_CHECKED * self._info.check_cost * len(self._handles)
        since = self._progress.prompts - self._checked_at
        is_late = since > 0 and time.monotonic() - self._check_time > _MOST_SECONDS_UNCHECKED
        if allowance and (since >= allowance or is_late) and not self._checking.locked():
            await self._check(unchecked)

    async def _check(self, unchecked: UncheckedReplies) -> None:
        async with self._checking:
            self._checked_at, self._check_time = self._progress.prompts, time.monotonic()
            with unchecked.checking():
                await together(handle.do(_check_weights, "") for handle in self._handles)


async def make_local_pool(worker: W) -> WorkerPool[W]:
    return WorkerPool([_LocalHandle(worker)], await describe_worker(worker), worker.progress)
