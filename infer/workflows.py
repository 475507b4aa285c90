"""The ways to get one letter out of a model. Each question is answered by itself, from the story alone.

Answers single stories' questions, in whichever process it finds itself.
"""

import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass, field
from operator import add
from pathlib import Path

from explore.core.progress import Progress, together
from explore.core.seeds import stream
from explore.infer.best_of_n import Candidates, StoryTraces, sample_traces, story_traces, turns_of
from explore.models.backends import open_model
from explore.models.protocol import Basis, Model, Score
from explore.models.wrappers import CountedModel
from explore.prompts.render import GenerationRequest, Prompt, render_reasoning_task, render_story
from explore.prompts.replies import read_reasoned_reply
from explore.questions.question import LETTERS
from explore.questions.question_file import load_questions
from explore.runner.cost import WRITING_COST
from explore.runner.pool import Worker
from explore.runs.run import Run
from explore.runs.trials import find_test_trials
from explore.settings.schema import InferSettings, Settings
from explore.stories import corpus
from explore.stories.story import ChoiceQuestion, Story, names_others

_MEAN_OPTIONS = 9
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
        settings, task, votes = self.settings, render_reasoning_task(prompt), self.votes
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
    return settings.replace_in("infer", workflow="best-of-n").infer.sampled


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


STAGE = "infer"
# For a question to which the model named no option. Any letter could be right by luck.
NO_LETTER = "?"
StoryQuestions = tuple[Story, list[ChoiceQuestion]]


@dataclass
class StoryPredictions:
    """One story's answers, and what they took."""

    letters: dict[str, str] = field(default_factory=dict)
    fell_back: list[str] = field(default_factory=list)
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    bases: Counter[Basis] = field(default_factory=Counter)
    # Under best-of-n. They have no scores yet, and `letters` has only the questions that no trace answers.
    candidates: list[Candidates] = field(default_factory=list)
    prompts: int = 0
    tokens: int = 0

    def count(self, prompts: int, tokens: int) -> None:
        self.prompts += prompts
        self.tokens += tokens


def read_story_questions(trial: corpus.Trial) -> StoryQuestions:
    story, questions = corpus.load_story(trial), load_questions(trial)
    if questions is None:
        raise trial.story().error(f"has no {corpus.LETTERED_FILE}; `explore questions` can write one")
    return story, questions


@dataclass(frozen=True)
class InferWorker(Worker):
    trials: Mapping[str, corpus.Trial]

    async def answer(self, story_id: str, run: Run, with_example: bool = False) -> StoryPredictions:
        (story, questions) = read_story_questions(self.trials[story_id])
        predicted = StoryPredictions()
        settings = self.settings
        orders = [self._order(story, entry) for entry in questions]
        shown = [
            (entry.reordered(order), "".join(LETTERS[at] for at in order))
            for entry, order in zip(questions, orders, strict=True)
        ]
        with self.asking(run, STAGE, story.id) as stored:
            model = CountedModel(stored, predicted.count)
            if WORKFLOWS[settings.infer.workflow].writes_traces:
                predicted.candidates = await together(
                    self._pool(model, story, *each, with_example) for each in shown
                )
                run.store(STAGE, StoryTraces)[story.id] = story_traces(story, predicted.candidates)
                shown = [
                    each
                    for each, pool in zip(shown, predicted.candidates, strict=True)
                    if not any(turns_of(pool))
                ]
            tallies = (predicted.votes, predicted.letter_masses, predicted.bases)
            answerer = Answerer(model, settings.infer, settings.seed, *tallies)
            context = render_story(story)
            prompts = [Prompt(context, entry.question, entry.options) for entry, _ in shown]
            choices = await answerer.answer(prompts)
        predicted.fell_back = [
            entry.id
            for (entry, _), prompt in zip(shown, prompts, strict=True)
            if predicted.candidates or prompt in answerer.fell_back
        ]
        predicted.letters = {
            entry.id: NO_LETTER if choice is None else letters[choice]
            for (entry, letters), choice in zip(shown, choices, strict=True)
        }
        return predicted

    async def _pool(
        self, model: Model, story: Story, entry: ChoiceQuestion, letters: str, with_example: bool
    ) -> Candidates:
        texts = tuple(await sample_traces(model, story, entry, self.settings, with_example))
        answer = None if entry.answer is None else entry.options[entry.answer]
        named = (story.id, story.text_hash(), entry.id)
        return Candidates(entry.question, answer, texts, (), *named, entry.options, letters)

    def _order(self, story: Story, entry: ChoiceQuestion) -> list[int]:
        """An unlettered file has the answer in one place, which a model that likes it would profit from."""
        order = list(range(len(entry.options)))
        if not entry.lettered:
            stream(self.settings.seed, story.id, entry.id, "exam").shuffle(order)
        return order


@asynccontextmanager
async def open_infer_worker(
    stories: Path, given: Sequence[corpus.Trial], settings: Settings, progress: Progress
) -> AsyncIterator[InferWorker]:
    async with open_model(settings.target) as model:
        trials = {trial.id: trial for trial in given or find_test_trials(stories, settings.columns)}
        yield InferWorker([model], settings, progress, trials)
