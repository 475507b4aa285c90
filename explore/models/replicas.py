"""Several servers with the same weights, used as one model."""

import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from itertools import groupby

from explore.errors import ModelError
from explore.models.identity import Identity
from explore.models.protocol import Backend, Completion, Score
from explore.models.server import open_server
from explore.prompts import Prompt, Request
from explore.settings import ModelSettings


@dataclass(frozen=True)
class Replicas:
    """A story always goes to the same server, whose prefix cache then holds it."""

    servers: Sequence[Backend]

    @property
    def identity(self) -> Identity:
        return self.servers[0].identity

    @property
    def concurrency(self) -> int:
        return sum(server.concurrency for server in self.servers)

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        groups = groupby(prompts, key=lambda prompt: prompt.context)
        return [score for context, group in groups for score in await self._for(context).score(list(group))]

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        groups = groupby(requests, key=lambda request: request.context)
        return [text for context, group in groups for text in await self._for(context).generate(list(group))]

    def _for(self, context: str) -> Backend:
        return self.servers[zlib.crc32(context.encode()) % len(self.servers)]


@asynccontextmanager
async def open_replicas(urls: Sequence[str], settings: ModelSettings) -> AsyncIterator[Backend]:
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(open_server(url, settings)) for url in urls]
        for url, server in zip(urls, servers, strict=True):
            if not server.identity.matches(servers[0].identity):
                raise ModelError(f"{url} answers unlike {urls[0]}. Replicas must serve the same weights.")
        yield servers[0] if len(servers) == 1 else Replicas(servers)
