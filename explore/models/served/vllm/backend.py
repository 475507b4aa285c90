"""A model behind a resident vLLM server. The URL is all it needs: no weights, tokenizer or torch.

Gets the exact log-probability of every offered letter out of a vLLM server, whatever its version.

Servers ignore fields that they do not know, so each ability is probed by its effect.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.chat import all_defused, open_chat
from explore.models.identity import PROBES, Identity, Route
from explore.models.protocol import FLAT_OPTIONS, Completion, Score, fault_in
from explore.models.served.client import NEUTRAL_SAMPLING, Connection, PassingError, RefusedError, tokens_used
from explore.models.served.listing import Listed, measured
from explore.models.served.vllm.text import ServedTemplate, TextWriter
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.prompts.render import GenerationRequest, Prompt, StepQuery
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

# ids:    `logprob_token_ids` returns any tokens asked for (vLLM 0.26 and later).
# forced: the top tokens, then one more request for each letter outside them, forcing it to be sampled.
# masked: for servers that report after masking, where a forced token always has probability 1.
Method = Literal["ids", "forced", "masked"]

_MASKED = -9999.0
_TOP_K = (128, 20, 5)


class NoRouteError(ModelError):
    """The server lacks something that this route needs."""


@dataclass
class _LetterLogprobs:
    """The letters known so far for one prompt, by index. An absent letter is unknown, never zero."""

    values: dict[int, float]
    tokens: int

    def add(self, other: "_LetterLogprobs", shift: float = 0) -> None:
        self.values = {at: value + shift for at, value in other.values.items()} | self.values
        self.tokens += other.tokens


@dataclass(frozen=True)
class LetterReader:
    """Within it, a letter is one token: each spelling is read by itself, and they are summed at the end."""

    connection: Connection
    model: str
    choices: Choices
    method: Method = "ids"
    top_k: int = 1

    async def probed(self, text: str) -> "LetterReader":
        """This reader with the best method that the server is seen to support."""
        everything = range(len(self.choices.ids))
        try:
            if len((await self._by_ids([text], everything))[0].values) == len(everything):
                return self
        except RefusedError as error:
            if error.status != 400:
                raise
        [forced] = await self._request(
            [text], everything, logprobs=1, allowed_token_ids=self.choices.ids[-1:]
        )
        value = forced.values.get(everything[-1])
        if value is None:
            raise NoRouteError(
                f"{self.connection.root} supports neither logprob_token_ids nor allowed_token_ids, so it "
                "cannot give every letter's probability. Leave route unset."
            )
        return replace(self, method="masked" if value == 0 else "forced", top_k=await self._top_k(text))

    async def scores(self, texts: Sequence[str], counts: Sequence[int]) -> list[Score]:
        """`counts` says how many letters each text offers."""
        counts = [count * self.choices.width for count in counts]
        letters = range(max(counts))
        if self.method == "ids":
            readings = await self._by_ids(texts, letters, counts, complete=True)
        elif self.method == "forced":
            readings = await self._by_forcing(texts, counts)
        else:
            readings = await self._by_masking(texts, letters)
        return [
            Score.of(
                self.choices.summed([reading.values[at] for at in range(count)]),
                tokens=reading.tokens,
                are_logprobs=self.method != "masked",
            )
            for reading, count in zip(readings, counts, strict=True)
        ]

    async def peek(self, texts: Sequence[str], count: int) -> list[list[float]]:
        """Unnormalised. A server that masks gives only its top tokens, and the rest count as nothing."""
        letters = range(count * self.choices.width)
        if self.method == "ids":
            readings = await self._by_ids(texts, letters, complete=True)
        elif self.method == "forced":
            readings = await self._by_forcing(texts, [len(letters)] * len(texts))
        else:
            readings = await self._request(texts, letters, logprobs=self.top_k)
        return [[reading.values.get(at, -math.inf) for at in letters] for reading in readings]

    async def _top_k(self, text: str) -> int:
        for top_k in _TOP_K:
            try:
                await self._request([text], (), logprobs=top_k)
            except RefusedError:
                continue
            return top_k
        raise ModelError(f"{self.connection.root} gives too few logprobs. Serve it with --max-logprobs 128.")

    async def _by_ids(
        self, texts: Sequence[str], letters: range, counts: Sequence[int] = (), complete: bool = False
    ) -> list[_LetterLogprobs]:
        ids = self.choices.ids[: max(FLAT_OPTIONS, len(letters))]
        return await self._request(texts, letters, counts, complete, logprobs=1, logprob_token_ids=ids)

    async def _by_forcing(self, texts: Sequence[str], counts: Sequence[int]) -> list[_LetterLogprobs]:
        readings = await self._request(texts, range(max(counts)), counts, logprobs=self.top_k)

        async def fill(letter: int) -> None:
            rows = [row for row, count in enumerate(counts) if letter < count]
            rows = [row for row in rows if letter not in readings[row].values]
            if rows:
                asked, only = [texts[row] for row in rows], [self.choices.ids[letter]]
                found = await self._request(
                    asked, [letter], complete=True, logprobs=1, allowed_token_ids=only
                )
                for row, reading in zip(rows, found, strict=True):
                    readings[row].add(reading)

        await together(map(fill, range(max(counts))))
        return readings

    async def _by_masking(self, texts: Sequence[str], letters: range) -> list[_LetterLogprobs]:
        """Each group of letters is normalised by itself, so all hold `a`, which puts them on one scale."""
        readings = [_LetterLogprobs({}, 0) for _ in texts]
        for start in range(1, len(letters), self.top_k - 1):
            group = [0, *letters[start : start + self.top_k - 1]]
            allowed = [self.choices.ids[at] for at in group]
            found = await self._request(
                texts, group, complete=True, logprobs=len(group), allowed_token_ids=allowed
            )
            for reading, part in zip(readings, found, strict=True):
                reading.add(part, shift=-part.values[0])
        return readings

    async def _request(
        self,
        texts: Sequence[str],
        letters: Sequence[int],
        counts: Sequence[int] = (),
        complete: bool = False,
        **fields: object,
    ) -> list[_LetterLogprobs]:
        """With `complete`, a reply that lacks one of `letters` is a fault."""
        body = {
            "model": self.model,
            "prompt": texts,
            "max_tokens": 1,
            "add_special_tokens": False,
            "return_tokens_as_token_ids": True,
            **NEUTRAL_SAMPLING,
            **fields,
        }

        def read(reply: Any) -> list[_LetterLogprobs]:
            choices = sorted(reply["choices"], key=lambda choice: choice["index"])
            if [choice["index"] for choice in choices] != list(range(len(texts))):
                raise ValueError(f"{len(choices)} choices for {len(texts)} prompts")
            # The server counts tokens by the request, so its prompts share them evenly.
            each, rest = divmod(tokens_used(reply, "prompt_tokens"), len(texts))
            tops = [choice["logprobs"]["top_logprobs"][0] for choice in choices]
            found = [self._letters(top, letters) for top in tops]
            if complete and any(len(values) < len(letters) for values in found):
                raise ValueError("a letter that was asked for is missing or masked")
            _refuse_faulty(tops, found, counts)
            return [_LetterLogprobs(values, each + (row < rest)) for row, values in enumerate(found)]

        readings = await self.connection.call("/v1/completions", body, read)
        if not readings[0].tokens:
            counted = await ServedTemplate(self.connection, self.model).encode(texts)
            return [replace(each, tokens=len(ids)) for each, ids in zip(readings, counted, strict=True)]
        return readings

    @cached_property
    def _names(self) -> list[str]:
        return [f"token_id:{each}" for each in self.choices.ids]

    def _letters(self, top: dict[str, float], letters: Sequence[int]) -> dict[int, float]:
        # Servers before 0.7 key tokens by their text.
        names = self._names if next(iter(top), "").startswith("token_id:") else self.choices.texts
        return {at: value for at in letters if (value := top.get(names[at], _MASKED)) != _MASKED}


def _refuse_faulty(
    tops: Sequence[dict[str, float]], found: Sequence[dict[int, float]], counts: Sequence[int]
) -> None:
    """A few options may tie by chance, so the other tokens and prompts of the reply are looked at too."""
    offered = [list(values.values())[:count] for values, count in zip(found, counts, strict=False) if values]
    shown = ([value for value in top.values() if value != _MASKED] for top in tops)
    fault = next(filter(None, map(fault_in, (*shown, *offered))), None)
    if not fault and sum(map(len, offered)) >= FLAT_OPTIONS and all(_is_flat(each) for each in offered):
        fault = "gave every option the same score"
    if fault:
        raise PassingError(f"the model {fault}")


def _is_flat(values: Sequence[float]) -> bool:
    return len(values) > 1 and values.count(values[0]) == len(values)


@dataclass
class _Readers:
    """Probes the server's method once, with whichever tokens are read first."""

    connection: Connection
    model: str
    first: LetterReader | None = None

    async def of(self, choices: Choices, text: str) -> LetterReader:
        self.first = self.first or await LetterReader(self.connection, self.model, choices).probed(text)
        return replace(self.first, choices=choices)

    async def peek(self, texts: Sequence[str], choices: Choices, count: int) -> list[list[float]]:
        return await (await self.of(choices, texts[0])).peek(texts, count)


