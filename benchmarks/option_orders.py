"""Fresh option orders in every epoch against one fixed order, with letters and real LLaMA-Factory.

The laptop's model cannot use letters at first. It learns to on drills whose answer stands in the story.
"""

import argparse
import asyncio
import tempfile
from pathlib import Path

from benchmarks.common import check, print_lead
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.core.stats import ClusteredMean
from explore.models.backends import open_model
from explore.prompts.render import Prompt, render_story
from explore.reports.blocks import percent
from explore.runs.run import Run
from explore.stories.story import Story
from explore.train.dataset import TrainingData
from explore.train.mix import Example, StoryExamples
from explore.train.stage import fine_tune

NAMES = ("Ana", "Ben", "Cy", "Dee", "Eli", "Fay", "Gus", "Ida")
FEELINGS = ("calm", "angry", "proud", "tired", "afraid", "lonely", "bored", "guilty", "glad", "ashamed")
TRAINED, TESTED, QUESTIONS, EPOCHS = 16, 60, 6, 4
STYLE = {"target.scoring": "letter", "target.answer_prefix": "", "target.spellings": ["a"]}


def drill(number, seed, options=4):
    """One sentence, and six questions about it."""
    rng = stream(seed, f"drill{number}")
    name, feeling = rng.choice(NAMES), rng.choice(FEELINGS)
    others = [each for each in FEELINGS if each != feeling]
    examples = (
        Example(
            str(at), f"How does {name} feel?", feeling, tuple(rng.sample(others, options - 1)), "published"
        )
        for at in range(QUESTIONS)
    )
    return StoryExamples(Story.of_text(f"drill{number}", f"{name} feels {feeling}."), tuple(examples))


async def marks(order, seed, rows, folder):
    """Setting the steps keeps the first epoch's rows for all of them."""
    length = {"num_train_epochs": EPOCHS} if order == "fresh" else {"max_steps": EPOCHS * TRAINED}
    arguments = {"learning_rate": 3e-4, "warmup_steps": 2, "save_strategy": "no", **length}
    # In either kind of row, a step has six questions.
    arguments["gradient_accumulation_steps"] = QUESTIONS if rows == "stock" else 1
    settings = load_settings(None, {**STYLE, "seed": seed, "train.rows": rows, "train.arguments": arguments})
    run = Run(folder / order)
    await fine_tune(run, TrainingData([drill(at, seed) for at in range(TRAINED)]), settings, Progress())
    tuned = load_settings("laptop", {**STYLE, "target.model": str(run.training.model)})
    found, rng = {}, stream(seed, "orders")
    async with open_model(tuned.target) as model:
        for each in (drill(TRAINED + at, seed) for at in range(TESTED)):
            for example in each.examples:
                options = tuple(shuffled((example.answer, *example.distractors), rng))
                [score] = await model.score([Prompt(render_story(each.story), example.question, options)])
                found[each.story.id, example.id] = options[score.choice] == example.answer
    return found


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seed", type=int, default=0, help="the first")
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--rows", choices=("shared", "stock"), default="stock")
    given, found = options.parse_args(), {"fixed": [], "fresh": []}
    for seed in range(given.seed, given.seed + given.seeds):
        with tempfile.TemporaryDirectory() as folder:
            for order, models in found.items():
                models.append(right := asyncio.run(marks(order, seed, given.rows, Path(folder))))
                accuracy = ClusteredMean((story, mark) for (story, _), mark in right.items()).share()
                print(f"seed {seed}, {order}: {percent(accuracy)} of {len(right)}, where chance is 25%")
    lead = print_lead("fresh minus fixed", found["fresh"], found["fixed"])
    raise SystemExit(not check(lead.is_above(0), "fresh orders do better"))
