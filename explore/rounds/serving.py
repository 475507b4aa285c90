"""Makes the right weights answer: in this process, on servers that we start, or on the user's own."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from explore.core.errors import ExploreError, ModelError
from explore.models.backends import is_served, open_model, resolve_model
from explore.models.identity import Identity, name_to_serve, read_provenance, with_recorded_style
from explore.models.served.client import NotServedError
from explore.rounds.vllm_servers import (
    Role,
    Running,
    manages,
    plan_servers,
    serving,
    shell_lines,
    weights_of,
)
from explore.settings.schema import ModelSettings, Settings
from explore.system.processes import visible_gpus

log = logging.getLogger(__name__)
T = TypeVar("T")

_DYING_SECONDS = 2
_RESTARTS, _RETRIED_STARTS = 2, 1


class ServeNextError(ExploreError):
    """The user's own server has to be given other weights."""


@dataclass(frozen=True)
class Weights:
    """`name` is new for every set of weights, so that no server or cache can mistake one for another.

    `parent` is how the served weights that these were tuned from answered. `first` is the game's
    untouched model, once it has answered: every round keeps its precision and style.
    """

    source: str
    name: str
    parent: Identity | None = None
    first: Identity | None = field(default=None, compare=False)


class ModelServers:
    """`start_seconds` is how long the last start of servers took."""

    def __init__(self, settings: Settings, logs: Path) -> None:
        self.start_seconds = 0.0
        self._settings, self._logs, self._gpus = settings, logs, visible_gpus()
        self._were_healthy = False
        self._proved: Weights | None = None
        self._running: dict[Role, tuple[Weights, Running, AsyncExitStack]] = {}

    async def target(self, weights: Weights, with_judge: bool = False) -> ModelSettings:
        """The target's settings once `weights` are proved to answer. A judge loads side by side with it."""
        settings, start = self._settings, time.monotonic()
        target = with_recorded_style(settings.target, weights.first)
        if with_judge and self._manages("judge"):
            source = weights_of(settings, "judge")
            name = settings.judge.served_name or name_to_serve(source, "judge")
            await self._start("judge", Weights(source, name))
        if self._manages("target"):
            await self._start("target", weights)
        for _, running, _ in self._running.values():
            await running.healthy(settings.serve.start_seconds)
        if not self._were_healthy:
            self._were_healthy, self.start_seconds = True, time.monotonic() - start
        if not is_served(target.model):
            return target.replace(model=weights.source)
        if self._manages("target") or read_provenance(weights.source):
            target = target.replace(served_name=weights.name if self._manages("target") else None)
        if self._proved != weights or not self._manages("target"):
            await self._prove(target, weights)
            self._proved = weights
        return target.replace(weights=weights.source)

    async def stop(self, *roles: Role) -> None:
        """All of them, if none is named."""
        async with AsyncExitStack() as closing:
            for role in roles or tuple(self._running):
                if role in self._running:
                    closing.push_async_callback(self._running.pop(role)[2].aclose)

    async def restarting(self, work: Callable[[], Awaitable[T]]) -> T:
        """Does `work`, which must be able to resume, again if a server of ours dies or fails to start."""
        restarts = 0
        while True:
            try:
                return await work()
            except ModelError:
                if (death := await self._death()) is None:
                    raise
                most = _RESTARTS if self._were_healthy else _RETRIED_STARTS
                if restarts >= most:
                    raise death from None  # Its log says more than a failed request does.
            restarts += 1
            log.warning("%s\nStarting the servers again (%d of %d).", death, restarts, most)
            await self.stop()

    async def _death(self) -> ModelError | None:
        if self._running:
            await asyncio.sleep(_DYING_SECONDS)
        try:
            for _, running, _ in self._running.values():
                running.raise_if_dead()
        except ModelError as error:
            return error
        return None

    def _manages(self, role: Role) -> bool:
        return manages(self._settings, role)

    async def _start(self, role: Role, weights: Weights) -> None:
        if role in self._running and self._running[role][0].name == weights.name:
            return
        await self.stop(role)
        servers = plan_servers(self._settings, role, weights.source, weights.name, self._gpus)
        self._were_healthy, self._proved = False, None
        stack = AsyncExitStack()
        running = await stack.enter_async_context(serving(servers, self._settings, self._logs))
        self._running[role] = (weights, running, stack)

    async def _prove(self, target: ModelSettings, weights: Weights) -> None:
        """The server must have loaded these files, and must not answer as their parent did."""
        provenance = read_provenance(weights.source)
        try:
            root = (await resolve_model(target.replace(weights=None))).weights
            async with open_model(target) as model:
                identity = model.identity
        except NotServedError as error:
            raise self._wrong_weights(weights, str(error)) from None
        # A server on another machine may know the folder by another path, and then its name must tell.
        is_named = identity.tuning is None and identity.name == weights.name
        if not (
            is_named or (identity.tuning == provenance.weights if provenance else root == weights.source)
        ):
            raise self._wrong_weights(weights, f"{target.model} serves {root or identity.name}.")
        if weights.parent and weights.parent.answers:
            change = identity.distance(weights.parent)
            if not identity.has_moved_from(weights.parent):
                raise self._wrong_weights(
                    weights,
                    f"{target.model} answers just as it did before the tuning: it moved by {change:.3f} and "
                    f"drifts by {identity.drift:.3f}. If training changed too little, mend train.arguments "
                    "and pass --afresh.",
                )
            log.info("%s is answering: its fixed probes moved by %.3f.", weights.name, change)

    def _wrong_weights(self, weights: Weights, problem: str) -> ExploreError:
        if self._manages("target"):
            return ModelError(f"Cannot show that {weights.source} is answering. {problem}")
        lines = shell_lines(self._settings, "target", weights.source, weights.name, self._gpus)
        return ServeNextError(
            "\n".join((f"{problem} Serve {weights.source} next, then rerun this command:", *lines))
        )


@asynccontextmanager
async def open_servers(settings: Settings, logs: Path) -> AsyncIterator[ModelServers]:
    servers = ModelServers(settings, logs)
    try:
        yield servers
    finally:
        await servers.stop()
