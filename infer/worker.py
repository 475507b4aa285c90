"""Answers single stories' questions, in whichever process it finds itself."""

from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from explore.core.progress import Progress, together
from explore.core.seeds import stream
from explore.infer.candidates import Candidates
from explore.infer.trace_sampling import sample_traces, story_traces, turns_of
from explore.infer.workflows import WORKFLOWS, Answerer, Votes
from explore.models.backends import open_model
from explore.models.protocol import Basis, Model
from explore.models.wrappers import Counted
from explore.prompts.render import Prompt, render_story
from explore.questions.question import LETTERS
from explore.questions.question_file import load_questions
from explore.runner.worker import Worker
from explore.runs.run import Run
from explore.runs.trials import find_test_trials
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.story import ChoiceQuestion, Story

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
            model = Counted(stored, predicted.count)
            if WORKFLOWS[settings.infer.workflow].writes_traces:
                predicted.candidates = await together(
                    self._pool(model, story, *each, with_example) for each in shown
                )
                run.save_story_record(STAGE, story.id, story_traces(story, predicted.candidates))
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
    stories: Path, settings: Settings, progress: Progress
) -> AsyncIterator[InferWorker]:
    async with open_model(settings.target) as model:
        trials = {trial.id: trial for trial in find_test_trials(stories, settings.columns)}
        yield InferWorker([model], settings, progress, trials)
