"""Reads a chat model's choice among a few answers, from the most that its server gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.identity import PROBES
from explore.models.protocol import Score
from explore.models.served.chat.client import SHORT_REPLY, TopTokens
from explore.models.served.chat.conversation import Conversation
from explore.models.served.chat.scores import from_choice, from_list, from_marks
from explore.models.served.client import UnreachableError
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
_LENGTHS, _USUAL_LENGTH = (1024, 128, 20, 5), 20
# Two lists of one prompt differ by less than this factor, unless the temperature has shaped one.
_ALIKE = 1.3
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
        turns, letters = [render_question(prompt, "letter")], LETTERS[: len(prompt.options)]
        if not self.listed:
            said = await self.conversation.reply(turns, self.prefix, SHORT_REPLY)
            return from_choice(read_letter(said.text, prompt.options), len(letters), said.tokens)
        top, tokens = await self.top_tokens(turns, self.prefix)
        return from_list(
            top, [[spelled(letter, each) for each in self.spellings] for letter in letters], tokens
        )

    async def review(self, query: StepQuery) -> Score:
        turns = render_turns(query.context, query.turns)
        if not self.listed:
            said = await self.conversation.reply(turns, "", SHORT_REPLY)
            return from_choice(read_mark(said.text, query.marks), len(query.marks), said.tokens)
        top, tokens = await self.top_tokens(turns, "")
        return from_marks(top, query.marks, tokens)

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
    reader = ChatReader(
        conversation, prefix=settings.answer_prefix or "", spellings=settings.spellings or ("a",)
    )
    if asked is None and await _answers_nothing(reader):
        said = await conversation.reply(_PROBE_TURNS[:1], reader.prefix, SHORT_REPLY)
        raise ModelError(
            f"{root} gives no usable log-probabilities, and its model writes no option's letter, but "
            f"text such as {said.text[:80]!r}. Use a stronger model, or set thinks to true."
        )
    return reader


async def _answers_nothing(reader: ChatReader) -> bool:
    return all(score.basis == "unanswered" for score in await together(map(reader.score, PROBES)))


async def _listing(conversation: Conversation, asked: int | None) -> ChatReader | None:
    """With the longest list that the server is seen to give."""
    for length in (asked,) if asked else _LENGTHS:
        try:
            if (cold := await _tried(conversation, length, 0)) is None:
                continue
        except UnreachableError:  # Some gateways report a refusal as a fault of their own.
            if asked or length <= _USUAL_LENGTH:
                raise
            continue
        warm = await _tried(conversation, length, 1) or cold
        # A server that reports after the temperature gives the model's own probabilities only at 1.
        temperature, tops = (0, cold) if _is_usable(cold) and _is_as_sharp(cold, warm) else (1, warm)
        if _is_usable(tops):
            # Some servers cut a list to their limit in silence. Others drop its unlikeliest tokens.
            counts = {top.count for top in tops}
            return ChatReader(
                conversation, min(length, *counts) if len(counts) == 1 and not asked else length, temperature
            )
    return None


def _is_usable(tops: Sequence[TopTokens]) -> bool:
    return not any(top.fault for top in tops) and any(len(top.logprobs) > 1 for top in tops)


def _is_as_sharp(cold: Sequence[TopTokens], warm: Sequence[TopTokens]) -> bool:
    def spread(tops: Sequence[TopTokens]) -> float:
        return sum(max(top.logprobs.values()) - min(top.logprobs.values()) for top in tops)

    return not _is_usable(warm) or (
        sum(len(top.logprobs) for top in cold) * _ALIKE >= sum(len(top.logprobs) for top in warm)
        and spread(cold) <= _ALIKE * spread(warm)
    )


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
    return None if await _answers_nothing(reader) else reader
