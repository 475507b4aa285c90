"""A transformers model in this process, scored by letter or by cloze, or writing text.

Joins calls that overlap in time into batches, as a server would.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import groupby
from threading import Event

import torch

from explore.core.errors import ModelError, PromptTooLongError
from explore.models.chat import Chat, Tokens, all_defused, open_chat, open_thought, without_thoughts
from explore.models.identity import in_trained_style
from explore.models.local.checkpoint import Checkpoint, LocalTemplate, shared_checkpoint
from explore.models.local.engine import Engine, Reading, Sampler, Vocabulary
from explore.models.protocol import Completion, Score
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.prompts.render import (
    NEUTRAL_QUESTION,
    GenerationRequest,
    Prompt,
    StepQuery,
    TurnFormat,
    as_text,
    render_question,
    render_turn,
)
from explore.settings.schema import ModelSettings


@dataclass(eq=False)
class _Pending:
    request: GenerationRequest
    completion: Completion | None = None
    is_alone: bool = False


class Batcher:
    """Gives `write` at most `size` requests at a time, all about one story."""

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
        others = (
            each
            for each in self._waiting
            if each is not first and each.completion is None and not each.is_alone
        )
        fellows = [
            each for each in others if each.request.context == first.request.context and not first.is_alone
        ]
        batch = [first, *fellows][: self._size]
        try:
            completions = await self._write([each.request for each in batch])
        except PromptTooLongError:
            if len(batch) == 1:
                raise
            # Each goes again by itself, so that only the caller whose prompt it is gets the error.
            for ticket in batch:
                ticket.is_alone = True
            return
        for ticket, completion in zip(batch, completions, strict=True):
            ticket.completion = completion


_REPLIES_AT_ONCE = 48


class LocalModel:
    # One story's keys and values are kept, so stories take turns.
    concurrency = 1
    check_cost = 0

    def __init__(self, checkpoint: Checkpoint, chat: Chat, frame: TurnFormat, closing: str) -> None:
        """It scores by cloze, until `use_letters` is called."""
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
        self._batcher = Batcher(self._write_in_thread, _REPLIES_AT_ONCE)
        self._closing = Event()

    async def use_letters(self, settings: ModelSettings) -> None:
        self._letters = await find_letters(self._chat.template, self.frame, settings, self._peek)
        self.identity = replace(self.identity, style=self._letters.recorded_in(self._chat.style))

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        loop, prompts = asyncio.get_running_loop(), await all_defused(self._chat.template, prompts)
        return await loop.run_in_executor(self._thread, copy_context().run, self._score, prompts)

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await self._batcher.generate(await all_defused(self._chat.template, requests))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        loop, scores = asyncio.get_running_loop(), []
        for _, group in groupby(await all_defused(self._chat.template, reviews), lambda each: each.context):
            texts = await self._marks.texts(asked := list(group))
            marks = await self._marks.choices(asked[0].marks)
            scores += await loop.run_in_executor(self._thread, self._review, texts, marks)
        return scores

    async def check(self) -> None:
        """Weights in this process cannot change."""

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(cancel_futures=True)

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return list(
            map(tuple, self._checkpoint.tokenizer(list(texts), add_special_tokens=False)["input_ids"])
        )

    def _score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = []
        for context, group in groupby(prompts, key=lambda prompt: prompt.context):
            before = self._engine.computed
            self._turn_to(context)
            letters, asked = self._letters, list(group)
            values = self._by_letter(letters, asked) if letters else self._cloze(asked)
            scores += self._scores(values, before, are_logprobs=letters is not None)
        return scores

    def _review(self, reviews: Sequence[str], marks: Choices) -> list[Score]:
        before = self._engine.computed
        texts = self.encode(reviews)
        readings = [_next_token(tokens, marks.ids) for tokens in texts]
        with self._computing(texts):
            values = self._engine.read(texts[0], readings, nested=True)
        return self._scores(values, before, are_logprobs=True)

    def _scores(self, values: list[list[float]], computed_before: int, are_logprobs: bool) -> list[Score]:
        each, rest = divmod(self._engine.computed - computed_before, len(values))
        return [
            Score.of(row, tokens=each + (at < rest), are_logprobs=are_logprobs)
            for at, row in enumerate(values)
        ]

    async def _peek(self, texts: Sequence[str], choices: Choices, count: int) -> list[list[float]]:
        def read() -> list[list[float]]:
            prompts = self.encode(texts)
            with self._computing(prompts):
                wanted = choices.ids[: count * choices.width]
                return self._engine.read((), [_next_token(tokens, wanted) for tokens in prompts])

        return await asyncio.get_running_loop().run_in_executor(self._thread, read)

    async def _write_in_thread(self, requests: list[GenerationRequest]) -> list[Completion]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._write, requests)

    def _write(self, requests: list[GenerationRequest]) -> list[Completion]:
        before, limit = self._engine.computed, self._checkpoint.longest_prompt
        prompts = self.encode([self.frame.wrap(render_turn(each.context, each.task)) for each in requests])
        samplers = [
            Sampler(request, self._vocabulary, limit - len(prompt), self._closing)
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        with self._computing(prompts):
            # All that they share is kept, since the next request often goes on from it.
            self._engine.write(prompts[0], prompts, samplers)
        each, rest = divmod(self._engine.computed - before, len(requests))
        return [
            Completion(self._text_of(request, sampler.tokens), sampler.complete, each + (at < rest)).spoken()
            for at, (request, sampler) in enumerate(zip(requests, samplers, strict=True))
        ]

    def _text_of(self, request: GenerationRequest, tokens: list[int]) -> str:
        """Special tokens are left out, unless they mark a thought."""
        text: str = self._checkpoint.tokenizer.decode([each for each in tokens if each not in self._unspoken])
        return text if request.schema else open_thought(self.frame.after) + text

    def _turn_to(self, context: str) -> None:
        if context != self._context:
            opening = render_question(Prompt(context, "", ()), "cloze")
            # The last token is left out because it may merge with the text that follows.
            self._prefix = self.encode([self.frame.before + opening])[0][:-1]
            self._context, self._likelihoods = context, {}

    def _by_letter(self, letters: Letters, prompts: list[Prompt]) -> list[list[float]]:
        choices = letters.choices()
        readings = [
            _next_token(tokens, choices.ids[: len(prompt.options) * choices.width])
            for prompt, tokens in zip(prompts, self.encode(list(map(letters.text, prompts))), strict=True)
        ]
        return list(map(choices.summed, self._read(readings)))

    def _cloze(self, prompts: list[Prompt]) -> list[list[float]]:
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
            starts = dict(zip(asked, self._encode_prompts(list(asked.values())), strict=True))
            replies = self.encode([as_text(option) for _, option in missing])
            readings = [
                _reply_reading(starts[question], reply + self.end_of_turn)
                for (question, _), reply in zip(missing, replies, strict=True)
            ]
            known.update(zip(missing, map(sum, self._read(readings)), strict=True))
        return [
            [known[p.question, text] - known[NEUTRAL_QUESTION, text] for text in p.options] for p in prompts
        ]

    def _encode_prompts(self, prompts: list[Prompt]) -> list[Tokens]:
        return self.encode([self.frame.wrap(render_question(prompt, "cloze")) for prompt in prompts])

    def _read(self, readings: list[Reading]) -> list[list[float]]:
        with self._computing([reading.tokens for reading in readings]):
            return self._engine.read(self._prefix, readings)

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


def _next_token(tokens: Tokens, wanted: Tokens) -> Reading:
    return Reading(tokens, [len(tokens) - 1] * len(wanted), wanted)


def _reply_reading(start: Tokens, reply: Tokens) -> Reading:
    return Reading(start + reply[:-1], range(len(start) - 1, len(start) + len(reply) - 1), reply)


@asynccontextmanager
async def open_local(name: str, settings: ModelSettings) -> AsyncIterator[LocalModel]:
    with shared_checkpoint(name, settings) as checkpoint:
        Engine(checkpoint.network).check(name)
        async with open_checkpoint(checkpoint, in_trained_style(settings, name)) as model:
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
