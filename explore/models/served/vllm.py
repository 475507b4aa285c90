"""A model behind a vLLM server, which gives out its chat template and any token's exact probability.

The URL is all it needs. Servers ignore fields that they do not know, so each ability is probed by its effect.
"""

import asyncio
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.chat import (
    TAG,
    Messages,
    Tokens,
    TurnsRefusedError,
    escape_queries,
    open_chat,
    shift_dates,
)
from explore.models.identity import Identity, Route
from explore.models.protocol import FLAT_OPTIONS, Completion, Score, find_fault, split_evenly
from explore.models.served.client import (
    MASKED_LOGPROB,
    NEUTRAL_SAMPLING,
    NO_SCHEMAS_WARNING,
    PROBE_WORD,
    Connection,
    PassingError,
    RefusedError,
    tokens_used,
)
from explore.models.served.listing import Listed, measure_identity
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.prompts.render import GenerationRequest, Prompt, StepQuery, remove_control_tokens, render_turn
from explore.prompts.replies import find_open_thought
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

# ids:    `logprob_token_ids` returns any tokens asked for (vLLM 0.26 and later).
# forced: the top tokens, then one more request for each letter outside them, forcing it to be sampled.
Method = Literal["ids", "forced"]
# vLLM 0.11 introduced the first, and 0.12 removed the second.
Constraint = Literal["structured_outputs", "guided_json", "none"]

_TOP_K = (128, 20, 5)
# The largest bias. `allowed_token_ids` would force a token too, but vLLM 0.8 to 0.10 can leave that mask on a
# row of the batch, where it puts a stray letter into another request's text.
_FORCING = 100
_PROBE = GenerationRequest("", "Say hello.", 24, schema=json.dumps({"type": "string", "enum": [PROBE_WORD]}))


@dataclass(frozen=True)
class ServedTemplate:
    connection: Connection
    model: str
    _is_control: dict[str, bool] = field(default_factory=dict, init=False)

    async def is_given_out(self) -> bool:
        """llama.cpp and SGLang have both paths too, but with other fields."""
        body = {
            "model": self.model,
            "messages": [{"role": "user", "content": "?"}],
            "add_generation_prompt": True,
        }
        if not (tokens := await self.connection.probe("/tokenize", body, lambda reply: reply["tokens"])):
            return False
        body = {"model": self.model, "tokens": tokens}
        return bool(await self.connection.probe("/detokenize", body, lambda reply: reply["prompt"]))

    async def render(
        self, messages: Messages, asks_reply: bool, day: date, switches: Mapping[str, object]
    ) -> str:
        fields = {"chat_template_kwargs": switches} if switches else {}
        try:
            tokens = await self._tokenize(messages=messages, add_generation_prompt=asks_reply, **fields)
            text = await self.connection.call(
                "/detokenize", {"model": self.model, "tokens": tokens}, lambda reply: str(reply["prompt"])
            )
        except RefusedError as error:
            kind = TurnsRefusedError if error.status == 400 else ModelError
            raise kind(f"Cannot read the served chat template, which vLLM gives out: {error}") from None
        if await self._tokenize(prompt=text) != tokens:
            raise ModelError(
                f"{self.connection.root} reads its own chat template as other tokens when that is sent as "
                "text. Serve the model with --tokenizer-mode hf, or load it in-process."
            )
        # A date in the system prompt is the user's own.
        own = messages[0]["content"]
        parts = [text] if shift_dates(own, day) == own else text.split(own)
        return own.join(shift_dates(part, day) for part in parts)

    async def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return [await self._tokenize(prompt=text) for text in texts]

    async def controls_in(self, text: str) -> list[str]:
        """A server does not give out its list, so it is asked whether each tag is one token."""
        tags = sorted(set(TAG.findall(text))) if "<" in text or "[" in text else []
        for tag in tags:
            if tag not in self._is_control:
                self._is_control[tag] = len(await self._tokenize(prompt=tag)) == 1
        return [tag for tag in tags if self._is_control[tag]]

    async def _tokenize(self, **fields: object) -> Tokens:
        body = {"model": self.model, "add_special_tokens": False, **fields}
        return await self.connection.call("/tokenize", body, lambda reply: tuple(map(int, reply["tokens"])))


class NoRouteError(ModelError):
    """The server lacks something that this route needs."""


@dataclass
class _NextToken:
    """`logprobs` holds what is known so far after one prompt, by token id. An absent one is never zero."""

    logprobs: dict[int, float]
    tokens: int


