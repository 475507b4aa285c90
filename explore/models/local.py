"""A transformers model in this process, scored by letter or by cloze, or writing text."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from threading import Event

import jinja2
import torch

from explore.errors import ModelError, PromptTooLongError
from explore.models.batching import Batcher
from explore.models.checkpoint import Checkpoint, load_checkpoint
from explore.models.engine import Engine, Reading
from explore.models.packing import Tokens
from explore.models.protocol import Completion, Score
from explore.models.sampling import Sampler, Vocabulary
from explore.prompts import (
    MARKS,
    NEUTRAL_QUESTION,
    Frame,
    Prompt,
    Request,
    Review,
    as_text,
    render_question,
    render_turn,
)
from explore.questions.question import LETTERS
from explore.settings import ModelSettings

_REPLY_SLOT = "EXPLORE0REPLY"
_REPLIES_AT_ONCE = 48


class LocalModel:
    # One story's keys and values are kept, so stories take turns.
    concurrency = 1
    check_cost = 0

    def __init__(self, checkpoint: Checkpoint, settings: ModelSettings) -> None:
        self.identity = checkpoint.identity
        self._checkpoint, self._scoring = checkpoint, settings.scoring
        self._system_prompt = settings.system_prompt
        self._engine = Engine(checkpoint.network)
        # One thread, because each thread that calls torch starts a pool of its own.
        self._thread = ThreadPoolExecutor(max_workers=1)
        messages = Frame.messages(settings.system_prompt)
        self.frame = Frame.around(self._chat(messages, add_generation_prompt=True))
        replied = self._chat([*messages, {"role": "assistant", "content": _REPLY_SLOT}])
        self.end_of_turn = self.encode([replied.rpartition(_REPLY_SLOT)[2]])[0][:1]
        self.letter_ids = (
            self._reply_ids(LETTERS, "Set the scoring to cloze.") if self._scoring == "letter" else []
        )
        self._context: str | None = None
        self._prefix: Tokens = ()
        self._likelihoods: dict[tuple[str, str], float] = {}
        ends = (*self.end_of_turn, *checkpoint.ends_of_text)
        self._vocabulary = Vocabulary(checkpoint.tokenizer, checkpoint.vocabulary_size, ends)
        self._batcher = Batcher(self._write_in_thread, _REPLIES_AT_ONCE)
        self._closing = Event()

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._score, prompts)

    async def generate(self, requests: Sequence[Request]) -> list[Completion]:
        return await self._batcher.generate(requests)

    async def review(self, reviews: Sequence[Review]) -> list[Score]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._review, reviews)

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
            values = (self._letters if self._scoring == "letter" else self._cloze)(list(group))
            scores += self._scores(values, before, are_logprobs=self._scoring == "letter")
        return scores

    def _review(self, reviews: Sequence[Review]) -> list[Score]:
        before, (frame, marks) = self._engine.computed, self._marking
        texts = self.encode(list(map(frame.wrap_review, reviews)))
        readings = [Reading(tokens, [len(tokens) - 1] * len(marks), marks) for tokens in texts]
        with self._computing(texts):
            values = self._engine.read(texts[0], readings, nested=True)
        return self._scores(values, before, are_logprobs=True)

    def _scores(self, values: list[list[float]], computed_before: int, are_logprobs: bool) -> list[Score]:
        each, rest = divmod(self._engine.computed - computed_before, len(values))
        return [
            Score.of(row, tokens=each + (at < rest), are_logprobs=are_logprobs)
            for at, row in enumerate(values)
        ]

    @cached_property
    def _marking(self) -> tuple[Frame, list[int]]:
        rendered = self._chat(Frame.marked_messages(self._system_prompt), add_generation_prompt=True)
        return Frame.around_marked(rendered), self._reply_ids(MARKS, "Use another model as the verifier.")

    async def _write_in_thread(self, requests: list[Request]) -> list[Completion]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._write, requests)

    def _write(self, requests: list[Request]) -> list[Completion]:
        before, limit = self._engine.computed, self._checkpoint.longest_prompt
        self._turn_to(requests[0].context)
        prompts = self.encode([self.frame.wrap(render_turn(each.context, each.task)) for each in requests])
        samplers = [
            Sampler(request, self._vocabulary, limit - len(prompt), self._closing)
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        with self._computing(prompts):
            self._engine.write(self._prefix, prompts, samplers)
        each, rest = divmod(self._engine.computed - before, len(requests))
        decode = self._checkpoint.tokenizer.decode
        return [
            Completion(decode(sampler.tokens, skip_special_tokens=True), sampler.complete, each + (at < rest))
            for at, sampler in enumerate(samplers)
        ]

    def _turn_to(self, context: str) -> None:
        if context != self._context:
            opening = render_question(Prompt(context, "", ()), "cloze")
            # The last token is left out because it may merge with the text that follows.
            self._prefix = self.encode([self.frame.before + opening])[0][:-1]
            self._context, self._likelihoods = context, {}

    def _letters(self, prompts: list[Prompt]) -> list[list[float]]:
        readings = [
            Reading(tokens, [len(tokens) - 1] * len(prompt.options), self.letter_ids[: len(prompt.options)])
            for prompt, tokens in zip(prompts, self._encode_prompts(prompts), strict=True)
        ]
        return self._read(readings)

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
        return self.encode([self.frame.wrap(render_question(prompt, self._scoring)) for prompt in prompts])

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

    def _chat(self, messages: list[dict[str, str]], add_generation_prompt: bool = False) -> str:
        tokenizer = self._checkpoint.tokenizer
        if not tokenizer.chat_template:
            raise ModelError(f"{self.identity.name} has no chat template. Use an instruction-tuned model.")
        try:
            text = tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=add_generation_prompt
            )
        except jinja2.TemplateError as error:
            raise ModelError(
                f"The chat template of {self.identity.name} refuses our turns: {error}"
            ) from error
        return str(text)

    def _reply_ids(self, replies: Sequence[str], remedy: str) -> list[int]:
        text = self.frame.wrap(Frame.SLOT)
        plain, *answered = self.encode([text, *(text + reply for reply in replies)])
        if any(tokens[:-1] != plain for tokens in answered):
            raise ModelError(
                f"To {self.identity.name} a reply such as '{replies[0]}' is not one token. {remedy}"
            )
        return [tokens[-1] for tokens in answered]


def _reply_reading(start: Tokens, reply: Tokens) -> Reading:
    return Reading(start + reply[:-1], range(len(start) - 1, len(start) + len(reply) - 1), reply)


@contextmanager
def open_local(name: str, settings: ModelSettings) -> Iterator[LocalModel]:
    checkpoint = load_checkpoint(name, settings)
    Engine(checkpoint.network).check(name)
    model = LocalModel(checkpoint, settings)
    try:
        yield model
    finally:
        model.close()
