"""A model behind a resident vLLM server. The URL is all it needs: no weights, tokenizer or torch."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from explore.core.errors import ModelError
from explore.core.progress import together
from explore.models.chat import open_chat
from explore.models.identity import PROBES, Identity, mean_of
from explore.models.protocol import Completion, Score
from explore.models.provenance import in_trained_style, name_to_serve, read_provenance
from explore.models.spelling import Choices, Letters, Marks, find_letters
from explore.models.templates import all_defused
from explore.models.vllm.client import Connection, NotServedError, RefusedError
from explore.models.vllm.generation import TextWriter
from explore.models.vllm.logprobs import LetterReader
from explore.models.vllm.template import ServedTemplate
from explore.prompts.render import GenerationRequest, Prompt, StepQuery
from explore.settings.schema import ModelSettings

log = logging.getLogger(__name__)

# How often the probes are asked of a server that drifts by more than this, or that seems to have changed.
_MOST_SAMPLES, _SLIGHT_DRIFT = 12, 0.03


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
class ServerModel:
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

    async def still_is(self, identity: Identity) -> bool:
        """Load can make a server drift at any time. That averages out, and other weights' answers do not."""
        name, root = await served_model(self.reader.connection, self.identity.name)
        samples = []
        for _ in range(_MOST_SAMPLES):
            samples.append(_identity(name, root, await self.score(PROBES)))
            if identity.matches(replace(mean_of(samples), drift=self.identity.drift)):
                return True
        return identity.matches(mean_of(samples))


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
    settings, readers = in_trained_style(settings, root), _Readers(connection, name)
    template = ServedTemplate(connection, name)
    chat = await open_chat(template, settings, name, root, settings.weights)
    letters = await find_letters(chat.template, await chat.frame(), settings, readers.peek)
    reader = await readers.of(letters.choices(), letters.text(PROBES[0]))
    if reader.method != "ids":
        log.warning(
            "This server lacks logprob_token_ids, so letters outside its top %d take extra requests. "
            "The scores are exact; vLLM 0.26 or later is faster.",
            reader.top_k,
        )
    identity = replace(await _measured(reader, letters, root), style=letters.recorded_in(chat.style))
    writer = TextWriter(template, letters.frame)
    return ServerModel(reader, writer, Marks(chat), letters, template, identity)


async def _measured(reader: LetterReader, letters: Letters, root: str | None) -> Identity:
    """Asks together and one at a time in turn, because the makeup of a batch is what makes a server drift."""
    samples = []
    for _ in range(_MOST_SAMPLES // 2):
        together_scores = await _score(reader, letters, PROBES)
        single_scores = [score for probe in PROBES for score in await _score(reader, letters, [probe])]
        samples += [_identity(reader.model, root, each) for each in (together_scores, single_scores)]
        if len(samples) == 2 and (drift := samples[0].distance(samples[1])) <= _SLIGHT_DRIFT:
            return replace(samples[0], drift=drift)
    return mean_of(samples)


def _identity(name: str, root: str | None, scores: Sequence[Score]) -> Identity:
    provenance, answers = read_provenance(root), tuple(value for score in scores for value in score.logprobs)
    return Identity(name, answers=answers, tuning=provenance.weights if provenance else None, root=root)


async def _score(reader: LetterReader, letters: Letters, prompts: Sequence[Prompt]) -> list[Score]:
    return await reader.scores(list(map(letters.text, prompts)), [len(each.options) for each in prompts])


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