class LetterReader:
    """Reads the log-probabilities of given tokens. Its first use probes the server's `method`."""

    def __init__(self, template: ServedTemplate) -> None:
        self._template, self._connection = template, template.connection
        self.method: Method | None = None
        self._top_k = 1

    async def score(self, texts: Sequence[str], choices: Choices, counts: Sequence[int]) -> list[Score]:
        """`counts` says how many answers each text offers."""
        offered = [choices.ids_of(count) for count in counts]
        readings = await self._read(texts, choices.ids, list(map(len, offered)))
        scores = []
        for reading, ids in zip(readings, offered, strict=True):
            logprobs = choices.sum_spellings([reading.logprobs[token] for token in ids])
            scores.append(Score.of(logprobs, tokens=reading.tokens, are_logprobs=True))
        return scores

    async def peek(self, texts: Sequence[str], choices: Choices, count: int) -> list[list[float]]:
        ids = choices.ids_of(count)
        readings = await self._read(texts, choices.ids, [len(ids)] * len(texts))
        return [[reading.logprobs[token] for token in ids] for reading in readings]

    async def _read(self, texts: Sequence[str], ids: Tokens, counts: Sequence[int]) -> list[_NextToken]:
        """Reads the first `counts[i]` of the `ids` after text i."""
        self.method = self.method or await self._probe_method(texts[0], ids)
        wanted = ids[: max(counts)]
        if self.method == "ids":
            asked = ids[: max(FLAT_OPTIONS, len(wanted))]
            return await self._request(texts, wanted, counts, needs_all=True, logprob_token_ids=asked)
        readings = await self._request(texts, wanted, counts, logprobs=self._top_k)

        async def force(place: int, token: int) -> None:
            rows = [row for row, count in enumerate(counts) if place < count]
            if rows := [row for row in rows if token not in readings[row].logprobs]:
                lacking = [texts[row] for row in rows]
                forced = await self._request(lacking, [token], needs_all=True, logit_bias={token: _FORCING})
                for row, reading in zip(rows, forced, strict=True):
                    readings[row].logprobs |= reading.logprobs
                    readings[row].tokens += reading.tokens

        await together(force(place, token) for place, token in enumerate(wanted))
        return readings

    async def _probe_method(self, text: str, ids: Tokens) -> Method:
        try:
            [reading] = await self._request([text], ids, logprob_token_ids=ids)
            if len(reading.logprobs) == len(ids):
                return "ids"
        except RefusedError as error:
            if error.status != 400:
                raise
        [reading] = await self._request([text], ids, logit_bias={ids[-1]: _FORCING})
        # The V0 engine reports after the bias, where a forced token always has probability 1.
        if reading.logprobs.get(ids[-1], 0) == 0:
            raise NoRouteError(
                f"{self._connection.root} supports neither logprob_token_ids nor logit_bias with raw "
                "log-probabilities, so it cannot give every letter's probability. Leave route unset."
            )
        self._top_k = await self._probe_top_k(text)
        log.warning(
            "This server lacks logprob_token_ids, so letters outside its top %d take extra requests. "
            "The scores are exact; vLLM 0.26 or later is faster.",
            self._top_k,
        )
        return "forced"

    async def _probe_top_k(self, text: str) -> int:
        for top_k in _TOP_K:
            with suppress(RefusedError):
                await self._request([text], (), logprobs=top_k)
                return top_k
        raise ModelError(f"{self._connection.root} gives too few logprobs. Serve it with --max-logprobs 128.")

    async def _request(
        self,
        texts: Sequence[str],
        ids: Sequence[int],
        counts: Sequence[int] = (),
        needs_all: bool = False,
        **fields: object,
    ) -> list[_NextToken]:
        """With `needs_all`, a reply that lacks one of the `ids` is a fault."""
        body = _body(self._template.model, texts, max_tokens=1, return_tokens_as_token_ids=True, logprobs=1)
        names = {token: f"token_id:{token}" for token in ids}

        def read(reply: Any) -> tuple[list[dict[int, float]], int]:
            choices = sorted(reply["choices"], key=lambda choice: choice["index"])
            if [choice["index"] for choice in choices] != list(range(len(texts))):
                raise ValueError(f"{len(choices)} choices for {len(texts)} prompts")
            tops = [_unmasked(choice["logprobs"]["top_logprobs"][0]) for choice in choices]
            rows = [{token: top[name] for token, name in names.items() if name in top} for top in tops]
            if needs_all and any(len(row) < len(ids) for row in rows):
                raise ValueError("a letter that was asked for is missing or masked")
            _refuse_faulty(tops, rows, counts)
            return rows, tokens_used(reply, "prompt_tokens")

        rows, total = await self._connection.call("/v1/completions", body | fields, read)
        # The server counts tokens by the request, if at all.
        tokens = split_evenly(total, len(texts)) if total else map(len, await self._template.encode(texts))
        return list(map(_NextToken, rows, tokens))


