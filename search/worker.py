"""Searches single stories into a run directory, in whichever process it finds itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from explore.crews.worker import Worker
from explore.errors import DataError
from explore.models.loading import open_model
from explore.models.wrappers import Cached, Counted
from explore.progress import Progress
from explore.questions.library import Library
from explore.runs.lineage import lessons_for
from explore.runs.run import Run
from explore.search.drafts import Draft, drafts_of
from explore.search.story import search_story
from explore.settings import Settings
from explore.stories.corpus import find_trials
from explore.stories.story import Story

STAGE = "search"


@dataclass(frozen=True)
class Brief:
    """`earlier` are the runs whose judges' findings apply. All paths are absolute."""

    stories: Path
    run: Run
    earlier: Sequence[Run]

    @asynccontextmanager
    async def open(self, settings: Settings, progress: Progress) -> AsyncIterator["Searcher"]:
        async with open_model(settings.target) as model:
            yield Searcher([model], settings, progress, self, Library(find_trials(self.stories, ["train"])))


@dataclass(frozen=True)
class Searcher(Worker):
    """A story that cannot be used comes back as the reason."""

    brief: Brief
    library: Library

    async def vet(self, story_id: str) -> DataError | None:
        prepared = self._prepared(story_id)
        return prepared if isinstance(prepared, DataError) else None

    async def search(self, story_id: str) -> DataError | None:
        if isinstance(prepared := self._prepared(story_id), DataError):
            return prepared
        settings, progress, run = self.settings, self.progress, self.brief.run

        def count(prompts: int, tokens: int) -> None:
            progress.count(prompts, tokens)
            progress.done += prompts / settings.search.budget

        with run.replies(STAGE, story_id) as replies:
            model = Counted(Cached(self.models[0], replies), count)
            result = await search_story(*prepared, model, settings.search, settings.seed)
        run.save_result(result)
        progress.done -= result.prompts / settings.search.budget
        return None

    def _prepared(self, story_id: str) -> tuple[Story, list[Draft]] | DataError:
        try:
            story = self.library.story(story_id)
        except DataError as error:
            return error
        lessons = lessons_for(story, self.brief.earlier)
        drafts = drafts_of(story, self.library, self.settings.search, self.settings.seed, lessons)
        if any(draft.first_fill for draft in drafts):
            return story, drafts
        cause = "has too few distractors; lower search.options, add stories or --allow-shortcuts"
        return DataError(story.id, "sketch", cause)
