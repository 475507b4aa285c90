"""Works through stories several at a time, and keeps nothing that other weights may have answered."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from explore.errors import PromptTooLongError, WeightsChangedError
from explore.models.identity import Identity
from explore.models.protocol import Backend
from explore.progress import Progress, together
from explore.settings import Settings

# Checks of the weights stay under 1% of a run.
_PROMPTS_FOR_EACH_CHECKED = 128


class Worker(Protocol):
    """A stage's models and whatever else it needs for any story. The stage's own model is first."""

    @property
    def models(self) -> Sequence[Backend]: ...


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
        self._active: set[str] = set()
        # The stories that have been worked on since the last good check began.
        self._unchecked: set[str] = set()
        self._checked_at = 0
        self._checking = asyncio.Lock()

    async def work(
        self,
        stories: Iterable[str],
        task: Task[W, R],
        take: Callable[[str, R], None],
        doubt: Callable[[set[str]], None],
    ) -> None:
        """`take` gets each story's result. If the weights turn out to have changed, `doubt` gets the stories
        whose stored replies may be the new ones', before the error is raised."""
        waiting, self._checked_at = iter(stories), self._progress.prompts

        async def keep_busy(hand: Hand[W]) -> None:
            for story in waiting:
                take(story, await self._do(hand, task, story))
                if self._is_due() and not self._checking.locked():
                    await self._check()
                await asyncio.sleep(0)  # A story that never waits must not shut out Ctrl-C.

        try:
            await together(keep_busy(hand) for _ in range(self._profile.concurrency) for hand in self._hands)
            if self._unchecked:
                await self._check()
        except WeightsChangedError as error:
            error.add_note(f"The {len(self._unchecked)} stories since the last good check are set aside.")
            await together(hand.halt() for hand in self._hands)
            doubt(self._unchecked)
            raise

    async def _do(self, hand: Hand[W], task: Task[W, R], story: str) -> R:
        self._active.add(story)
        self._unchecked.add(story)
        try:
            return await hand.do(task, story)
        except PromptTooLongError as error:
            raise PromptTooLongError(f"{story}: {error}") from None
        finally:
            self._active.discard(story)

    def _is_due(self) -> bool:
        cost = self._profile.check_cost * len(self._hands)
        return self._progress.prompts - self._checked_at >= _PROMPTS_FOR_EACH_CHECKED * cost

    async def _check(self) -> None:
        async with self._checking:
            self._checked_at, finished = self._progress.prompts, self._unchecked - self._active
            await together(hand.do(_check, "") for hand in self._hands)
            self._unchecked -= finished


async def local_crew(worker: W, progress: Progress) -> Crew[W]:
    return Crew([LocalHand(worker)], await profile_of(worker), progress)


@asynccontextmanager
async def open_crew(opener: Opener[W], settings: Settings, progress: Progress) -> AsyncIterator[Crew[W]]:
    if settings.executor == "ray":
        from explore.crews.cluster import ray_hands

        async with ray_hands(opener, settings, progress) as (hands, profile):
            yield Crew(hands, profile, progress)
    else:
        async with opener(settings, progress) as worker:
            yield await local_crew(worker, progress)
