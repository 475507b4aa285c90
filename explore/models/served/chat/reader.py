"""Reads a chat model's choice among a few answers, from the most that its server gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.identity import PROBES
from explore.models.protocol import Score
from explore.models.served.chat.client import SHORT_REPLY, TopTokens
from explore.models.served.chat.conversation import Conversation
from explore.models.served.chat.scores import from_choice, from_list
from explore.models.spelling import Letters, best_letters
from explore.models.style import spelled
from explore.prompts.render import (
    Prompt,
    StepQuery,
    TurnFormat,
    read_letter,
    read_mark,
    render_question,
    render_turns,
)
from explore.questions.question import LETTERS
from explore.settings.fields import Spelling
from explore.settings.schema import ModelSettings

# The first holds nearly every letter, and is still quick to send. The others are common limits.
_LENGTHS = (1024, 128, 20, 5)
# A server that reports after the temperature has only one token to list at 0.
_TEMPERATURES = (0, 1)
_PROBE_TURNS = [render_question(probe, "letter") for probe in PROBES]


@dataclass(frozen=True)
class ChatReader:
    """`listed` is how many tokens to ask for. With 0, the model writes its answer."""

    conversation: Conversation
    listed: int = 0
    temperature: int = 0
    prefix: str = ""
    spellings: tuple[Spelling, ...] = ("a",)

    async def score(self, prompt: Prompt) -> Score:
        letters = LETTERS[: len(prompt.options)]
        texts = [[spelled(letter, each) for each in self.spellings] for letter in letters]
        read = partial(read_letter, options=prompt.options)
        return await self._choose([render_question(prompt, "letter")], self.prefix, texts, read)

    async def review(self, query: StepQuery) -> Score:
        turns, texts = render_turns(query.context, query.turns), [[mark] for mark in query.marks]
        return await self._choose(turns, "", texts, partial(read_mark, marks=query.marks))

    async def _choose(
        self, turns: list[str], prefix: str, texts: Sequence[Sequence[str]], read: Callable[[str], int | None]
    ) -> Score:
        if not self.listed:
            said = await self.conversation.reply(turns, prefix, SHORT_REPLY)
            return from_choice(read(said.text), len(texts), said.tokens)
        top, tokens = await self.top_tokens(turns, prefix)
        return from_list(top, texts, tokens)

    async def top_tokens(self, turns: Sequence[str], prefix: str) -> tuple[TopTokens, int]:
        return await self.conversation.top_tokens(
            turns, prefix, top_logprobs=self.listed, temperature=self.temperature
        )


async def open_reader(conversation: Conversation, settings: ModelSettings) -> ChatReader:
    root, asked = conversation.framing.client.connection.root, settings.top_logprobs
    if settings.answer_prefix and not conversation.framing.takes_prefix:
        raise ModelError(
            f"{root} cannot start a reply with {settings.answer_prefix!r}, this model's answer_prefix. Set "
            "that to '', or use another server."
        )
    # The first token of a model that thinks is no answer.
    reader = None if asked == 0 or conversation.thought_tokens else await _listing(conversation, asked)
    if reader and (reader := await _with_letters(reader, settings)):
        return reader
    if asked:
        raise ModelError(
            f"{root} does not give {asked} log-probabilities with letters among them, as top_logprobs asks "
            "or this run began with. Serve the model as before, or leave that unset in a new run."
        )
    return ChatReader(
        conversation, prefix=settings.answer_prefix or "", spellings=settings.spellings or ("a",)
    )


async def _listing(conversation: Conversation, asked: int | None) -> ChatReader | None:
    """With the longest list that the server is seen to give."""
    for length in (asked,) if asked else _LENGTHS:
        for temperature in _TEMPERATURES:
            if (tops := await _tried(conversation, length, temperature)) is None:
                break
            # Some servers cut a list to their limit in silence. Others drop its unlikeliest tokens.
            counts = {top.count for top in tops}
            if not any(top.fault for top in tops) and any(
                len(top.logprobs) >= min(2, length) for top in tops
            ):
                limit = min(counts) if len(counts) == 1 and not asked else length
                return ChatReader(conversation, min(length, limit), temperature)
    return None


async def _tried(conversation: Conversation, length: int, temperature: int) -> list[TopTokens] | None:
    """None if the server refuses."""
    framing, tops = conversation.framing, []
    for turn in _PROBE_TURNS:
        fields = {"logprobs": True, "top_logprobs": length, "temperature": temperature}
        if (reply := await framing.client.attempt(framing.messages([turn]), 1, **fields)) is None:
            return None
        tops.append(reply.top)
    return tops


async def _with_letters(reader: ChatReader, settings: ModelSettings) -> ChatReader | None:
    """None if the lists are too short to hold this model's letters."""

    async def spell(prefix: str) -> Letters | None:
        if prefix and not reader.conversation.framing.takes_prefix:
            return None
        return Letters(
            TurnFormat("", ""), prefix, dict.fromkeys(settings.spellings or get_args(Spelling), ())
        )

    async def probe(letters: Letters) -> list[list[float]]:
        texts = letters.choices().texts[: len(PROBES[0].options) * len(letters.tokens)]
        found = await together(reader.top_tokens([turn], letters.prefix) for turn in _PROBE_TURNS)
        return [[top.logprobs.get(text, -math.inf) for text in texts] for top, _ in found]

    letters = await best_letters(spell, probe, settings)
    reader = replace(reader, prefix=letters.prefix, spellings=tuple(letters.tokens))
    scores = await together(map(reader.score, PROBES))
    return None if all(score.basis == "unanswered" for score in scores) else reader
