"""A model behind a chat API: llama.cpp, Ollama, SGLang, a hosted service, or vLLM behind a proxy."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.chat import THOUGHT_TOKENS, choose_style, escape_queries, spell_letter
from explore.models.identity import NO_MODEL, PROBES, Identity, Route
from explore.models.protocol import Completion, Score
from explore.models.served.chat.client import (
    SHORT_REPLY,
    TopTokens,
    open_client,
    score_from_choice,
    score_from_list,
    score_from_marks,
)
from explore.models.served.chat.conversation import ChatSession, Framing, open_framing
from explore.models.served.client import Connection, UnreachableError, is_on_this_machine
from explore.models.served.listing import Listed, list_adapters, measure_identity
from explore.models.spelling import Letters, choose_letters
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

# Below this a letter may drop off the list, and a hosted model's figures drift by whole units.
_LEAST_COMPARED = -8.0
# These owners batch requests. Other local servers cache few prompts, so stories must take turns.
_BATCHING = ("vllm", "sglang")


@dataclass(frozen=True)
class ChatModel:
    """`listed` is how many tokens to ask for. With 0, the model writes its answer."""

    connection: Connection
    session: ChatSession
    listed: int = 0
    temperature: int = 0
    prefix: str = ""
    spellings: tuple[Spelling, ...] = ("a",)
    identity: Identity = NO_MODEL

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await together(map(self._score, await escape_queries(self.session.framing, prompts)))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await together(map(self.session.write, await escape_queries(self.session.framing, requests)))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        return await together(map(self._review, await escape_queries(self.session.framing, reviews)))

    async def answer_probes(self, probes: Sequence[Prompt]) -> list[float]:
        """Written letters say too little of the weights, so then only the model's name identifies it."""
        scores = await self.score(probes) if self.listed else []
        return [max(_LEAST_COMPARED, logprob) for score in scores for logprob in score.logprobs]

    async def abilities(self) -> str:
        framing = self.session.framing
        abilities = (
            str(self.identity.route),
            *([] if framing.takes_prefix else ["no answer prefix"]),
            "structured output" if await self.session.takes_schemas() else "no structured output",
            "cut prompts are caught" if framing.bare else "prompts are held to context_length",
        )
        return ", ".join(abilities)

    async def top_tokens(self, turns: Sequence[str], prefix: str) -> tuple[TopTokens, int]:
        return await self.session.top_tokens(
            turns, prefix, top_logprobs=self.listed, temperature=self.temperature
        )

    async def _score(self, prompt: Prompt) -> Score:
        turns, letters = [render_question(prompt, "letter")], LETTERS[: len(prompt.options)]
        if not self.listed:
            said = await self.session.reply(turns, self.prefix, SHORT_REPLY)
            return score_from_choice(read_letter(said.text, prompt.options), len(letters), said.tokens)
        top, tokens = await self.top_tokens(turns, self.prefix)
        texts = [[spell_letter(letter, spelling) for spelling in self.spellings] for letter in letters]
        return score_from_list(top, texts, tokens)

    async def _review(self, query: StepQuery) -> Score:
        turns = render_turns(query.context, query.turns)
        if not self.listed:
            said = await self.session.reply(turns, "", SHORT_REPLY)
            return score_from_choice(read_mark(said.text, query.marks), len(query.marks), said.tokens)
        top, tokens = await self.top_tokens(turns, "")
        return score_from_marks(top, query.marks, tokens)


async def open_chat_model(connection: Connection, listed: Listed, settings: ModelSettings) -> ChatModel:
    is_small = is_on_this_machine(connection.root) and listed.owner not in _BATCHING
    if is_small and settings.concurrency == DEFAULT_CONCURRENCY:
        connection.limit_to(1)
    style = choose_style(settings, listed.name, listed.root, settings.weights)
    client = await open_client(connection, listed.name, style.chat_template == "adapted")
    framing = await open_framing(client, style.system_prompt(settings.system_prompt))
    if (thinks := settings.thinks) is None:
        reply = await client.send(framing.messages(_PROBE_TURNS[:1]), SHORT_REPLY)
        thinks = reply.has_thought or not (reply.text or reply.complete)
    session = ChatSession(framing, THOUGHT_TOKENS if thinks else 0, settings.context_length)
    model = await _choose_reading(ChatModel(connection, session), settings)
    parts = (client.answers_as or listed.name, *await list_adapters(connection))
    route = Route("chat", model.listed, " + ".join(parts), thinks)
    _log_route(model, route, settings)
    style = replace(style, answer_prefix=model.prefix, spellings=model.spellings)
    return replace(model, identity=await measure_identity(model.answer_probes, listed, route, style))


