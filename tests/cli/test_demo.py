import asyncio
import re
from itertools import pairwise
from statistics import fmean

import pytest

from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.models.backends import open_model
from explore.prompts.render import Prompt, render_story
from explore.runs.run import Run
from explore.search.candidates import list_candidates
from explore.search.worker import StoryProgress
from tests.cli.support import explore


def test_the_demo_sets_kept_items_against_unsearched_ones(server, run, monkeypatch):
    monkeypatch.setattr("explore.cli.console.out.width", 600)
    shown = explore("demo", "--target", server.url, "--run", run).stdout
    result = next(iter(Run(run).results.values()))
    [item] = [each for each in result.kept if f"Searched: {each.question}" in shown]
    assert (
        f"Plain:    What is the {item.state} of {result.story.main_character} in scenario {item.scenario}?"
        in shown
    )
    for option in item.options:
        assert re.search(rf"{re.escape(option.text)}( \(right\))? +\d+% +{option.p:.0%}", shown)
    for name, items in (("unsearched", result.unsearched), ("searched", result.kept)):
        assert re.search(rf"\b{name} +5 +\d+% +{fmean(each.accuracy for each in items):.0%}", shown)
    assert re.search(r"plain +5 +\d+% +\d+%", shown)
    assert {item.id for item in result.kept} == {item.id for item in result.unsearched}
    asked = len(server.about_stories)
    assert explore("demo", "--target", server.url, "--run", run).stdout == shown
    assert len(server.about_stories) == asked


@pytest.mark.model
def test_progress_moves_while_the_story_is_being_read(story, corpus_index):
    seen = []

    class Watched(Progress):
        def count(self, prompts, tokens):
            super().count(prompts, tokens)
            seen.append((self.done, self.tokens))

    async def score(settings):
        async with open_model(settings.target) as model:
            metered = StoryProgress(
                model, Watched(), list_candidates(story, corpus_index, settings.search, 0), budget=1
            )
            return await metered.score([Prompt(render_story(story)[:600], "Who?", ("Ann", "Bob"))])

    [scored] = asyncio.run(score(load_settings("laptop", {})))
    steps = [later[0] - earlier[0] for earlier, later in pairwise(seen)]
    assert min(steps) >= 0 and max(steps) < 0.05
    assert seen[-1] == (pytest.approx(1), scored.tokens)
