"""A model behind a resident vLLM server. The URL is all it needs: no weights, tokenizer or torch."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from explore.errors import ModelError
from explore.models.completions import TextWriter
from explore.models.connection import Connection, NotServedError, RefusedError
from explore.models.identity import PROBES, Identity
from explore.models.letters import LetterReader
from explore.models.origin import name_to_serve, read_origin
from explore.models.protocol import Completion, Score
from explore.progress import together
from explore.prompts import MARKS, Frame, Prompt, Request, Review, render_question
from explore.questions.question import LETTERS
from explore.settings import ModelSettings

log = logging.getLogger(__name__)

# A busy server may stray once. Other weights stray every time.
_TRIES_TO_MATCH = 3


class _Marker:
    """Reads marks as the reader does letters. Their tokens are looked up when they are first needed."""

    def __init__(self, reader: LetterReader, system_prompt: str) -> None:
        self._reader, self._system_prompt = reader, system_prompt
        self._frame: Frame | None = None
        self._preparing = asyncio.Lock()

    async def review(self, reviews: Sequence[Review]) -> list[Score]:
        async with self._preparing:
            if self._frame is None:
                tokenizer = ServedTokenizer(self._reader.connection, self._reader.model)
                text, ids = await tokenizer.reply_tokens(Frame.marked_messages(self._system_prompt), MARKS)
                self._frame = Frame.around_marked(text)
                self._reader = replace(self._reader, ids=ids, spellings=MARKS)
        texts = list(map(self._frame.wrap_review, reviews))
        return await self._reader.scores(texts, [len(MARKS)] * len(texts))


@dataclass(frozen=True)
class ServerModel:
    reader: LetterReader
    writer: TextWriter
    marker: _Marker
    frame: Frame
    identity: Identity

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await _score(self.reader, self.frame, prompts)

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return await together(map(self.writer.write, requests))

    async def review(self, reviews: Sequence[Review]) -> list[Score]:
        return await self.marker.review(reviews)

    async def still_is(self, identity: Identity) -> bool:
        for _ in range(_TRIES_TO_MATCH):
            name, root = await served_model(self.reader.connection, self.identity.name)
            now = _identity(name, root, await self.score(PROBES))
            if identity.matches(replace(now, drift=self.identity.drift)):
                return True
        return False


def check_scoring(settings: ModelSettings) -> None:
    if settings.scoring != "letter":
        raise ModelError("A server can only score letters. Set the scoring to letter, or load a model here.")


async def meet(connection: Connection, settings: ModelSettings) -> ServerModel:
    """Finds out what a server serves, and how to ask it."""
    name, root = await served_model(connection, settings.served_name)
    if (wanted := name_to_serve(root, name)) != name:
        raise NotServedError(
            f"{root} was trained again, and {connection.root} may still hold its earlier weights. Start it "
            f"again under a name that ends in {wanted.removeprefix(name)}."
        )
    messages = Frame.messages(settings.system_prompt)
    text, ids = await ServedTokenizer(connection, name).reply_tokens(messages, LETTERS)
    frame = Frame.around(text)
    reader = await LetterReader(connection, name, ids).probed(_text(frame, PROBES[0]))
    if reader.method != "ids":
        log.warning(
            "This server lacks logprob_token_ids, so letters outside its top %d take extra requests. "
            "The scores are exact; vLLM 0.26 or later is faster.",
            reader.top_k,
        )
    identity = _identity(name, root, await _score(reader, frame, PROBES))
    # One at a time, because the makeup of a batch is what makes a server drift.
    again = [score for probe in PROBES for score in await _score(reader, frame, [probe])]
    identity = replace(identity, drift=identity.distance(_identity(name, root, again)))
    marker = _Marker(reader, settings.system_prompt)
    return ServerModel(reader, TextWriter(connection, name, frame), marker, frame, identity)


def _identity(name: str, root: str | None, scores: Sequence[Score]) -> Identity:
    origin, answers = read_origin(root), tuple(value for score in scores for value in score.logprobs)
    return Identity(name, answers=answers, tuning=origin.weights if origin else None, root=root)


def _text(frame: Frame, prompt: Prompt) -> str:
    return frame.wrap(render_question(prompt, "letter"))


async def _score(reader: LetterReader, frame: Frame, prompts: Sequence[Prompt]) -> list[Score]:
    return await reader.scores([_text(frame, each) for each in prompts], [len(p.options) for p in prompts])


async def served_model(connection: Connection, wanted: str | None) -> tuple[str, str | None]:
    """The name to ask for, and the hub name or folder that the server loaded it from."""
    try:
        served = await connection.call(
            "/v1/models", None, lambda reply: {str(each["id"]): each.get("root") for each in reply["data"]}
        )
    except RefusedError as error:
        raise ModelError(f"{error}. Is this the URL of a vLLM server, ending in /v1?") from None
    if wanted in served:
        return str(wanted), served[str(wanted)]
    # One model may be served under several names, but an adapter beside its base model is a real choice.
    if wanted is None and len({root or name for name, root in served.items()}) == 1:
        return next(iter(served.items()))
    problem = f"has no model named '{wanted}'" if wanted else f"serves {len(served)} models"
    raise NotServedError(f"{connection.root} {problem}. Set served_name to one of: {', '.join(served)}.")


@dataclass(frozen=True)
class ServedTokenizer:
    connection: Connection
    model: str

    async def reply_tokens(
        self, messages: list[dict[str, str]], replies: Sequence[str]
    ) -> tuple[str, tuple[int, ...]]:
        """The messages in the served chat template, and the token of each one-character reply to them."""
        try:
            chat = await self.encode(messages=messages, add_generation_prompt=True)
            text = await self.connection.call(
                "/detokenize", {"model": self.model, "tokens": chat}, lambda reply: str(reply["prompt"])
            )
            answered = [await self.encode(prompt=text + reply) for reply in replies]
        except RefusedError as error:
            raise ModelError(f"Cannot read the served chat template, which vLLM gives out: {error}") from None
        if any(tokens[:-1] != chat for tokens in answered):
            raise ModelError(
                "Under this model's chat template an answer's letter or mark is not one token of its own."
            )
        return text, tuple(tokens[-1] for tokens in answered)

    async def encode(self, **fields: Any) -> list[int]:
        body = {"model": self.model, "add_special_tokens": False, **fields}
        return await self.connection.call("/tokenize", body, lambda reply: list(map(int, reply["tokens"])))
