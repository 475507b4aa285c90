"""Asks a story's kept items again with the scenario's number, to show what their references do."""

from dataclasses import replace

from explore.core.seeds import stream
from explore.models.wrappers import Cached
from explore.prompts.render import render_story
from explore.questions.types import questions_by_id
from explore.runner.worker import open_searched
from explore.runs.measuring import fresh_orders, measured
from explore.runs.records import Item, StoryResult
from explore.runs.run import Run
from explore.search.worker import STAGE
from explore.settings.schema import Settings


async def kept_by_number(run: Run, result: StoryResult, settings: Settings) -> list[Item]:
    """Each has the options of its kept item. No prompt of the search chose an item in this wording."""
    story, context, items = result.story, render_story(result.story), []
    questions = questions_by_id(story)
    async with open_searched(run, settings) as target:
        with run.replies(STAGE, story.id) as replies:
            for item in result.kept:
                if item.reference:
                    item = replace(item, question=questions[item.id].text, reference=None)
                    rng = stream(settings.seed, item.id)
                    orders = fresh_orders(item, context, len(item.choices), rng, lambda _: False)
                    item = await measured(item, orders, context, Cached(target, replies))
                items.append(item)
    return items