@dataclass
class CompletionsModel:
    connection: Connection
    template: ServedTemplate
    reader: LetterReader
    letters: Letters
    marks: Marks
    identity: Identity = field(init=False)
    _constraint: Constraint | None = None
    _probing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        texts = list(map(self.letters.text, await escape_queries(self.template, prompts)))
        counts = [len(prompt.options) for prompt in prompts]
        return await self.reader.score(texts, self.letters.choices, counts)

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        async def write(request: GenerationRequest) -> Completion:
            return await self._write(request, await self._find_constraint() if request.schema else "none")

        return await together(map(write, await escape_queries(self.template, requests)))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        choices = await self.marks.choices(reviews[0].marks)
        texts = await self.marks.texts(await escape_queries(self.template, reviews))
        return await self.reader.score(texts, choices, [len(choices.ids)] * len(texts))

    async def answer_probes(self, probes: Sequence[Prompt]) -> list[float]:
        return [logprob for score in await self.score(probes) for logprob in score.logprobs]

    async def abilities(self) -> str:
        return f"{self.identity.route} ({self.reader.method}, {await self._find_constraint()})"

    async def _find_constraint(self) -> Constraint:
        async with self._probing:
            self._constraint = self._constraint or await self._probe_constraint()
            return self._constraint

    async def _probe_constraint(self) -> Constraint:
        for constraint in ("structured_outputs", "guided_json"):
            try:
                if PROBE_WORD in (await self._write(_PROBE, constraint)).text:
                    return constraint
            except RefusedError as error:
                if error.status != 400:
                    raise
        log.warning(NO_SCHEMAS_WARNING, self.connection.root)
        return "none"

    async def _write(self, request: GenerationRequest, constraint: Constraint) -> Completion:
        prompt = self.letters.frame.wrap(render_turn(request.context, request.task))
        body = _body(self.template.model, [prompt], max_tokens=request.max_tokens, seed=request.seed)
        body["temperature"] = request.temperature
        # The tags around a thought may be special tokens.
        body |= {"skip_special_tokens": False, "spaces_between_special_tokens": False}
        if request.schema and constraint != "none":
            schema = json.loads(request.schema)
            body[constraint] = {"json": schema} if constraint == "structured_outputs" else schema
        opening = find_open_thought(self.letters.frame.after) if constraint == "none" else ""
        written = await self.connection.call("/v1/completions", body, _read_completion)
        tokens = written.tokens or sum(map(len, await self.template.encode([prompt, written.text])))
        said = Completion(opening + remove_control_tokens(written.text), written.complete, tokens).spoken()
        controls = await self.template.controls_in(said.text)
        return replace(said, text=remove_control_tokens(said.text, controls))


async def open_completions_model(
    connection: Connection, listed: Listed, settings: ModelSettings
) -> CompletionsModel:
    template = ServedTemplate(connection, listed.name)
    if not await template.is_given_out():
        raise NoRouteError(f"{connection.root} does not give out its chat template. Leave route unset.")
    chat = await open_chat(template, settings, listed.name, listed.root, settings.weights)
    reader = LetterReader(template)
    letters = await find_letters(chat, settings, reader.peek)
    model = CompletionsModel(connection, template, reader, letters, Marks(chat))
    style = letters.record_in(chat.style)
    model.identity = await measure_identity(model.answer_probes, listed, Route(), style)
    return model


def _body(model: str, texts: Sequence[str], **fields: object) -> dict[str, object]:
    return {"model": model, "prompt": texts, "add_special_tokens": False, **NEUTRAL_SAMPLING, **fields}


def _unmasked(top: dict[str, float]) -> dict[str, float]:
    return {name: logprob for name, logprob in top.items() if logprob != MASKED_LOGPROB}


def _refuse_faulty(tops: list[dict[str, float]], rows: list[dict[int, float]], counts: Sequence[int]) -> None:
    """A few options may tie by chance, so the other tokens and prompts of the reply are looked at too."""
    offered = [list(row.values())[:count] for row, count in zip(rows, counts, strict=False) if row]
    for logprobs in [list(top.values()) for top in tops] + offered:
        if fault := find_fault(logprobs):
            raise PassingError(f"the model {fault}")
    is_flat = all(len(row) > 1 and len(set(row)) == 1 for row in offered)
    if is_flat and sum(map(len, offered)) >= FLAT_OPTIONS:
        raise PassingError("the model gave every option the same score")


def _read_completion(reply: Any) -> Completion:
    [choice] = reply["choices"]
    if choice["finish_reason"] not in ("stop", "length") or not isinstance(choice["text"], str):
        raise ValueError(f"the completion ended with {choice['finish_reason']!r}")
    read = tokens_used(reply, "prompt_tokens")
    tokens = read and read + tokens_used(reply, "completion_tokens")
    return Completion(choice["text"], choice["finish_reason"] == "stop", tokens)
