"""Trains on random worlds. Unlike `worlds search --strategy random`, it does not measure them first."""

import argparse
import asyncio
from pathlib import Path

from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.runs.run import Run
from explore.stories.story import Story
from explore.train.dataset import TrainingData
from explore.train.mix import Example, StoryExamples
from explore.train.proved import paraphrase_examples
from explore.train.stage import fine_tune
from explore.worlds.paraphrase import paraphrase_story
from explore.worlds.stage import draw_question_set, find_usable_settings


def examples(name, places, settings, is_easy):
    asked = draw_question_set(name, places, settings.worlds, settings.seed)
    own = [
        Example(item.id, each.text, each.answer, each.rivals, "worlds")
        for item, each in zip(asked.items, asked.questions, strict=True)
    ]
    parts = [(Story.of_text(name, asked.text), own)]
    if settings.train.paraphrase:
        parts = paraphrase_examples(name, own, paraphrase_story(asked, stream(settings.seed, name), is_easy))
    return [StoryExamples(story, tuple(each)) for story, each in parts]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--config", default=str(Path(__file__).with_suffix(".yaml")))
    options.add_argument("--model", help="to start from")
    options.add_argument("--stories", type=int)
    options.add_argument("--seed", type=int)
    options.add_argument("--easy", action="store_true", help="no asides and no counterfactuals")
    given = options.parse_args()
    flags = {"train.model": given.model, "worlds.stories": given.stories, "seed": given.seed}
    settings = load_settings(given.config, flags)
    places = find_usable_settings(settings.worlds)
    by_story = [
        each
        for at in range(settings.worlds.stories)
        for each in examples(f"world{at + 1}", places, settings, given.easy)
    ]
    asyncio.run(fine_tune(Run(given.work), TrainingData(by_story), settings, Progress()))
