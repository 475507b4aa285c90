"""Workers as Ray actors. Ray places them, restarts those that die, and gives them their stories again.

Workers read the stories and write the run directory themselves, so both must be on a shared file system.
"""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from typing import Any, Generic, cast, get_args
from unittest import mock

import tenacity

from explore import __version__
from explore.core.errors import ExploreError, ModelError, WeightsChangedError
from explore.core.progress import Progress, together
from explore.models.backends import recognise
from explore.models.identity import Identity
from explore.models.served.client import UnreachableError
from explore.runner.pool import Opener, R, Role, Task, W, WorkerPool, describe_worker, with_begun_style
from explore.settings.schema import RaySettings, Settings
from explore.system.processes import install_command

log = logging.getLogger(__name__)

_WORKERS_ON_EACH_NODE = 2
_DEATHS_FOR_ONE_STORY = 3
_HALT_SECONDS = 5
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass(frozen=True)
class _TaskResult:
    """A task's result or its error, and what happened since the actor's last answer."""

    value: object
    error: Exception | None
    prompts: int
    tokens: int
    logged: list[tuple[int, str]]


class _Actor(Generic[W]):
    """After a restart it has lost its worker, so any call may be the one that opens it."""

    def __init__(self, opener: Opener[W], settings: Settings, role: Role, version: str) -> None:
        self._opener, self._settings, self._role, self._version = opener, settings, role, version
        self._worker: W | None = None
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()
        self._progress, self._log_buffer = Progress(), BufferingHandler(sys.maxsize)
        self._tasks: set[asyncio.Future[Any]] = set()
        self._halted = False
        logger = logging.getLogger("explore")
        logger.handlers, logger.propagate = [self._log_buffer], False
        logger.setLevel(logging.INFO)

    async def do(self, task: Task[W, R], story: str, identity: Identity | None) -> _TaskResult:
        running = asyncio.ensure_future(self._do(task, story, identity))
        self._tasks.add(running)
        value, failure = None, None
        try:
            value = await running
        except (ExploreError, OSError) as error:
            failure = error
        except asyncio.CancelledError:
            failure = ExploreError("The worker was halted.")
        finally:
            self._tasks.discard(running)
        logged = [(record.levelno, record.getMessage()) for record in self._log_buffer.buffer]
        answer = _TaskResult(value, failure, self._progress.prompts, self._progress.tokens, logged)
        self._progress.prompts = self._progress.tokens = 0
        self._log_buffer.flush()
        return answer

    async def halt(self) -> None:
        self._halted = True
        for running in self._tasks:
            running.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _do(self, task: Task[W, R], story: str, identity: Identity | None) -> R:
        if self._halted:
            raise asyncio.CancelledError
        if self._version != __version__:
            raise ExploreError(
                f"A Ray node has explore {__version__}. Install {self._version} on every node."
            )
        is_restart = task is not describe_worker
        async with self._opening:
            if self._worker is None:
                self._settings = with_begun_style(self._settings, self._role, identity)
                self._worker = await self._open(is_restart)
                await recognise(self._worker.models[0], identity)
        if is_restart and identity and not identity.matches(self._worker.models[0].identity):
            raise WeightsChangedError(f"A restarted worker found other weights. Serve {identity.name} again.")
        return await task(self._worker, story)

    async def _open(self, is_restart: bool) -> W:
        """What killed a worker may have taken a server along, which is then worth waiting for."""
        retries = max(self._settings.target.retries, self._settings.judge.retries) if is_restart else 0
        async for attempt in tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(UnreachableError),
            stop=tenacity.stop_after_attempt(1 + retries),
            wait=tenacity.wait_exponential(max=60),
            reraise=True,
        ):
            with attempt:
                worker = await self._stack.enter_async_context(self._opener(self._settings, self._progress))
        return worker


@dataclass
class _RayHandle:
    actor: Any
    progress: Progress
    told: set[str]
    identity: Identity | None = None

    async def do(self, task: Task[Any, R], story: str) -> R:
        answer: _TaskResult = await _await_actor(self.actor.do.remote(task, story, self.identity))
        self.progress.count(answer.prompts, answer.tokens)
        for level, line in answer.logged:
            if line not in self.told:  # Every worker would say the same of the corpus and the servers.
                self.told.add(line)
                log.log(level, "%s", line)
        if answer.error:
            raise answer.error
        return cast(R, answer.value)

    async def halt(self) -> None:
        await _await_actor(self.actor.halt.remote())


