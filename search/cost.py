"""What a search would take. A few stories are searched against a stand-in that only counts the prompts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from explore.core.errors import DataError
from explore.core.seeds import stream
from explore.models.protocol import Score
from explore.prompts.render import Prompt, render_options, render_story
from explore.questions.blind_model import CorpusIndex
from explore.runner.cost import Cost, mean_cost, sample_evenly
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.search.candidates import candidates_of
from explore.search.objective import Prompting
from explore.search.stage import SearchJob, trials_in_order
from explore.search.story import search_story
from explore.settings.schema import Settings
from explore.stories import corpus


@dataclass
class _PromptCounter:
    rng: random.Random
    tasks: list[str] = field(default_factory=list)

    async def score(self, prompts: Sequence[Prompt]) -> list[Score]:
        self.tasks += map(render_options, prompts)
        logits = ([self.rng.gauss() for _ in prompt.options] for prompt in prompts)
        return [Score.of(values, tokens=0, are_logprobs=False) for values in logits]


async def estimate_search(job: SearchJob, settings: Settings, run: Run) -> dict[str, Cost]:
    """The cost of the stories that `run` still lacks."""
    trials, _ = trials_in_order(job, settings)
    index, errors = CorpusIndex(trials), list[DataError]()

    def usable_ids() -> Iterator[str]:
        for trial in trials:
            try:
                yield index.story(trial.id).id
            except DataError as error:
                errors.append(error)

    if not (wanted := list(islice(usable_ids(), settings.limit))):
        raise corpus.nothing_usable_error(job.stories, errors)
    waiting = [story_id for story_id in wanted if story_id not in run.results]
    cost, _ = await search_sample(waiting, index, settings)
    return {f"Searching {len(waiting):,} of {len(wanted):,} stories": cost * len(waiting)}


async def search_sample(
    story_ids: Sequence[str], index: CorpusIndex, settings: Settings
) -> tuple[Cost, list[StoryResult]]:
    """Returns the mean cost of a story, and results whose items are typical in all but their scores."""
    costs, results, prompting = [], [], Prompting(settings.target.scoring)
    for story in map(index.story, sample_evenly(story_ids)):
        candidates = candidates_of(story, index, settings.search, settings.seed)
        counter = _PromptCounter(stream(settings.seed, story.id, "cost"))
        if any(candidate.slots for candidate in candidates):
            results.append(
                await search_story(
                    story, candidates, counter, settings.search, settings.seed, prompting=prompting
                )
            )
        costs.append(Cost.of(render_story(story), counter.tasks))
    return mean_cost(costs), results