@dataclass(frozen=True)
class CompletionsModel:
    reader: LetterReader
    writer: TextWriter
    marks: Marks
    letters: Letters
    template: ServedTemplate
    identity: Identity

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        return await _score(self.reader, self.letters, await all_defused(self.template, prompts))

    async def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return await together(map(self.writer.write, await all_defused(self.template, requests)))

    async def review(self, reviews: Sequence[StepQuery]) -> list[Score]:
        if not reviews:
            return []
        reader = replace(self.reader, choices=await self.marks.choices(marks := reviews[0].marks))
        texts = await self.marks.texts(await all_defused(self.template, reviews))
        return await reader.scores(texts, [len(marks)] * len(texts))

    async def answers(self, probes: Sequence[Prompt]) -> list[float]:
        return await _answers(self.reader, self.letters, probes)

    async def abilities(self) -> str:
        return f"{self.identity.route} ({self.reader.method}, {await self.writer.constraint()})"

    @property
    def connection(self) -> Connection:
        return self.reader.connection


async def meet_by_completions(
    connection: Connection, listed: Listed, settings: ModelSettings
) -> CompletionsModel:
    name, root, readers = listed.name, listed.root, _Readers(connection, listed.name)
    if not await (template := ServedTemplate(connection, name)).is_given_out():
        raise NoRouteError(f"{connection.root} does not give out its chat template. Leave route unset.")
    chat = await open_chat(template, settings, name, root, settings.weights)
    letters = await find_letters(chat.template, await chat.frame(), settings, readers.peek)
    reader = await readers.of(letters.choices(), letters.text(PROBES[0]))
    if reader.method != "ids":
        log.warning(
            "This server lacks logprob_token_ids, so letters outside its top %d take extra requests. "
            "The scores are exact; vLLM 0.26 or later is faster.",
            reader.top_k,
        )
    identity = await measured(partial(_answers, reader, letters), listed, Route())
    identity = replace(identity, style=letters.recorded_in(chat.style))
    return CompletionsModel(
        reader, TextWriter(template, letters.frame), Marks(chat), letters, template, identity
    )


async def _answers(reader: LetterReader, letters: Letters, probes: Sequence[Prompt]) -> list[float]:
    return [value for score in await _score(reader, letters, probes) for value in score.logprobs]


async def _score(reader: LetterReader, letters: Letters, prompts: Sequence[Prompt]) -> list[Score]:
    return await reader.scores(list(map(letters.text, prompts)), [len(each.options) for each in prompts])
