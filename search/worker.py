"""Searches single stories into a run directory, in whichever process it finds itself, and shows progress."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from explore.core.errors import DataError
from explore.core.progress import Progress, watching_batch
from explore.core.seeds import stream
from explore.models.backends import open_model
from explore.models.protocol import Score, Scorer
from explore.models.wrappers import CachedModel
from explore.prompts.render import Prompt, render_story
from explore.questions.blind_model import CorpusIndex
from explore.questions.types import questions_by_id
from explore.runner.pool import Worker, open_searched
from explore.runs.lineage import feedback_for
from explore.runs.measuring import draw_fresh_orders, measure_item
from explore.runs.records import Item, StoryResult
from explore.runs.run import Run
from explore.search.candidates import Candidate, estimate_tokens, list_candidates
from explore.search.experience import NO_EXPERIENCE, Experience
from explore.search.objective import Prompting
from explore.search.story import find_best_answered, search_story
from explore.settings.schema import Settings
from explore.stories.corpus import find_trials_to_search
from explore.stories.story import Story

STAGE = "search"
_NOTHING_GIVEN = (
    "has no question that can be searched. One needs three options that stand alone, and a key that no judge "
    "has ruled against. To add an option to questions of two, set search.options to 3"
)


@dataclass(frozen=True)
class SearchWorker(Worker):
    """A story that cannot be used comes back as the reason. The judges of `earlier` runs give feedback.

    `trained` has the text hashes of the stories that the target was trained on.
    """

    index: CorpusIndex
    run: Run
    earlier: Sequence[Run]
    trained: frozenset[str]
    from_plain: bool

    async def vet(self, story_id: str) -> DataError | None:
        prepared = self._prepare(story_id, NO_EXPERIENCE)
        return prepared if isinstance(prepared, DataError) else None

    async def search(self, story_id: str, experience: Experience) -> DataError | None:
        if isinstance(prepared := self._prepare(story_id, experience), DataError):
            return prepared
        story, candidates = prepared
        settings, seed = self.settings.search, self.settings.seed
        prompting = Prompting(self.settings.target.scoring, self.models[0].identity.most_options)
        plain_prompts = sum(candidate.slots > 0 for candidate in candidates) if self.from_plain else 0
        with self.run.replies(STAGE, story_id) as replies:
            budget = settings.budget + plain_prompts
            model = StoryProgress(self.cached(replies), self.progress, candidates, budget)
            if self.from_plain:
                candidates = await find_best_answered(story, candidates, model, settings.kept, seed)
            result = await search_story(
                story, candidates, model, settings, seed, prompting=prompting, learned=experience.spreads
            )
        trained_on, is_tuned = story.text_hash() in self.trained, bool(self.trained)
        self.run.results[story_id] = replace(result, trained_on=trained_on, target_is_tuned=is_tuned)
        model.show(0)  # The stage counts a finished story itself.
        return None

    def _prepare(self, story_id: str, experience: Experience) -> tuple[Story, list[Candidate]] | DataError:
        try:
            story = self.index.story(story_id)
        except DataError as error:
            return error
        settings, feedback = self.settings, feedback_for(story, self.earlier)
        candidates = list_candidates(
            story, self.index, settings.search, settings.seed, feedback=feedback, experience=experience
        )
        if any(candidate.slots for candidate in candidates):
            return story, candidates
        if story.given:
            return DataError(story.id, "", _NOTHING_GIVEN)
        cause = "has too few distractors that are surely wrong; try --allow-shortcuts, or add stories"
        return DataError(story.id, "sketch", cause)


@asynccontextmanager
async def open_search_worker(
    paths: Sequence[Path], make_worker: Callable[..., SearchWorker], settings: Settings, progress: Progress
) -> AsyncIterator[SearchWorker]:
    async with open_model(settings.target) as model:
        index = CorpusIndex(
            [trial for path in paths for trial in find_trials_to_search(path, settings.columns)]
        )
        yield make_worker([model], settings, progress, index)


async def ask_kept_by_number(run: Run, result: StoryResult, settings: Settings) -> list[Item]:
    """Asks the kept items again by their scenario's number, in a wording that chose no item."""
    story, context, items = result.story, render_story(result.story), []
    questions = questions_by_id(story)
    async with open_searched(run, settings) as target:
        with run.replies(STAGE, story.id) as replies:
            for item in result.kept:
                if item.reference:
                    item = replace(item, question=questions[item.id].text, reference=None)
                    rng = stream(settings.seed, item.id)
                    orders = draw_fresh_orders(item, context, len(item.choices), rng, lambda _: False)
                    item = await measure_item(item, orders, context, CachedModel(target, replies))
                items.append(item)
    return items


class StoryProgress:
    """Turns a story's prompts into progress, even while a slow model is part-way through a batch.

    The share that is done goes by tokens, since reading the story takes as long as ten prompts.
    """

    def __init__(
        self, model: Scorer, progress: Progress, candidates: Sequence[Candidate], budget: int
    ) -> None:
        self._model, self._progress, self._left = model, progress, budget
        self._usual = fmean(
            candidate.usual_tokens(next(iter(candidate.references), None))
            for candidate in candidates
            if candidate.slots
        )
        self._spent = self._shown = 0.0

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        size = sum(estimate_tokens(prompt.question, prompt.options) for prompt in prompts)
        size += 0 if self._spent else estimate_tokens(prompts[0].context, ())
        self._left -= len(prompts)
        whole, counted = self._spent + size + self._left * self._usual, 0

        def advance(share: float, tokens: int) -> None:
            nonlocal counted
            self._progress.count(0, tokens - counted)
            counted = tokens
            self.show(max(self._shown, (self._spent + share * size) / whole))

        with watching_batch(advance):
            scores = await self._model.score(prompts)
        advance(1, sum(score.tokens for score in scores))
        self._progress.count(len(scores), 0)
        self._spent += size
        return scores

    def show(self, share: float) -> None:
        self._progress.done += share - self._shown
        self._shown = share