async def _choose_reading(model: ChatModel, settings: ModelSettings) -> ChatModel:
    """The model is read by its likeliest tokens if the server lists them, or else by what it writes."""
    session, asked = model.session, settings.top_logprobs
    if settings.answer_prefix and not session.framing.takes_prefix:
        raise ModelError(
            f"{session.root} cannot start a reply with {settings.answer_prefix!r}, this model's "
            "answer_prefix. Set that to '', or use another server."
        )
    # The first token of a model that thinks is no answer.
    listing = None if asked == 0 or session.thought_tokens else await _with_longest_list(model, asked)
    if listing and not await _answers_nothing(listing := await _with_letters(listing, settings)):
        return listing
    if asked:
        raise ModelError(
            f"{session.root} does not give {asked} log-probabilities with letters among them, as "
            "top_logprobs asks or this run began with. Serve the model as before, or leave that unset in a "
            "new run."
        )
    model = replace(model, prefix=settings.answer_prefix or "", spellings=settings.spellings or ("a",))
    if asked is None and await _answers_nothing(model):
        said = await session.reply(_PROBE_TURNS[:1], model.prefix, SHORT_REPLY)
        raise ModelError(
            f"{session.root} gives no usable log-probabilities, and its model writes no option's letter, but "
            f"text such as {said.text[:80]!r}. Use a stronger model, or set thinks to true."
        )
    return model


async def _answers_nothing(model: ChatModel) -> bool:
    return all(score.basis == "unanswered" for score in await model.score(PROBES))


async def _with_longest_list(model: ChatModel, asked: int | None) -> ChatModel | None:
    for length in (asked,) if asked else _LENGTHS:
        try:
            if (cold := await _try_list(model.session.framing, length, 0)) is None:
                continue
        except UnreachableError:  # Some gateways report a refusal as a fault of their own.
            if asked or length <= _USUAL_LENGTH:
                raise
            continue
        warm = await _try_list(model.session.framing, length, 1) or cold
        # A server that reports after the temperature gives the model's own probabilities only at 1.
        temperature, tops = (0, cold) if _is_usable(cold) and _is_as_sharp(cold, warm) else (1, warm)
        if _is_usable(tops):
            # Some servers cut a list to their limit in silence. Others drop its unlikeliest tokens.
            counts = {top.count for top in tops}
            listed = min(length, *counts) if len(counts) == 1 and not asked else length
            return replace(model, listed=listed, temperature=temperature)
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


async def _try_list(framing: Framing, length: int, temperature: int) -> list[TopTokens] | None:
    """Returns the list after each probe, or None if the server refuses."""
    tops = []
    for turn in _PROBE_TURNS:
        fields = {"logprobs": True, "top_logprobs": length, "temperature": temperature}
        if (reply := await framing.client.attempt(framing.messages([turn]), 1, **fields)) is None:
            return None
        tops.append(reply.top)
    return tops


async def _with_letters(model: ChatModel, settings: ModelSettings) -> ChatModel:
    spellings = settings.spellings or get_args(Spelling)

    async def spell(prefix: str) -> Letters | None:
        if prefix and not model.session.framing.takes_prefix:
            return None
        return Letters(TurnFormat("", ""), prefix, dict.fromkeys(spellings, ()))

    async def probe(letters: Letters) -> list[list[float]]:
        offered = LETTERS[: len(PROBES[0].options)]
        texts = [spell_letter(letter, spelling) for letter in offered for spelling in letters.tokens]
        tops = await together(model.top_tokens([turn], letters.prefix) for turn in _PROBE_TURNS)
        return [[top.logprobs.get(text, -math.inf) for text in texts] for top, _ in tops]

    letters = await choose_letters(spell, probe, settings)
    return replace(model, prefix=letters.prefix, spellings=tuple(letters.tokens))


def _log_route(model: ChatModel, route: Route, settings: ModelSettings) -> None:
    root = model.connection.root
    pace = ", one request at a time" if model.connection.concurrency < settings.concurrency else ""
    log.info("%s answers as %s, by %s%s.", root, route.model, route, pace)
    if not model.listed and settings.top_logprobs is None:
        log.warning(
            "%s gives no usable log-probabilities, so each prompt yields one written answer, and a change of "
            "weights under the same name cannot be seen.",
            root,
        )
    if route.thinks:
        log.warning(
            "%s thinks before it answers, which cannot be switched off, so its scores do not compare with "
            "direct answers.",
            root,
        )
    if "temperature" not in model.session.framing.client.fields:
        log.warning("%s takes no temperature, so its answers are drawn at random.", root)
    if settings.date:
        log.warning("%s prints its own date in the chat template, if it prints any.", root)
