"""A model behind a resident vLLM server. The URL is all it needs: no weights, tokenizer or torch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from explore.core.progress import together
from explore.models.chat import open_chat
from explore.models.identity import PROBES, Identity, Route
from explore.models.protocol import Completion, Score
from explore.models.served.client import Connection
from explore.models.served.fingerprint import measured
from explore.models.served.listing import Listed
from explore.models.served.vllm.generation import TextWriter
from explore.models.served.vllm.logprobs import LetterReader, NoRouteError
from explore.models.served.vllm.template import ServedTemplate
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.models.templates import all_defused
from explore.prompts.render import GenerationRequest, Prompt, StepQuery
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)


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
