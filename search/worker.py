"""Searches single stories into a run directory, in whichever process it finds itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from explore.core.errors import DataError
from explore.core.progress import Progress
from explore.models.backends import open_model
from explore.questions.corpus_index import CorpusIndex
from explore.runner.worker import Worker
from explore.runs.lineage import feedback_for
from explore.runs.run import Run
from explore.search.candidates import NO_EXPERIENCE, Candidate, Experience, candidates_of
from explore.search.objective import Prompting
from explore.search.story import best_answered, search_story
from explore.search.story_progress import StoryProgress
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

    run: Run
    earlier: Sequence[Run]
    index: CorpusIndex
    trained: frozenset[str]
    from_plain: bool

    async def vet(self, story_id: str) -> DataError | None:
        prepared = self._prepared(story_id)
        return prepared if isinstance(prepared, DataError) else None

    async def search(self, story_id: str, experience: Experience = NO_EXPERIENCE) -> DataError | None:
        if isinstance(prepared := self._prepared(story_id, experience), DataError):
            return prepared
        settings, run = self.settings, self.run

        story, candidates = prepared
        with run.replies(STAGE, story_id) as replies:
            prompts = settings.search.budget + self.from_plain * sum(each.slots > 0 for each in candidates)
            model = StoryProgress(self.cached(replies), self.progress, candidates, prompts)
            if self.from_plain:
                candidates = await best_answered(
                    story, candidates, model, settings.search.kept, settings.seed
                )
            prompting = Prompting(settings.target.scoring, self.models[0].identity.most_options)
            result = await search_story(
                story,
                candidates,
                model,
                settings.search,
                settings.seed,
                prompting=prompting,
                learned=experience.spreads,
            )
        run.save_result(replace(result, trained_on=story.text_hash() in self.trained))
        model.finish()
        return None

    def _prepared(
        self, story_id: str, experience: Experience = NO_EXPERIENCE
    ) -> tuple[Story, list[Candidate]] | DataError:
        try:
            story = self.index.story(story_id)
        except DataError as error:
            return error
        feedback = feedback_for(story, self.earlier)
        candidates = candidates_of(
            story,
            self.index,
            self.settings.search,
            self.settings.seed,
            feedback=feedback,
            experience=experience,
        )
        if any(candidate.slots for candidate in candidates):
            return story, candidates
        if story.given:
            return DataError(story.id, "", _NOTHING_GIVEN)
        cause = "has too few distractors that are surely wrong; try --allow-shortcuts, or add stories"
        return DataError(story.id, "sketch", cause)


@asynccontextmanager
async def open_search_worker(
    stories: Path,
    run: Run,
    earlier: Sequence[Run],
    trained: frozenset[str],
    from_plain: bool,
    settings: Settings,
    progress: Progress,
) -> AsyncIterator[SearchWorker]:
    async with open_model(settings.target) as model:
        index = CorpusIndex(find_trials_to_search(stories, settings.columns))
        yield SearchWorker([model], settings, progress, run, earlier, index, trained, from_plain)
