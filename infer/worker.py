"""Answers single stories' questions, in whichever process it finds itself."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from explore.crews.worker import Worker
from explore.infer.candidates import Candidates
from explore.infer.tracing import sample_traces, submission_of, turns_of
from explore.infer.workflows import Answerer, Votes
from explore.models.loading import open_model
from explore.models.protocol import Model
from explore.models.wrappers import Counted
from explore.progress import Progress, together
from explore.prompts import Prompt, render_story
from explore.questions.question import LETTERS
from explore.questions.sheet import Entry, read_sheet
from explore.runs.run import Run
from explore.seeds import stream
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.story import Story

STAGE = "infer"
Paper = tuple[Story, list[Entry]]


@dataclass
class Script:
    """One story's answers, and what they took."""

    letters: dict[str, str] = field(default_factory=dict)
    votes: Votes = field(default_factory=Votes)
    letter_masses: list[float] = field(default_factory=list)
    # Under best-of-n. They have no scores yet, and `letters` has only the questions that no trace answers.
    candidates: list[Candidates] = field(default_factory=list)
    prompts: int = 0
    tokens: int = 0

    def count(self, prompts: int, tokens: int) -> None:
        self.prompts += prompts
        self.tokens += tokens


def read_paper(trial: corpus.Trial) -> Paper:
    story, sheet = corpus.load_story(trial), trial.questions()
    if sheet is None:
        raise trial.story().error(f"has no {corpus.LETTERED_FILE}; `explore questions` can write one")
    return story, read_sheet(sheet, None)


@dataclass(frozen=True)
class Sitting(Worker):
    trials: Mapping[str, corpus.Trial]

    async def answer(self, story_id: str, run: Run) -> Script:
        (story, sheet), script, settings = read_paper(self.trials[story_id]), Script(), self.settings
        orders = [self._order(story, entry) for entry in sheet]
        shown = [
            (entry.reordered(order), "".join(LETTERS[at] for at in order))
            for entry, order in zip(sheet, orders, strict=True)
        ]
        with self.asking(run, STAGE, story.id) as stored:
            model = Counted(stored, script.count)
            if settings.infer.workflow == "best-of-n":
                script.candidates = await together(self._pool(model, story, *each) for each in shown)
                run.save_story_record(STAGE, story.id, submission_of(story, script.candidates))
                shown = [
                    each
                    for each, pool in zip(shown, script.candidates, strict=True)
                    if not any(turns_of(pool))
                ]
            answerer = Answerer(model, settings.infer, settings.seed, script.votes, script.letter_masses)
            context = render_story(story)
            choices = await answerer.answer(
                [Prompt(context, entry.question, entry.options) for entry, _ in shown]
            )
        script.letters = {
            entry.id: letters[choice] for (entry, letters), choice in zip(shown, choices, strict=True)
        }
        return script

    async def _pool(self, model: Model, story: Story, entry: Entry, letters: str) -> Candidates:
        texts = tuple(await sample_traces(model, story, entry, self.settings))
        answer = None if entry.answer is None else entry.options[entry.answer]
        named = (story.id, story.text_hash(), entry.id)
        return Candidates(entry.question, answer, texts, (), *named, entry.options, letters)

    def _order(self, story: Story, entry: Entry) -> list[int]:
        """An unlettered sheet lists the answer first, which a model that likes `a` would profit from."""
        order = list(range(len(entry.options)))
        if not entry.lettered:
            stream(self.settings.seed, story.id, entry.id, "exam").shuffle(order)
        return order


@asynccontextmanager
async def open_sitting(stories: Path, settings: Settings, progress: Progress) -> AsyncIterator[Sitting]:
    async with open_model(settings.target) as model:
        trials = {trial.id: trial for trial in corpus.find_trials(stories, ["test"])}
        yield Sitting([model], settings, progress, trials)
