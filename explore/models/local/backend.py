"""A transformers model in this process, scored by letter or by cloze, or writing text."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice
from threading import Event
from typing import TypeVar

import torch

from explore.core.errors import ModelError, PromptTooLongError
from explore.models.chat import Chat, LocalTemplate, Tokens, escape_queries, open_chat
from explore.models.identity import with_trained_style
from explore.models.local.checkpoint import Checkpoint, shared_checkpoint
from explore.models.local.engine import Engine, Reading, Sampler, Vocabulary
from explore.models.protocol import Completion, Score, split_evenly
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.prompts.render import (
    NEUTRAL_QUESTION,
    GenerationRequest,
    Prompt,
    StepQuery,
    TurnFormat,
    escape_control_tokens,
    render_question,
    render_turn,
)
from explore.prompts.replies import find_open_thought, without_thoughts
from explore.settings.schema import ModelSettings

T = TypeVar("T")

_REPLIES_AT_ONCE = 48


@dataclass(eq=False)
class _Pending:
    request: GenerationRequest
    completion: Completion | None = None
    is_alone: bool = False

    def can_join(self, first: "_Pending") -> bool:
        return self.completion is None and not self.is_alone and self.request.context == first.request.context


class Batcher:
    """Joins calls that overlap in time, as a server would, into batches of one story and at most `size`."""

    def __init__(
        self, write: Callable[[list[GenerationRequest]], Awaitable[list[Completion]]], size: int
    ) -> None:
        self._write, self._size = write, size
        self._waiting: list[_Pending] = []
        self._turn = asyncio.Lock()

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        tickets = [_Pending(request) for request in requests]
        self._waiting += tickets
        try:
            async with self._turn:
                await asyncio.sleep(0)  # Lets the callers that are ready join in.
                for ticket in tickets:
                    while ticket.completion is None:
                        await self._write_batch(ticket)
        finally:
            self._waiting = [ticket for ticket in self._waiting if ticket not in tickets]
        return [ticket.completion for ticket in tickets if ticket.completion is not None]

    async def _write_batch(self, first: _Pending) -> None:
        batch = [first]
        if not first.is_alone:
            others = (ticket for ticket in self._waiting if ticket is not first and ticket.can_join(first))
            batch += islice(others, self._size - 1)
        try:
            completions = await self._write([ticket.request for ticket in batch])
        except PromptTooLongError:
            if len(batch) == 1:
                raise
            # Each goes again by itself, so that only the caller whose prompt it is gets the error.
            for ticket in batch:
                ticket.is_alone = True
            return
        for ticket, completion in zip(batch, completions, strict=True):
            ticket.completion = completion


class LocalModel:
    # One story's keys and values are kept, so stories take turns.
    concurrency = 1
    check_cost = 0

    def __init__(self, checkpoint: Checkpoint, chat: Chat, frame: TurnFormat, closing: str) -> None:
        """The model scores by cloze until `use_letters` is called."""
        self.identity = replace(checkpoint.identity, style=chat.style)
        self.frame = frame
        self._checkpoint, self._chat = checkpoint, chat
        self._engine = Engine(checkpoint.network)
        # One thread, because each thread that calls torch starts a pool of its own.
        self._thread = ThreadPoolExecutor(max_workers=1)
        self.end_of_turn = self.encode([closing])[0][:1]
        self._letters: Letters | None = None
        self._marks = Marks(chat)
        self._context: str | None = None
        self._prefix: Tokens = ()
        self._likelihoods: dict[tuple[str, str], float] = {}
        ends = (*self.end_of_turn, *checkpoint.ends_of_text)
        self._vocabulary = Vocabulary(checkpoint.tokenizer, checkpoint.vocabulary_size, ends)
        special = checkpoint.tokenizer.added_tokens_decoder.items()
        self._unspoken = {at for at, token in special if token.special and without_thoughts(str(token))}
        self._batcher = Batcher(partial(self._in_thread, self._write), _REPLIES_AT_ONCE)
        self._closing = Event()

    async def use_letters(self, settings: ModelSettings) -> None:
        self._letters = await find_letters(self._chat, settings, partial(self._in_thread, self._peek))
        self.identity = replace(self.identity, style=self._letters.record_in(self._chat.style))

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await self._in_thread(self._score, await escape_queries(self._chat.template, prompts))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await self._batcher.generate(await escape_queries(self._chat.template, requests))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        scores = []
        for _, group in groupby(
            await escape_queries(self._chat.template, reviews), lambda query: query.context
        ):
            texts = await self._marks.texts(asked := list(group))
            marks = await self._marks.choices(asked[0].marks)
            scores += await self._in_thread(self._review, texts, marks)
        return scores

    async def check(self) -> None:
        """Weights in this process cannot change."""

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(cancel_futures=True)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        encoded = self._checkpoint.tokenizer(list(texts), add_special_tokens=False)
        return list(map(tuple, encoded["input_ids"]))

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, copy_context().run, work, *arguments)

    def _score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = []
        for context, group in groupby(prompts, key=lambda prompt: prompt.context):
            before = self._engine.computed
            self._switch_story(context)
            letters, asked = self._letters, list(group)
            values = self._score_letters(letters, asked) if letters else self._score_cloze(asked)
            scores += self._to_scores(values, before, are_logprobs=letters is not None)
        return scores

    def _review(self, reviews: Sequence[str], marks: Choices) -> list[Score]:
        before = self._engine.computed
        texts = self.encode(reviews)
        readings = [_next_token(tokens, marks.ids) for tokens in texts]
        with self._computing(texts):
            values = self._engine.read(texts[0], readings, nested=True)
        return self._to_scores(values, before, are_logprobs=True)

    def _to_scores(self, values: list[list[float]], computed_before: int, are_logprobs: bool) -> list[Score]:
        shares = split_evenly(self._engine.computed - computed_before, len(values))
        return [
            Score.of(row, tokens=share, are_logprobs=are_logprobs)
            for row, share in zip(values, shares, strict=True)
        ]

    def _peek(self, texts: Sequence[str], choices: Choices, count: int) -> list[list[float]]:
        return self._read((), [_next_token(tokens, choices.ids_of(count)) for tokens in self.encode(texts)])

    def _write(self, requests: list[GenerationRequest]) -> list[Completion]:
        before, limit = self._engine.computed, self._checkpoint.longest_prompt
        turns = [render_turn(request.context, request.task) for request in requests]
        prompts = self.encode(list(map(self.frame.wrap, turns)))
        samplers = [
            Sampler(request, self._vocabulary, limit - len(prompt), self._closing)
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        with self._computing(prompts):
            self._engine.write(prompts, samplers)
        shares = split_evenly(self._engine.computed - before, len(requests))
        return [
            Completion(self._decode(request, sampler.tokens), sampler.complete, share).spoken()
            for request, sampler, share in zip(requests, samplers, shares, strict=True)
        ]

    def _decode(self, request: GenerationRequest, tokens: list[int]) -> str:
        """Special tokens are left out, unless they mark a thought."""
        spoken = [token for token in tokens if token not in self._unspoken]
        text: str = self._checkpoint.tokenizer.decode(spoken)
        return text if request.schema else find_open_thought(self.frame.after) + text

    def _switch_story(self, context: str) -> None:
        if context != self._context:
            opening = render_question(Prompt(context, "", ()), "cloze")
            # The last token is left out because it may merge with the text that follows.
            self._prefix = self.encode([self.frame.before + opening])[0][:-1]
            self._context, self._likelihoods = context, {}

    def _score_letters(self, letters: Letters, prompts: list[Prompt]) -> list[list[float]]:
        readings = [
            _next_token(tokens, letters.choices.ids_of(len(prompt.options)))
            for prompt, tokens in zip(prompts, self.encode(list(map(letters.text, prompts))), strict=True)
        ]
        return list(map(letters.choices.sum_spellings, self._read(self._prefix, readings)))

    def _score_cloze(self, prompts: list[Prompt]) -> list[list[float]]:
        """An option's likelihood does not depend on the others, so each is computed once a story."""
        known = self._likelihoods
        pairs = (
            (question, option)
            for prompt in prompts
            for question in (prompt.question, NEUTRAL_QUESTION)
            for option in prompt.options
        )
        missing = [pair for pair in dict.fromkeys(pairs) if pair not in known]
        if missing:
            asked = {question: replace(prompts[0], question=question) for question, _ in missing}
            texts = [self.frame.wrap(render_question(prompt, "cloze")) for prompt in asked.values()]
            starts = dict(zip(asked, self.encode(texts), strict=True))
            replies = self.encode([escape_control_tokens(option) for _, option in missing])
            readings = [
                _reply_reading(starts[question], reply + self.end_of_turn)
                for (question, _), reply in zip(missing, replies, strict=True)
            ]
            known.update(zip(missing, map(sum, self._read(self._prefix, readings)), strict=True))
        return [
            [known[prompt.question, option] - known[NEUTRAL_QUESTION, option] for option in prompt.options]
            for prompt in prompts
        ]

    def _read(self, prefix: Tokens, readings: list[Reading]) -> list[list[float]]:
        with self._computing([reading.tokens for reading in readings]):
            return self._engine.read(prefix, readings)

    @contextmanager
    def _computing(self, prompts: Sequence[Tokens]) -> Iterator[None]:
        longest, limit = max(map(len, prompts)), self._checkpoint.longest_prompt
        if longest > limit:
            raise PromptTooLongError(
                f"A prompt has {longest} tokens, but {self.identity.name} reads at most {limit}. "
                "Use a model with a longer context, or leave the story out."
            )
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ModelError("The GPU ran out of memory. Free it, or serve the model with vLLM.") from error
        except RuntimeError as error:
            # On a CPU, torch has no class for this.
            if any(phrase in str(error) for phrase in ("allocate memory", "bad_alloc")):
                raise MemoryError from error
            raise


@asynccontextmanager
async def open_local(name: str, settings: ModelSettings) -> AsyncIterator[LocalModel]:
    with shared_checkpoint(name, settings) as checkpoint:
        Engine(checkpoint.network).check(name)
        async with open_checkpoint(checkpoint, with_trained_style(settings, name)) as model:
            yield model


@asynccontextmanager
async def open_checkpoint(checkpoint: Checkpoint, settings: ModelSettings) -> AsyncIterator[LocalModel]:
    name, family = checkpoint.identity.name, checkpoint.network.config.model_type
    chat = await open_chat(LocalTemplate(name, checkpoint.tokenizer), settings, name, family)
    model = LocalModel(checkpoint, chat, await chat.frame(), await chat.closing())
    try:
        if settings.scoring == "letter":
            await model.use_letters(settings)
        yield model
    finally:
        model.close()


def _next_token(tokens: Tokens, wanted: Tokens) -> Reading:
    return Reading(tokens, [len(tokens) - 1] * len(wanted), wanted)


def _reply_reading(start: Tokens, reply: Tokens) -> Reading:
    return Reading(start + reply[:-1], range(len(start) - 1, len(start) + len(reply) - 1), reply)
