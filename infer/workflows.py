"""The ways to get one letter out of a model. Each question is answered by itself, from the story alone."""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import astuple, dataclass, field, replace
from itertools import chain, islice
from operator import add
from pathlib import Path

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress, together
from explore.core.seeds import stream
from explore.infer.answer_key import first_group, mostly_fell_back
from explore.infer.best_of_n import Candidates, StoryTraces, sample_replies, sample_traces
from explore.models.backends import open_model
from explore.models.protocol import Basis, Model, Score
from explore.models.wrappers import CountedModel
from explore.prompts.render import Prompt, render_reasoning_task, render_story
from explore.prompts.replies import read_reasoned_reply
from explore.prompts.traces import render_steps
from explore.questions.question import LETTERS
from explore.questions.question_file import load_questions
from explore.runner.cost import WRITING_COST
from explore.runner.pool import Worker
from explore.runs.run import Run
from explore.runs.trials import find_test_trials
from explore.settings.schema import Rule, Settings, TypeName
from explore.stories import corpus
from explore.stories.story import ChoiceQuestion, Story, names_others

StoryQuestions = tuple[Story, list[ChoiceQuestion]]

STAGE = "infer"
# The name of answers for which `infer.by_type` chose the workflows.
BY_TYPE = "by-type"
# This stands for a question to which the model named no option. Any letter could be right by luck.
NO_LETTER = "?"
_MEAN_OPTIONS = 9
# The verifier takes as long to score a trace as `direct` takes for this many questions.
_SCORING_COST = 2


@dataclass
class Votes:
    """What became of the samples."""

    samples: int = 0
    unreadable: int = 0
    ties: int = 0

    def __add__(self, other: "Votes") -> "Votes":
        return Votes(*map(add, astuple(self), astuple(other)))


@dataclass
class Answers:
    """The answers to one story or many. `direct` answered those that `fell_back`, since no sample did."""

    predictions: dict[str, dict[str, str]] = field(default_factory=dict)
    fell_back: dict[str, list[str]] = field(default_factory=dict)
    trained_on: set[str] = field(default_factory=set)
    skipped: list[DataError] = field(default_factory=list)
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    bases: Counter[Basis] = field(default_factory=Counter)
    candidates: dict[str, list[Candidates]] = field(default_factory=dict)
    prompts: int = 0
    tokens: int = 0

    @property
    def questions(self) -> int:
        return sum(map(len, self.predictions.values()))

    @property
    def fallbacks(self) -> int:
        return sum(map(len, self.fell_back.values()))

    def check(self, out: Path) -> None:
        """Raises if `out`, though it was written, is not the workflow's answers to the whole test set."""
        if self.skipped:
            stories = "1 story" if len(self.skipped) == 1 else f"{len(self.skipped):,} stories"
            raise ExploreError(
                f"{out} lacks {stories} that could not be read. Mend and rerun; "
                f"stored replies are reused. The first: {self.skipped[0]}"
            )
        if mostly_fell_back(self.fallbacks, self.questions):
            raise ExploreError(
                f"The workflow failed: {self.fallbacks:,} of the {self.questions:,} answers in {out} are "
                "those of direct, as no sample gave one. If the samples were cut off, raise infer.max_tokens "
                "for reason or infer.step_tokens for best-of-n. Otherwise use another model or workflow."
            )

    def count(self, prompts: int, tokens: int) -> None:
        self.prompts += prompts
        self.tokens += tokens

    def add(self, other: "Answers") -> None:
        self.predictions |= other.predictions
        self.fell_back |= other.fell_back
        self.candidates |= other.candidates
        self.votes += other.votes
        self.letter_masses += other.letter_masses
        self.bases += other.bases
        self.count(other.prompts, other.tokens)

    def decide(self, story: str, step_scores: list[tuple[float, ...]], rule: Rule) -> None:
        """Scores the story's candidates and picks among them. Until then, only its fallbacks have letters."""
        scores, direct = iter(step_scores), self.predictions[story]
        unscored = self.candidates[story]
        pools = [replace(pool, step_scores=tuple(islice(scores, len(pool.answers)))) for pool in unscored]
        self.candidates[story] = pools
        self.predictions[story] = {str(p.id): p.choose_letter(rule) or direct[str(p.id)] for p in pools}
        self.votes += Votes(len(step_scores), step_scores.count(()))