@asynccontextmanager
async def ray_pool(
    opener: Opener[W], settings: Settings, progress: Progress, role: Role, begun: Identity | None
) -> AsyncIterator[WorkerPool[W]]:
    with connected(settings.ray) as ray:
        count, told = _count_workers(ray, settings.ray), set[str]()
        # With no CPU of its own, a worker whose node has gone can always start again on another.
        kind = ray.remote(
            num_cpus=0,
            num_gpus=settings.ray.gpus,
            scheduling_strategy="SPREAD",
            max_restarts=-1,
            max_task_retries=_DEATHS_FOR_ONE_STORY,
            max_concurrency=100_000,
        )(_Actor)
        # A server gets as many requests from all the workers as it would from one process.
        for name in get_args(Role):
            settings = settings.replace_in(name, concurrency=-(-getattr(settings, name).concurrency // count))
        actors = [kind.remote(opener, settings, role, __version__) for _ in range(count)]
        try:
            handles = [_RayHandle(actor, progress, told, begun) for actor in actors]
            # The others follow the first's precision and style, whatever their own processors and clocks.
            first = await handles[0].do(describe_worker, "")
            for handle in handles:
                handle.identity = first.identity
            others = await together(handle.do(describe_worker, "") for handle in handles[1:])
            if not all(first.identity.matches(other.identity) for other in others):
                raise ModelError("The Ray workers found different weights. Give every node the same model.")
            log.info("Working with %d Ray workers.", count)
            yield WorkerPool(handles, first, progress)
        finally:
            # Ray reports each call that a kill cuts short, so they are ended first.
            ray.wait([actor.halt.remote() for actor in actors], num_returns=count, timeout=_HALT_SECONDS)
            for actor in actors:
                ray.kill(actor)


@contextmanager
def connected(settings: RaySettings) -> Iterator[Any]:
    """Yields the `ray` module, joined to the cluster that is named, or else to a new one on this machine."""
    address = settings.address or os.environ.get("RAY_ADDRESS") or "local"
    with mock.patch.dict(os.environ, _LOOPBACK_ONLY if address == "local" else {}):
        check_ray()
        import ray

        if ray.is_initialized():
            yield ray
            return
        on_sigterm = signal.getsignal(signal.SIGTERM)
        try:
            _start(ray, address)
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would exit on the spot.
            yield ray
        finally:
            ray.shutdown()


def _start(ray: Any, address: str) -> None:
    quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address != "local":
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise ExploreError(
                f"Cannot join the Ray cluster at {address}: {error} Check `ray status`."
            ) from None
        return
    log.info("Starting Ray on this machine. To use a cluster, set RAY_ADDRESS.")
    # Even when it is switched off, Ray's dashboard starts, and calls the cloud providers' metadata addresses.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(address, include_dashboard=False, object_store_memory=2**27, **quiet)


def _count_workers(ray: Any, settings: RaySettings) -> int:
    nodes, gpus = sum(node["Alive"] for node in ray.nodes()), ray.cluster_resources().get("GPU", 0)
    usual = int(gpus / settings.gpus) if settings.gpus else _WORKERS_ON_EACH_NODE * nodes
    count = settings.workers or max(1, usual)
    if count * settings.gpus > gpus:
        raise ExploreError(
            f"The Ray workers need {count * settings.gpus:g} GPUs, and the cluster has {gpus:g}. "
            "Lower ray.workers or ray.gpus."
        )
    return count


async def _await_actor(reference: Any) -> Any:
    from ray.exceptions import RayActorError

    try:
        return await reference
    except RayActorError as error:
        raise ModelError(
            f"A Ray worker could not start, or died again and again. Check that every node has explore "
            f"installed and memory to spare. Ray said: {error}"
        ) from None


def check_ray() -> None:
    if find_spec("ray") is None:
        raise ExploreError(f"--executor ray needs Ray. Run: {install_command('ray')}")
