"""Measures a kept item's question with DynToM's own distractors, to set beside the searched ones."""

from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.models.protocol import Scorer
from explore.models.wrappers import Cached, Counted
from explore.prompts.render import render_story
from explore.questions.types import published_distractors, questions_of
from explore.runner.worker import open_searched
from explore.runs.measuring import measured
from explore.runs.records import Item, Option
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.stories.story import Story


async def with_published(run: Run, settings: Settings, progress: Progress) -> list[tuple[Item, Item]]:
    """The first story's questions, each as published and as kept."""
    result, pairs = next(run.results()), []
    async with open_searched(run, settings) as target:
        progress.start(len(result.kept), 0, "published forms")
        with run.locked(), run.replies("published", result.story.id) as replies:
            model = Cached(Counted(target, progress.count), replies)
            for item in result.kept:
                pairs.append((await _as_published(item, result.story, model, settings.seed), item))
                progress.finish_one()
    return pairs


async def _as_published(item: Item, story: Story, model: Scorer, seed: int) -> Item:
    """In as many orders as the item was confirmed in."""
    question = next(each for each in questions_of(story, [item.type]) if each.id == item.id)
    rng, right = stream(seed, story.id, item.id, "as published"), Option(question.answer, "answer", 0)
    wrong = [Option(each.text, each.kind, 0) for each in published_distractors(story, question, seed)]
    options = tuple(shuffled([right, *wrong], rng))
    twin = Item(
        item.id, item.type, item.state, item.scenario, item.question, options, options.index(right), ()
    )
    return await measured(twin, render_story(story), len(item.choices), model, rng)