@dataclass(frozen=True)
class Answerer:
    """Gives an option for each prompt, or None if the model named none."""

    model: Model
    settings: Settings
    tally: Answers
    fell_back: set[Prompt] = field(default_factory=set)  # No sample voted on these.

    async def answer(self, prompts: Sequence[Prompt], types: Sequence[str]) -> list[int | None]:
        """Each prompt goes to the workflow of its question's type."""
        infer, places = self.settings.infer, defaultdict[str, list[int]](list)
        for at, name in enumerate(types):
            places[infer.by_type.get(TypeName(name), infer.workflow)].append(at)
        choices: dict[int, int | None] = {}
        for workflow, own in places.items():
            answered = await WORKFLOWS[workflow].answer(self, [prompts[at] for at in own])
            choices.update(zip(own, answered, strict=True))
        return [choices[at] for at in range(len(prompts))]

    async def direct(self, prompts: Sequence[Prompt]) -> list[int | None]:
        return [score.answer for score in await self.score(prompts)]

    async def reason(self, prompts: Sequence[Prompt]) -> list[int | None]:
        return await together(map(self._reason_and_vote, prompts))

    async def rotate(self, prompts: Sequence[Prompt]) -> list[int | None]:
        """With every rotation, each option stands at each letter once, so letter bias evens out."""
        plans = [(prompt, _list_shifts(prompt, self.settings.infer.orders)) for prompt in prompts]
        asked = [
            Prompt(prompt.context, prompt.question, prompt.options[by:] + prompt.options[:by])
            for prompt, shifts in plans
            for by in shifts
        ]
        scores, choices = iter(await self.score(asked)), []
        for prompt, shifts in plans:
            totals = [0.0] * len(prompt.options)
            for by in shifts:
                score = next(scores)
                for at, logprob in enumerate(() if score.answer is None else score.logprobs):
                    totals[(at + by) % len(totals)] += math.exp(logprob)
            choices.append(totals.index(max(totals)) if any(totals) else None)
        return choices

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        scores = await self.model.score(prompts)
        self.tally.letter_masses.extend(score.mass for score in scores if score.mass is not None)
        self.tally.bases.update(score.basis for score in scores)
        return scores

    async def _reason_and_vote(self, prompt: Prompt) -> int | None:
        task, max_tokens = render_reasoning_task(prompt), self.settings.infer.max_tokens
        replies = await sample_replies(self.model, prompt.context, task, max_tokens, self.settings)
        read = (read_reasoned_reply(reply.text, prompt.options) for reply in replies if reply.complete)
        counts = Counter(choice for choice in read if choice is not None)
        self.tally.votes += Votes(len(replies), len(replies) - counts.total())
        most = max(counts.values(), default=0)
        leaders = [at for at in range(len(prompt.options)) if counts[at] == most]
        if len(leaders) == 1:
            return leaders[0]
        [direct] = await self.score([prompt])
        if not counts:
            self.fell_back.add(prompt)
            return direct.answer
        self.tally.votes.ties += 1
        return max(leaders, key=direct.logprobs.__getitem__)


