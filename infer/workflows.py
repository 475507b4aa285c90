"""Three ways to get one letter out of a model. Each question is answered by itself, from the story alone."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from operator import add

from explore.models.protocol import Model, Score
from explore.progress import together
from explore.prompts import Prompt, Request, read_reasoned_reply, reasoning_task
from explore.seeds import stream
from explore.settings import InferSettings


@dataclass
class Votes:
    """What became of the samples."""

    samples: int = 0
    unreadable: int = 0
    fallbacks: int = 0
    ties: int = 0

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class Answerer:
    model: Model
    settings: InferSettings
    seed: int
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)

    async def answer(self, prompts: Sequence[Prompt]) -> list[int]:
        match self.settings.workflow:
            case "direct" | "best-of-n":  # The latter comes here with what no trace could answer.
                return [score.choice for score in await self._score(prompts)]
            case "rotate":
                return await self._rotated(prompts)
            case "reason":
                return await together(map(self._reasoned, prompts))

    async def _score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = await self.model.score(prompts)
        self.letter_masses.extend(score.mass for score in scores if score.mass is not None)
        return scores

    async def _rotated(self, prompts: Sequence[Prompt]) -> list[int]:
        """With every rotation, each option stands at each letter once, so letter bias evens out."""
        shifts = [_shifts(len(prompt.options), self.settings.orders) for prompt in prompts]
        asked = [
            Prompt(prompt.context, prompt.question, prompt.options[by:] + prompt.options[:by])
            for prompt, each in zip(prompts, shifts, strict=True)
            for by in each
        ]
        scores, choices = iter(await self._score(asked)), []
        for prompt, each in zip(prompts, shifts, strict=True):
            totals = [0.0] * len(prompt.options)
            for by in each:
                for at, logprob in enumerate(next(scores).logprobs):
                    totals[(at + by) % len(totals)] += math.exp(logprob)
            choices.append(totals.index(max(totals)))
        return choices

    async def _reasoned(self, prompt: Prompt) -> int:
        settings, task, votes = self.settings, reasoning_task(prompt), self.votes
        rng = stream(self.seed, prompt.context, task)
        requests = [
            Request(prompt.context, task, settings.max_tokens, settings.temperature, rng.getrandbits(31))
            for _ in range(settings.sampled)
        ]
        replies = [each.text for each in await self.model.generate(requests) if each.complete]
        read = (read_reasoned_reply(text, prompt.options) for text in replies)
        ballots = Counter(choice for choice in read if choice is not None)
        votes.samples += len(requests)
        votes.unreadable += len(requests) - ballots.total()
        most = max(ballots.values(), default=0)
        leaders = [at for at in range(len(prompt.options)) if ballots[at] == most]
        if len(leaders) == 1:
            return leaders[0]
        votes.ties += bool(ballots)
        votes.fallbacks += not ballots
        [direct] = await self._score([prompt])
        return max(leaders, key=direct.logprobs.__getitem__)


def _shifts(option_count: int, most: int | None) -> list[int]:
    count = min(option_count, most or option_count)
    return [turn * option_count // count for turn in range(count)]
