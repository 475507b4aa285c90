"""Caching and counting, wrapped around the protocol so that every backend has them."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Protocol

from explore.models.protocol import Model, Score
from explore.prompts import Prompt


class Replies(Protocol):
    """The stored replies of one set of weights under one way of scoring."""

    def get(self, key: str) -> Score | None: ...

    def put(self, scores: dict[str, Score]) -> None: ...


class Cached:
    """Scores each prompt once. Servers drift between identical requests, so the first reply stands."""

    def __init__(self, model: Model, replies: Replies) -> None:
        self._model, self._replies = model, replies

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        keys = [_key(prompt) for prompt in prompts]
        known = {key: score for key in keys if (score := self._replies.get(key))}
        missing = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in known}
        if missing:
            fresh = dict(zip(missing, await self._model.score(list(missing.values())), strict=True))
            self._replies.put(fresh)
            known |= fresh
        return [known[key] for key in keys]


class Counted:
    """Tells `count` how many prompts and tokens each batch took."""

    def __init__(self, model: Model, count: Callable[[int, int], None]) -> None:
        self._model, self._count = model, count

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = await self._model.score(prompts)
        self._count(len(scores), sum(score.tokens for score in scores))
        return scores


def _key(prompt: Prompt) -> str:
    text = "\0".join((prompt.context, prompt.question, *prompt.options))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