def _list_shifts(prompt: Prompt, most: int | None) -> list[int]:
    options = prompt.options
    count = 1 if names_others(options, prompt.question) else min(len(options), most or len(options))
    return [turn * len(options) // count for turn in range(count)]


def _count_rotations(settings: Settings) -> int:
    is_by_letter = settings.target.scoring == "letter"
    return min(_MEAN_OPTIONS, settings.infer.orders or _MEAN_OPTIONS) if is_by_letter else 1


def _count_traces(settings: Settings) -> int:
    return settings.replace_in("infer", workflow="best-of-n").infer.sampled


@dataclass(frozen=True)
class Workflow:
    """For estimates of time, a question takes `prompts`, and each costs `prompt_cost` of `direct`'s."""

    answer: Callable[[Answerer, Sequence[Prompt]], Awaitable[Sequence[int | None]]]
    prompts: Callable[[Settings], int] = lambda _: 1
    prompt_cost: int = 1
    writes_traces: bool = False

    def cost(self, settings: Settings) -> int:
        return self.prompts(settings) * self.prompt_cost


WORKFLOWS = {
    "direct": Workflow(Answerer.direct),
    "rotate": Workflow(Answerer.rotate, _count_rotations),
    "reason": Workflow(Answerer.reason, lambda settings: settings.infer.sampled, WRITING_COST),
    # Only the questions that no trace could answer come to this one's `answer`.
    "best-of-n": Workflow(Answerer.direct, _count_traces, WRITING_COST + _SCORING_COST, writes_traces=True),
}


def list_plain_workflows() -> list[str]:
    """Lists the workflows that the task's folder is answered with by default."""
    return [name for name, workflow in WORKFLOWS.items() if not workflow.writes_traces]


def read_story_questions(trial: corpus.Trial) -> StoryQuestions:
    story, questions = corpus.load_story(trial), load_questions(trial)
    if questions is None:
        raise trial.story().error(f"has no {corpus.LETTERED_FILE}; `explore questions` can write one")
    return story, questions


@dataclass(frozen=True)
class InferWorker(Worker):
    trials: Mapping[str, corpus.Trial]

    async def answer(self, story_id: str, run: Run, with_example: bool) -> Answers:
        story, questions = read_story_questions(self.trials[story_id])
        answers, workflow = Answers(), WORKFLOWS[self.settings.infer.workflow]
        shown = [self._order_options(story, entry) for entry in questions]
        with self.asking(run, STAGE, story.id) as stored:
            model = CountedModel(stored, answers.count)
            if workflow.writes_traces:
                pools = await together(self._sample_pool(model, story, *pair, with_example) for pair in shown)
                answers.candidates[story_id] = pools
                turns = [pool.render_turns() for pool in pools]
                traces = StoryTraces(render_steps(story), tuple(chain.from_iterable(turns)))
                run.store(STAGE, StoryTraces)[story.id] = traces
                shown = [pair for pair, own in zip(shown, turns, strict=True) if not any(own)]
            answerer, context = Answerer(model, self.settings, answers), render_story(story)
            prompts = [Prompt(context, entry.question, entry.options) for entry, _ in shown]
            choices = await answerer.answer(prompts, [first_group(entry) for entry, _ in shown])
        answers.predictions[story_id], answers.fell_back[story_id] = {}, []
        for (entry, letters), prompt, choice in zip(shown, prompts, choices, strict=True):
            answers.predictions[story_id][entry.id] = NO_LETTER if choice is None else letters[choice]
            if workflow.writes_traces or prompt in answerer.fell_back:
                answers.fell_back[story_id].append(entry.id)
        return answers

    async def _sample_pool(
        self, model: Model, story: Story, entry: ChoiceQuestion, letters: str, with_example: bool
    ) -> Candidates:
        texts = tuple(await sample_traces(model, story, entry, self.settings, with_example))
        answer = None if entry.answer is None else entry.right_option
        named = (story.id, story.text_hash(), entry.id)
        return Candidates(entry.question, answer, texts, (), *named, entry.options, letters)

    def _order_options(self, story: Story, entry: ChoiceQuestion) -> tuple[ChoiceQuestion, str]:
        """Returns the question as it is shown, and the letters that its options have in the file."""
        order = list(range(len(entry.options)))
        if not entry.lettered:  # Its answer is always in one place, which a model might happen to like.
            stream(self.settings.seed, story.id, entry.id, "exam").shuffle(order)
        return entry.reordered(order), "".join(LETTERS[at] for at in order)


@asynccontextmanager
async def open_infer_worker(
    stories: Path, given: Sequence[corpus.Trial], settings: Settings, progress: Progress
) -> AsyncIterator[InferWorker]:
    async with open_model(settings.target) as model:
        trials = {trial.id: trial for trial in given or find_test_trials(stories, settings.columns)}
        yield InferWorker([model], settings, progress, trials)
