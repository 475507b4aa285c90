"""The ways to get one letter out of a model. Each question is answered by itself, from the story alone."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple, dataclass, field
from operator import add

from explore.core.progress import together
from explore.core.seeds import stream
from explore.models.protocol import Basis, Model, Score
from explore.prompts.render import GenerationRequest, Prompt, reasoning_task
from explore.prompts.votes import read_reasoned_reply
from explore.settings.schema import InferSettings, Settings, changed
from explore.stories.lettering import names_others

_MEAN_OPTIONS = 9
# A written token takes about as long as this many that are read.
WRITING_COST = 10
# Of a trace by the verifier, beside one question.
_SCORING_COST = 2


@dataclass
class Votes:
    """What became of the samples."""

    samples: int = 0
    unreadable: int = 0
    ties: int = 0

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Answerer:
    """`fell_back` gains the prompts for which no sample voted."""

    model: Model
    settings: InferSettings
    seed: int
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    bases: Counter[Basis] = field(default_factory=Counter)
    fell_back: set[Prompt] = field(default_factory=set)

    async def answer(self, prompts: Sequence[Prompt]) -> Sequence[int | None]:
        """None where the model named no option."""
        return await WORKFLOWS[self.settings.workflow].answer(self, prompts)

    async def direct(self, prompts: Sequence[Prompt]) -> list[int | None]:
        return [score.answer for score in await self.score(prompts)]

    async def reasoned(self, prompts: Sequence[Prompt]) -> list[int | None]:
        return await together(map(self._reasoned, prompts))

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = await self.model.score(prompts)
        self.letter_masses.extend(score.mass for score in scores if score.mass is not None)
        self.bases.update(score.basis for score in scores)
        return scores

    async def rotated(self, prompts: Sequence[Prompt]) -> list[int | None]:
        """With every rotation, each option stands at each letter once, so letter bias evens out."""
        shifts = [_shifts(prompt, self.settings.orders) for prompt in prompts]
        asked = [
            Prompt(prompt.context, prompt.question, prompt.options[by:] + prompt.options[:by])
            for prompt, each in zip(prompts, shifts, strict=True)
            for by in each
        ]
        scores, choices = iter(await self.score(asked)), []
        for prompt, each in zip(prompts, shifts, strict=True):
            totals = [0.0] * len(prompt.options)
            for by in each:
                score = next(scores)
                for at, logprob in enumerate(() if score.answer is None else score.logprobs):
                    totals[(at + by) % len(totals)] += math.exp(logprob)
            choices.append(totals.index(max(totals)) if any(totals) else None)
        return choices

    async def _reasoned(self, prompt: Prompt) -> int | None:
        settings, task, votes = self.settings, reasoning_task(prompt), self.votes
        rng = stream(self.seed, prompt.context, task)
        requests = [
            GenerationRequest(
                prompt.context, task, settings.max_tokens, settings.temperature, rng.getrandbits(31)
            )
            for _ in range(settings.sampled)
        ]
        replies = [each.text for each in await self.model.generate(requests) if each.complete]
        read = (read_reasoned_reply(text, prompt.options) for text in replies)
        counts = Counter(choice for choice in read if choice is not None)
        votes.samples += len(requests)
        votes.unreadable += len(requests) - counts.total()
        most = max(counts.values(), default=0)
        leaders = [at for at in range(len(prompt.options)) if counts[at] == most]
        if len(leaders) == 1:
            return leaders[0]
        votes.ties += bool(counts)
        if not counts:
            self.fell_back.add(prompt)
        [direct] = await self.score([prompt])
        return max(leaders, key=direct.logprobs.__getitem__) if counts else direct.answer


def _shifts(prompt: Prompt, most: int | None) -> list[int]:
    options = prompt.options
    count = 1 if names_others(options, prompt.question) else min(len(options), most or len(options))
    return [turn * len(options) // count for turn in range(count)]


def _rotations(settings: Settings) -> int:
    is_by_letter = settings.target.scoring == "letter"
    return min(_MEAN_OPTIONS, settings.infer.orders or _MEAN_OPTIONS) if is_by_letter else 1


def _traces(settings: Settings) -> int:
    return changed(settings, "infer", workflow="best-of-n").infer.sampled


@dataclass(frozen=True)
class Workflow:
    """`prompts` and `prompt_cost` are for estimates of time: those of a question, and what one costs beside
    one of `direct`."""

    answer: Callable[[Answerer, Sequence[Prompt]], Awaitable[Sequence[int | None]]]
    prompts: Callable[[Settings], int] = lambda _: 1
    prompt_cost: int = 1
    writes_traces: bool = False

    def cost(self, settings: Settings) -> int:
        return self.prompts(settings) * self.prompt_cost


WORKFLOWS = {
    "direct": Workflow(Answerer.direct),
    "rotate": Workflow(Answerer.rotated, _rotations),
    "reason": Workflow(Answerer.reasoned, lambda settings: settings.infer.sampled, WRITING_COST),
    # Only the questions that no trace could answer come to this one's `answer`.
    "best-of-n": Workflow(Answerer.direct, _traces, WRITING_COST + _SCORING_COST, writes_traces=True),
}


def plain_workflows() -> list[str]:
    """Those that the task's folder is answered with by default."""
    return [name for name, each in WORKFLOWS.items() if not each.writes_traces]
