"""Caching, counting and a cap on tokens, wrapped around the protocol so that every backend has them."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, islice, takewhile
from typing import Protocol, TypeVar

from explore.core.errors import TokenLimitError
from explore.core.progress import together
from explore.models.chat import Asked
from explore.models.protocol import Completion, Model, Score
from explore.prompts.render import (
    CHARACTERS_IN_A_TOKEN,
    MARKS,
    GenerationRequest,
    Prompt,
    StepQuery,
    render_request,
)

ReplyT = TypeVar("ReplyT", Score, Completion)
Call = Callable[[list[Asked]], Awaitable[list[ReplyT]]]

# The most tokens for a character. Any more that a reply shows are its thoughts.
_MOST_RATE = 2

# The prompts of one request. Each request's replies are stored as they come, so a stop loses no others.
_BATCH = 64


class Replies(Protocol):
    """The stored replies of one set of weights under one way of scoring."""

    def get(self, key: str, kind: type[ReplyT]) -> ReplyT | None: ...

    def put(self, replies: Mapping[str, Score | Completion]) -> None: ...


class Allowance:
    """A request is sent only if there is room for it beside those under way, and none is ever cut off.

    Its size is guessed at the most tokens for a character that any reply has shown.
    """

    def __init__(self, limit: int, thought_tokens: int) -> None:
        self._limit, self._thought_tokens = limit, thought_tokens
        self._spent, self._reserved, self._calls = 0, 0.0, 0
        self._rate: float | None = None
        self._ended = asyncio.Event()

    async def spend(self, asked: Sequence[Asked], call: Call[Asked, ReplyT]) -> list[ReplyT]:
        """Sends as many of the first queries as fit. Raises once none does, and nothing is under way."""
        while not (sizes := self._sizes_that_fit(asked)):
            if not self._calls:
                raise TokenLimitError(self._spent, self._limit)
            await self._ended.wait()
        self._reserved, self._calls = self._reserved + sizes[-1], self._calls + 1
        try:
            replies = await call(list(asked[: len(sizes)]))
            self._learn(asked[: len(sizes)], sum(reply.tokens for reply in replies))
            return replies
        finally:
            self._reserved, self._calls = self._reserved - sizes[-1], self._calls - 1
            self._ended.set()
            self._ended = asyncio.Event()

    def _sizes_that_fit(self, asked: Sequence[Asked]) -> list[float]:
        """Returns the running totals of the queries that fit. Until a rate is known, one goes alone."""
        room, rate = self._limit - self._spent - self._reserved, self._rate or 1 / CHARACTERS_IN_A_TOKEN
        if not self._rate:
            asked = [] if self._calls else asked[:1]
        sizes = accumulate(
            rate * len(render_request(query)) + _most_written(query) + self._thought_tokens for query in asked
        )
        return list(takewhile(lambda size: size <= room, sizes))

    def _learn(self, asked: Sequence[Asked], tokens: int) -> None:
        self._spent += tokens
        read = tokens - sum(map(_most_written, asked))
        shown = read / max(1, sum(len(render_request(query)) for query in asked))
        self._rate = max(self._rate or 1 / CHARACTERS_IN_A_TOKEN, min(shown, _MOST_RATE))


class CachedModel:
    """Asks everything once. Servers drift between identical requests, so the first reply stands."""

    def __init__(
        self, model: Model, replies: Replies, allowance: Allowance | None = None, singly: bool = False
    ) -> None:
        """With `singly`, each prompt is a request of its own, and so is stored by itself."""
        self._model, self._replies, self._allowance, self._singly = model, replies, allowance, singly

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await self._ask_in_batches(prompts, self._model.score)

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        return await self._ask_in_batches(reviews, self._model.review)

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        completions = await self._ask_singly(requests, self._model.generate, Completion)
        # Replies that an earlier version stored may hold thoughts.
        return [completion.spoken() for completion in completions]

    async def _ask_in_batches(self, asked: Sequence[Asked], call: Call[Asked, Score]) -> list[Score]:
        if self._singly:
            return await self._ask_singly(asked, call, Score)
        scores = []
        for start in range(0, len(asked), _BATCH):
            scores += await self._ask(asked[start : start + _BATCH], call, Score)
        return scores

    async def _ask_singly(
        self, asked: Sequence[Asked], call: Call[Asked, ReplyT], kind: type[ReplyT]
    ) -> list[ReplyT]:
        return [reply for [reply] in await together(self._ask([query], call, kind) for query in asked)]

    async def _ask(
        self, asked: Sequence[Asked], call: Call[Asked, ReplyT], kind: type[ReplyT]
    ) -> list[ReplyT]:
        keys = [_key(query) for query in asked]
        known = {key: reply for key in keys if (reply := self._replies.get(key, kind))}
        missing = {key: query for key, query in zip(keys, asked, strict=True) if key not in known}
        while missing:
            waiting = list(missing.values())
            replies = await (self._allowance.spend(waiting, call) if self._allowance else call(waiting))
            fresh = dict(zip(missing, replies, strict=self._allowance is None))
            missing = dict(islice(missing.items(), len(fresh), None))
            # A call that overlapped with this one may have stored the same key meanwhile.
            known |= {key: reply for key in fresh if (reply := self._replies.get(key, kind))}
            self._replies.put({key: reply for key, reply in fresh.items() if key not in known})
            known = fresh | known
        return [known[key] for key in keys]


class CountedModel:
    """Tells `count` how many prompts and tokens each batch took."""

    def __init__(self, model: Model, count: Callable[[int, int], None]) -> None:
        self._model, self._count = model, count

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return self._tally(await self._model.score(prompts))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return self._tally(await self._model.generate(requests))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        return self._tally(await self._model.review(reviews))

    def _tally(self, replies: list[ReplyT]) -> list[ReplyT]:
        self._count(len(replies), sum(reply.tokens for reply in replies))
        return replies


def is_stored(replies: Replies, prompt: Prompt) -> bool:
    return replies.get(_key(prompt), Score) is not None


def _most_written(asked: Prompt | GenerationRequest | StepQuery) -> int:
    return asked.max_tokens if isinstance(asked, GenerationRequest) else 0


def _key(asked: Prompt | GenerationRequest | StepQuery) -> str:
    """Stored replies are found by this key, so it must never change."""
    if isinstance(asked, GenerationRequest):
        fields = (asked.context, asked.task, asked.max_tokens, asked.temperature, asked.seed, asked.schema)
        return hashlib.sha256("\0".join(("request", *map(str, fields))).encode()).hexdigest()[:32]
    digest = _hash_story(asked.context).copy()
    parts = ("", *asked.turns) if isinstance(asked, StepQuery) else (asked.question, *asked.options)
    if isinstance(asked, StepQuery) and asked.marks != MARKS:
        parts += ("", *asked.marks)
    digest.update("\0".join(("", *parts)).encode())
    return digest.hexdigest()[:32]


@lru_cache(maxsize=1024)
def _hash_story(context: str) -> "hashlib._Hash":
    """The story is most of a prompt, so it is hashed once."""
    return hashlib.sha256(context.encode())
