"""Uses one or more servers with the same weights as one model."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from explore.core.errors import ModelError, WeightsChangedError
from explore.core.progress import together
from explore.models.chat import Asked
from explore.models.identity import PROBES, Identity, name_to_serve, with_recorded_style, with_trained_style
from explore.models.protocol import Completion, Score
from explore.models.served.chat.backend import ChatModel, open_chat_model
from explore.models.served.client import Connection, NotServedError, UnreachableError, connect
from explore.models.served.listing import Listed, find_served_model, still_matches
from explore.models.served.vllm import CompletionsModel, NoRouteError, open_completions_model
from explore.prompts.render import GenerationRequest, Prompt, StepQuery
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

T = TypeVar("T")
Server = CompletionsModel | ChatModel

_STORIES_REMEMBERED = 20_000
_REVIVE_AFTER_SECONDS = 30
# A replica that hangs must not hold up the others. It has this long to name its model, and to be probed.
_GREETING_SECONDS, _PROBING_SECONDS = 15, 120


@dataclass(eq=False)
class _Replica:
    """`server` is None while it is down. `load` counts its calls in flight."""

    connection: Connection
    server: Server | None = None
    load: int = 0
    stories: int = 0
    tried: float = 0.0


class Replicas:
    """A new story goes to the least busy server and stays there, so that its prefix stays cached."""

    def __init__(self, replicas: Sequence[_Replica], settings: ModelSettings) -> None:
        self._replicas = replicas
        self._homes: dict[int, _Replica] = {}
        self._reviving = asyncio.Lock()
        self.identity: Identity = next(replica.server.identity for replica in replicas if replica.server)
        self._settings = with_recorded_style(settings, self.identity)
        self.concurrency = len(replicas) * min(replica.connection.concurrency for replica in replicas)
        self.check_cost = len(PROBES) * len(replicas)
        for replica in replicas:
            replica.connection.has_spare = partial(self._has_spare, replica)

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await self._ask_by_story(prompts, lambda server, batch: server.score(batch))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await self._ask_by_story(requests, lambda server, batch: server.generate(batch))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        return await self._ask_by_story(reviews, lambda server, batch: server.review(batch))

    async def check(self) -> None:
        await together(map(self._check, self._replicas))
        await self._revive(_REVIVE_AFTER_SECONDS)

    async def recognise(self, known: Identity) -> None:
        """Takes the answers of `known` if they alone differ, and measuring again shows that to be drift."""
        adopted = replace(self.identity, answers=known.answers)
        server = next(replica.server for replica in self._replicas if replica.server)
        if (
            adopted.matches(known)
            and not self.identity.matches(known)
            and await _still_matches(server, known)
        ):
            self.identity = adopted

    async def _ask_by_story(
        self, queries: Sequence[Asked], call: Callable[[Server, list[Asked]], Awaitable[list[T]]]
    ) -> list[T]:
        replies = []
        for _, batch in groupby(queries, key=lambda query: query.context):
            replies += await self._ask(list(batch), call)
        return replies

    async def _ask(self, batch: list[Asked], call: Callable[[Server, list[Asked]], Awaitable[T]]) -> T:
        """Moves are bounded, since a server may pass every check and still fail one request each time."""
        moves = 0
        while True:
            replica, server = self._find_home(batch[0].context)
            replica.load += 1
            try:
                return await call(server, batch)
            except UnreachableError as error:
                moves += 1
                if moves > len(self._replicas) or not await self._replace(replica, error):
                    raise
            finally:
                replica.load -= 1

    def _find_home(self, context: str) -> tuple[_Replica, Server]:
        home = self._homes.get(key := hash(context))
        if home and home.server:
            return home, home.server
        live = ((replica, replica.server) for replica in self._replicas if replica.server)
        home, server = min(live, key=lambda pair: (pair[0].load, pair[0].stories))
        home.stories += 1
        if context:  # Questions with no story have no prefix to keep.
            self._homes[key] = home
        if len(self._homes) > _STORIES_REMEMBERED:
            del self._homes[next(iter(self._homes))]
        return home, server

    def _has_spare(self, replica: _Replica) -> bool:
        return any(other.server for other in self._replicas if other is not replica)

    async def _replace(self, replica: _Replica, error: ModelError) -> bool:
        """Takes the replica out of use, unless it is the last. Returns whether another can take over."""
        if not self._has_spare(replica):
            await self._revive(0)
        if replica.server and self._has_spare(replica):
            replica.server, replica.tried = None, time.monotonic()
            log.warning("%s Its stories move to the other replicas.", error)
        return self._has_spare(replica)

    async def _check(self, replica: _Replica) -> None:
        try:
            is_same = replica.server is None or await _still_matches(replica.server, self.identity)
        except UnreachableError as error:
            if await self._replace(replica, error):
                return
            raise
        except NotServedError:
            is_same = False
        if not is_same:
            raise WeightsChangedError(
                f"The weights at {replica.connection.root} changed during the run. Serve "
                f"{self.identity.name} there again, as it was."
            )

    async def _revive(self, seconds_since_last_try: float) -> None:
        async def revive(replica: _Replica) -> None:
            try:
                server = await _probe_in_time(replica.connection, self._settings)
                is_alike = await _is_alike(server, self.identity)
            except ModelError as error:
                log.debug("%s", error)
            else:
                if not is_alike:
                    raise _unlike_error(replica.connection.root, "the other replicas")
                log.info("%s is answering again.", replica.connection.root)
                replica.server = server
                replica.stories = max(other.stories for other in self._replicas)
            replica.tried = time.monotonic()

        before = time.monotonic() - seconds_since_last_try
        async with self._reviving:
            down = [replica for replica in self._replicas if not replica.server and replica.tried <= before]
            await together(map(revive, down))


@asynccontextmanager
async def open_replicas(urls: Sequence[str], settings: ModelSettings) -> AsyncIterator[Replicas]:
    """A server that does not answer is left out until it does."""
    check_scoring(settings)
    async with AsyncExitStack() as stack:
        replicas = [_Replica(await stack.enter_async_context(connect(url, settings))) for url in urls]
        outcomes = await together(_open(replica, settings, len(urls) > 1) for replica in replicas)
        errors = list(filter(None, outcomes))
        if len(errors) == len(replicas):
            raise errors[0]
        for error in errors:
            log.warning("%s Going on with the other replicas.", error)
        model = Replicas(replicas, settings)
        first = next(replica.connection.root for replica in replicas if replica.server)
        for replica in replicas:
            # Drift or another clock may have led it to other choices than the first's.
            if replica.server and _choices(replica.server.identity) != _choices(model.identity):
                replica.server = await probe_server(
                    replica.connection, with_recorded_style(settings, model.identity)
                )
            if replica.server and not await _is_alike(replica.server, model.identity):
                raise _unlike_error(replica.connection.root, first)
        yield model


async def probe_server(connection: Connection, settings: ModelSettings) -> Server:
    """Finds what a server serves, and opens it by the most exact route that it supports."""
    listed = await find_served_model(connection, settings.served_name)
    if (wanted := name_to_serve(listed.root, listed.name)) != listed.name:
        raise NotServedError(
            f"{listed.root} was trained again, and {connection.root} may still hold its earlier weights. "
            f"Start it again under a name that ends in {wanted.removeprefix(listed.name)}."
        )
    settings = with_trained_style(settings, listed.root)
    wants_chat = settings.top_logprobs is not None or settings.thinks
    if settings.route == "completions" or (settings.route is None and not wants_chat):
        try:
            return await open_completions_model(connection, listed, settings)
        except NoRouteError as error:
            if settings.route:
                raise
            log.debug("%s", error)
    return await open_chat_model(connection, listed, settings)


@asynccontextmanager
async def connect_to_any_replica(
    urls: Sequence[str], settings: ModelSettings
) -> AsyncIterator[tuple[Connection, Listed]]:
    """Yields a connection to the first replica that answers, with its model."""
    for url in urls:
        async with connect(url, settings) as connection:
            try:
                async with _within(None if url == urls[-1] else _GREETING_SECONDS, connection):
                    listed = await find_served_model(connection, settings.served_name)
            except UnreachableError:
                if url == urls[-1]:
                    raise
            else:
                yield connection, listed
                return


def check_scoring(settings: ModelSettings) -> None:
    if settings.scoring != "letter":
        raise ModelError("A server can only score letters. Set the scoring to letter, or load a model here.")


@asynccontextmanager
async def _within(seconds: float | None, connection: Connection) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise UnreachableError(f"{connection.root} gave no answer in {seconds} seconds.") from None


async def _probe_in_time(connection: Connection, settings: ModelSettings) -> Server:
    async with _within(_GREETING_SECONDS, connection):
        await find_served_model(connection, settings.served_name)
    async with _within(_PROBING_SECONDS, connection):
        return await probe_server(connection, settings)


async def _open(replica: _Replica, settings: ModelSettings, has_others: bool) -> UnreachableError | None:
    try:
        replica.server = await (_probe_in_time if has_others else probe_server)(replica.connection, settings)
    except UnreachableError as error:
        replica.tried = time.monotonic()
        return error
    return None


def _choices(identity: Identity) -> object:
    return identity.style, identity.route


async def _is_alike(server: Server, identity: Identity) -> bool:
    return server.identity.matches(identity) or await _still_matches(server, identity)


async def _still_matches(server: Server, identity: Identity) -> bool:
    return await still_matches(server.connection, server.answer_probes, server.identity, identity)


def _unlike_error(url: str, others: str) -> WeightsChangedError:
    return WeightsChangedError(
        f"{url} answers unlike {others}, or reports another path for its model. Replicas must serve the same "
        "weights, from the same path and in the same way."
    )
