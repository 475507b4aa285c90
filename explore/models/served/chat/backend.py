"""A model behind a chat API: llama.cpp, Ollama, SGLang, a hosted service, or vLLM behind a proxy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from explore.core.progress import together
from explore.models.chat import opening_style
from explore.models.identity import PROBES, Identity, Route
from explore.models.protocol import Completion, Score
from explore.models.served.chat.client import SHORT_REPLY, open_client
from explore.models.served.chat.conversation import Conversation
from explore.models.served.chat.framing import Framing, open_framing
from explore.models.served.chat.reader import ChatReader, open_reader
from explore.models.served.client import Connection
from explore.models.served.environment import is_on_this_machine
from explore.models.served.fingerprint import measured
from explore.models.served.listing import Listed, applied_adapters
from explore.models.templates import all_defused
from explore.models.thoughts import THOUGHT_TOKENS
from explore.prompts.render import GenerationRequest, Prompt, StepQuery, render_question
from explore.settings.schema import DEFAULT_CONCURRENCY, ModelSettings

log = logging.getLogger(__name__)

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
    conversation = Conversation(framing, THOUGHT_TOKENS if thinks else 0, settings.context_length)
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
