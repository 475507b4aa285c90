"""A* against greedy at equal tokens, and against filter at five times as many, on a real model.

Replies are stored, so a rerun resumes. Every strategy's items are scored afresh, in their own wording.
"""

import asyncio
import sys
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from benchmarks import strategies
from benchmarks.common import chosen_stories, search_parser
from explore.config.loading import load_settings
from explore.core.seeds import stream
from explore.models.backends import open_model, resolve_model
from explore.models.wrappers import CachedModel
from explore.prompts.render import render_story
from explore.questions.choices import ANSWER
from explore.runs.reply_cache import open_replies
from explore.search.objective import Objective

ORDERS = 4


async def measure(stories, corpus_index, settings, folder):
    settings = settings.replace(target=await resolve_model(settings.target))
    async with open_model(settings.target) as backend:

        @contextmanager
        def open_target(story, _):
            async def figures_of(item):
                """The same item gets the same orders, whichever strategy found it."""
                question, options = strategies.as_kept(item)
                objective = Objective(model, render_story(story), ORDERS, stream(0, question, *options))
                replies = await objective.put(objective.pose_for_report(item, ORDERS))
                accuracy = fmean(reply.query.order[reply.score.choice] == ANSWER for reply in replies)
                return accuracy, fmean(reply.p_correct for reply in replies)

            print(story.id, file=sys.stderr, flush=True)
            with open_replies(folder / f"{story.id}.jsonl") as replies:
                yield (model := CachedModel(backend, replies)), figures_of

        return await strategies.measure(stories, corpus_index, settings, open_target)


def main():
    options = search_parser(__doc__, stories=20)
    options.add_argument("--budget", type=int, default=100)
    options.add_argument("--config")
    options.add_argument("--target")
    options.add_argument("--replies", type=Path, required=True, help="a folder for this one model's replies")
    arguments = options.parse_args()
    flags = {"search.budget": arguments.budget, "search.shortcut_proof": arguments.shortcut_proof}
    settings = load_settings(
        arguments.config, flags | {"seed": arguments.seed, "target.model": arguments.target}
    )
    print(f"{settings.target.model}, {arguments.stories} stories, budget {arguments.budget}")
    figures = asyncio.run(measure(*chosen_stories(arguments), settings, arguments.replies))
    sys.exit(not all(strategies.report(figures)))


if __name__ == "__main__":
    main()
