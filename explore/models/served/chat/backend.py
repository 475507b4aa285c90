"""A model behind a chat API: llama.cpp, Ollama, SGLang, a hosted service, or vLLM behind a proxy.

Reads a chat model's choice among a few answers, from the most that its server gives.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import get_args

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.chat import THOUGHT_TOKENS, all_defused, opening_style, spelled
from explore.models.identity import PROBES, Identity, Route
from explore.models.protocol import Completion, Score
from explore.models.served.chat.client import (
    SHORT_REPLY,
    TopTokens,
    from_choice,
    from_list,
    from_marks,
    open_client,
)
from explore.models.served.chat.conversation import ChatSession, Framing, open_framing
from explore.models.served.client import Connection, UnreachableError, is_on_this_machine
from explore.models.served.listing import Listed, applied_adapters, measured
from explore.models.spelling import Letters, best_letters
from explore.prompts.render import (
    GenerationRequest,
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
from explore.settings.schema import DEFAULT_CONCURRENCY, ModelSettings

log = logging.getLogger(__name__)

# The first holds nearly every letter, and is still quick to send. The others are common limits.
_LENGTHS, _USUAL_LENGTH = (1024, 128, 20, 5), 20
# Two lists of one prompt differ by less than this factor, unless the temperature has shaped one.
_ALIKE = 1.3
_PROBE_TURNS = [render_question(probe, "letter") for probe in PROBES]


@dataclass(frozen=True)
class ChatReader:
    """`listed` is how many tokens to ask for. With 0, the model writes its answer."""

    conversation: ChatSession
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


async def open_reader(conversation: ChatSession, settings: ModelSettings) -> ChatReader:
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


async def _listing(conversation: ChatSession, asked: int | None) -> ChatReader | None:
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


async def _tried(conversation: ChatSession, length: int, temperature: int) -> list[TopTokens] | None:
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


# Below this a letter may drop off the list, and a hosted model's figures drift by whole units.
_LEAST_COMPARED = -8.0
# As their lists of models name them. Other local servers cache few prompts, so stories must take turns.
_BATCHING = ("vllm", "sglang")


@dataclass(frozen=True)
class ChatModel:
    connection: Connection
    reader: ChatReader
    identity: Identity

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await together(map(self.reader.score, await all_defused(self._framing, prompts)))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await together(map(self.reader.conversation.write, await all_defused(self._framing, requests)))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        return await together(map(self.reader.review, await all_defused(self._framing, reviews)))

    async def answers(self, probes: Sequence[Prompt]) -> list[float]:
        return await _answers(self.reader, probes)

    async def abilities(self) -> str:
        has_schemas = await self.reader.conversation.takes_schemas()
        found = (
            str(self.identity.route),
            *([] if self._framing.takes_prefix else ["no answer prefix"]),
            "structured output" if has_schemas else "no structured output",
            "cut prompts are caught" if self._framing.bare else "prompts are held to context_length",
        )
        return ", ".join(found)

    @property
    def _framing(self) -> Framing:
        return self.reader.conversation.framing


async def meet_by_chat(connection: Connection, listed: Listed, settings: ModelSettings) -> ChatModel:
    is_small = is_on_this_machine(connection.root) and listed.owner not in _BATCHING
    if is_small and settings.concurrency == DEFAULT_CONCURRENCY:
        connection.limit_to(1)
    style = opening_style(settings, listed.name, listed.root, settings.weights)
    client = await open_client(connection, listed.name, style.chat_template == "adapted")
    framing = await open_framing(client, style.system_prompt(settings.system_prompt))
    thinks = await _thinks(framing) if settings.thinks is None else settings.thinks
    conversation = ChatSession(framing, THOUGHT_TOKENS if thinks else 0, settings.context_length)
    reader = await open_reader(conversation, settings)
    parts = (client.answers_as or listed.name, *await applied_adapters(connection))
    route = Route("chat", reader.listed, " + ".join(parts), thinks)
    _tell(reader, route, settings)
    identity = await measured(partial(_answers, reader), listed, route)
    style = replace(style, answer_prefix=reader.prefix, spellings=reader.spellings)
    return ChatModel(connection, reader, replace(identity, style=style))


async def _thinks(framing: Framing) -> bool:
    messages = framing.messages([render_question(PROBES[0], "letter")])
    reply = await framing.client.send(messages, SHORT_REPLY)
    return reply.has_thought or not (reply.text or reply.complete)


async def _answers(reader: ChatReader, probes: Sequence[Prompt]) -> list[float]:
    """Written letters say too little of the weights, so then only the model's name can."""
    scores = await together(map(reader.score, probes)) if reader.listed else []
    return [max(_LEAST_COMPARED, value) for score in scores for value in score.logprobs]


def _tell(reader: ChatReader, route: Route, settings: ModelSettings) -> None:
    framing = reader.conversation.framing
    connection = framing.client.connection
    pace = ", one request at a time" if connection.concurrency < settings.concurrency else ""
    log.info("%s answers as %s, by %s%s.", connection.root, route.model, route, pace)
    warnings = {
        "gives no usable log-probabilities, so each prompt yields one written answer, and a change of "
        "weights under the same name cannot be seen": not reader.listed and settings.top_logprobs is None,
        "thinks before it answers, which cannot be switched off, so its scores do not compare with direct "
        "answers": reader.conversation.thought_tokens,
        "takes no temperature, so its answers are drawn at random": "temperature"
        not in framing.client.fields,
        "prints its own date in the chat template, if it prints any": settings.date,
    }
    for text in filter(warnings.get, warnings):
        log.warning("%s %s.", connection.root, text)
