"""Catches a server that cuts a long prompt and says nothing, as Ollama does.

A text that is read whole counts as many tokens as its parts. That is checked for the longest prompt so
far, and first for that prompt twice over, which clears most later ones too. A server that counts no tokens
gets no prompt that is longer than it is known to read.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from explore.core.errors import PromptTooLongError
from explore.models.served.chat.framing import Framing
from explore.models.served.client import FilteredError

# Tokens merge otherwise where two parts meet.
_SLACK = 3
# English takes about four bytes a token, and Chinese three.
_BYTES_IN_A_TOKEN = 3


class TruncationCheck:
    """It takes bytes and tokens into account, since a cut prompt has few tokens and a dense one few bytes."""

    def __init__(self, framing: Framing, context_length: int) -> None:
        self._framing, self._context_length = framing, context_length
        self._bytes = self._tokens = self._frame = 0
        # What a text came to that is known to have been cut.
        self._limit: int | None = None
        self._is_needed = bool(framing.bare)
        self._checking = asyncio.Lock()

    async def require_whole(self, text: str, tokens: int) -> None:
        """`tokens` is what the server counted for the prompt that holds `text`, if it has been sent."""
        if (
            not self._framing.bare
            and (most := len(text.encode()) // _BYTES_IN_A_TOKEN) > self._context_length
        ):
            raise PromptTooLongError(
                f"A prompt may have {most:,} tokens, and {self._framing.client.connection.root} counts none, "
                f"so it could cut the prompt unseen. If it reads more than {self._context_length:,}, set "
                "context_length for this model to what it reads."
            )
        if self._is_cleared(text, tokens):
            return
        async with self._checking:
            if not self._is_cleared(text, tokens):
                with suppress(FilteredError):  # The next prompt of that length is checked instead.
                    await self._check(text, tokens)

    def _is_cleared(self, text: str, tokens: int) -> bool:
        return not self._is_needed or (len(text.encode()) <= self._bytes and tokens < self._tokens)

    async def _check(self, text: str, tokens: int) -> None:
        self._frame = self._frame or await self._count("A") - 1
        once = await self._count(text)
        try:
            if self._limit is None and await self._clears_double(text, once):
                return
        except PromptTooLongError:  # A server that refuses long prompts does not cut them.
            self._is_needed = False
            return
        if once == self._limit or not self._adds_up(
            once, [await self._count(each) for each in _thirds(text)]
        ):
            raise PromptTooLongError(
                f"{self._framing.client.connection.root} read only {once:,} tokens of a prompt, and dropped "
                "the rest in silence. Serve the model with a longer context: for Ollama, set "
                "OLLAMA_CONTEXT_LENGTH=8192."
            )
        self._clear(text, max(once, tokens) + 1)

    async def _clears_double(self, text: str, once: int) -> bool:
        """A cut may leave just half the context. With the padding, twice that cannot add up by chance."""
        padding = "x " * (self._frame + 4 * _SLACK)
        twice = await self._count(doubled := f"{text}\n{text}\n{padding}")
        if self._adds_up(twice, [once, once, await self._count(padding)]):
            self._clear(doubled, twice)
        else:
            self._limit = twice
        return self._limit is None

    def _clear(self, text: str, tokens: int) -> None:
        self._bytes, self._tokens = max(self._bytes, len(text.encode())), max(self._tokens, tokens)

    def _adds_up(self, whole: int, parts: Sequence[int]) -> bool:
        return whole >= sum(parts) - (len(parts) - 1) * (self._frame + _SLACK)

    async def _count(self, text: str) -> int:
        reply = await self._framing.client.send(self._framing.messages([text]), 1)
        if reply.is_filtered and not reply.read:
            raise FilteredError(text)
        return reply.read


def _thirds(text: str) -> list[str]:
    """Split between words, if there are any. Two halves that were both cut could still add up."""
    size = len(text) // 3
    first, second = (max(text.rfind(" ", at - size // 2, at), 0) or at for at in (size, 2 * size))
    return [text[:first], text[first:second], text[second:]]
