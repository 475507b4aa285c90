"""What a search would take, without asking the target."""

from collections.abc import Iterator
from itertools import islice

from explore.core.errors import DataError
from explore.prompts.render import Prompt, render_story, with_options
from explore.questions.choices import ANSWER
from explore.questions.corpus_index import CorpusIndex
from explore.runner.cost import Cost, from_sample
from explore.runs.run import Run
from explore.search.candidates import candidates_of
from explore.search.stage import SearchJob, trials_in_order
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.story import Story


def search_cost(job: SearchJob, settings: Settings, run: Run) -> dict[str, Cost]:
    """For the stories that `run` still lacks, if each uses its whole budget."""
    (trials, _), searched = trials_in_order(job, settings), set(run.story_ids())
    index, errors = CorpusIndex(trials), list[DataError]()

    def usable() -> Iterator[Story]:
        for trial in trials:
            try:
                yield index.story(trial.id)
            except DataError as error:
                errors.append(error)

    if not (wanted := [story.id for story in islice(usable(), settings.limit)]):
        raise corpus.nothing_usable(job.stories, errors)
    waiting = [story_id for story_id in wanted if story_id not in searched]
    cost = from_sample(waiting, lambda story_id: _story_cost(index.story(story_id), index, settings))
    return {f"Searching {len(waiting):,} of {len(wanted):,} stories": cost}


def _story_cost(story: Story, index: CorpusIndex, settings: Settings) -> Cost:
    items = [
        with_options(
            Prompt(
                "", each.question.text, tuple(each.options.texts[at] for at in (*range(each.slots), ANSWER))
            )
        )
        for each in candidates_of(story, index, settings.search, settings.seed)
        if each.slots
    ]
    budget = settings.search.budget
    return Cost.of(render_story(story), [items[at * len(items) // budget] for at in range(budget) if items])
