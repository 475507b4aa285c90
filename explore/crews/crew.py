"""Works through stories several at a time, and keeps nothing that other weights may have answered."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from explore.crews.worker import Worker
from explore.errors import PromptTooLongError, WeightsChangedError
from explore.models.identity import Identity
from explore.progress import Progress, together
from explore.runs.unchecked import Unchecked
from explore.settings import Settings

# Checks of the weights stay under 1% of a run.
_PROMPTS_FOR_EACH_CHECKED = 128
_WATCH_SECONDS = 0.25


W = TypeVar("W", bound=Worker)
W_co = TypeVar("W_co", bound=Worker, covariant=True)
R = TypeVar("R")

# An opener and a task may be sent to another process, and so may what a task returns.
Opener = Callable[[Settings, Progress], AbstractAsyncContextManager[W]]
# Does the story with this id. It may be done twice, if its process dies.
Task = Callable[[W, str], Awaitable[R]]


@dataclass(frozen=True)
class Profile:
    identity: Identity
    concurrency: int
    check_cost: int


class Hand(Protocol[W_co]):
    """A worker, wherever it is."""

    async def do(self, task: Task[W_co, R], story: str) -> R: ...

    async def halt(self) -> None:
        """Returns once no task whose call was cancelled can still write."""


@dataclass(frozen=True)
class LocalHand(Generic[W]):
    worker: W

    async def do(self, task: Task[W, R], story: str) -> R:
        return await task(self.worker, story)

    async def halt(self) -> None:
        """Cancelling the call has ended its task."""


async def profile_of(worker: Worker, _: str = "") -> Profile:
    first = worker.models[0]
    return Profile(first.identity, first.concurrency, sum(model.check_cost for model in worker.models))


async def _check(worker: Worker, _: str) -> None:
    await together(model.check() for model in worker.models)


class Crew(Generic[W]):
    def __init__(self, hands: Sequence[Hand[W]], profile: Profile, progress: Progress) -> None:
        self.identity = profile.identity
        self._hands, self._profile, self._progress = hands, profile, progress
        self._checked_at = 0
        self._checking = asyncio.Lock()

    async def results(self, stories: Sequence[str], task: Task[W, R], unchecked: Unchecked) -> dict[str, R]:
        """By story, in the order given. Each counts as one step of progress."""
        found: dict[str, R] = {}

        def take(story: str, result: R) -> None:
            found[story] = result
            self._progress.finish_one()

        await self.work(stories, task, take, unchecked)
        return {story: found[story] for story in stories}

    async def work(
        self, stories: Sequence[str], task: Task[W, R], take: Callable[[str, R], None], unchecked: Unchecked
    ) -> None:
        """`take` gets each story's result."""
        if not stories:
            return
        waiting, self._checked_at, ended = iter(stories), self._progress.prompts, asyncio.Event()

        async def keep_busy(hand: Hand[W]) -> None:
            for story in waiting:
                try:
                    take(story, await hand.do(task, story))
                except PromptTooLongError as error:
                    raise PromptTooLongError(f"{story}: {error}") from None
                await self._check_if_due(unchecked)
                await asyncio.sleep(0)  # A story that never waits must not shut out Ctrl-C.

        async def do_all() -> None:
            await together(keep_busy(hand) for _ in range(self._profile.concurrency) for hand in self._hands)
            ended.set()

        unchecked.begin()
        try:
            await together([do_all(), self._watch(unchecked, ended)])
            await self._check(unchecked)
        except WeightsChangedError:
            await together(hand.halt() for hand in self._hands)
            unchecked.set_aside()
            raise
        unchecked.end()

    async def _watch(self, unchecked: Unchecked, ended: asyncio.Event) -> None:
        """With a large budget, it can be long until any story finishes."""
        while not ended.is_set():
            await self._check_if_due(unchecked)
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _WATCH_SECONDS)

    async def _check_if_due(self, unchecked: Unchecked) -> None:
        allowance = _PROMPTS_FOR_EACH_CHECKED * self._profile.check_cost * len(self._hands)
        if 0 < allowance <= self._progress.prompts - self._checked_at and not self._checking.locked():
            await self._check(unchecked)

    async def _check(self, unchecked: Unchecked) -> None:
        async with self._checking:
            self._checked_at = self._progress.prompts
            with unchecked.checking():
                await together(hand.do(_check, "") for hand in self._hands)


async def local_crew(worker: W) -> Crew[W]:
    return Crew([LocalHand(worker)], await profile_of(worker), worker.progress)


@asynccontextmanager
async def open_crew(opener: Opener[W], settings: Settings, progress: Progress) -> AsyncIterator[Crew[W]]:
    if settings.executor == "ray":
        from explore.crews.cluster import ray_hands

        async with ray_hands(opener, settings, progress) as (hands, profile):
            yield Crew(hands, profile, progress)
    else:
        async with opener(settings, progress) as worker:
            yield await local_crew(worker)
