"""Every strategy at one budget against a real model: by default the laptop profile's, with cloze."""

import asyncio
import math
import sys
from collections import defaultdict
from statistics import fmean

from benchmarks.common import interval, paired, search_parser, spread_stories
from explore.config import load_settings
from explore.models.loading import open_model
from explore.search.drafts import drafts_of
from explore.search.story import STRATEGIES, search_story
from explore.stats import Tally


async def measure(stories, library, settings):
    """Strategies take turns on each story, so that they share the model's work on it."""
    items = defaultdict(dict)
    async with open_model(settings.target) as model:
        for story in stories:
            drafts = drafts_of(story, library, settings.search, settings.seed)
            for strategy in STRATEGIES:
                search = settings.search.model_copy(update={"strategy": strategy})
                result = await search_story(story, drafts, model, search, settings.seed)
                items[strategy][story.id] = result.kept
            items["ordinary"][story.id] = result.ordinary
            print(f"{story.id} done", file=sys.stderr, flush=True)
    return items


def report(items):
    def tally(name, value):
        return Tally((story, value(item)) for story, kept in items[name].items() for item in kept)

    def log_p(name):
        return {
            story: fmean(math.log10(item.p_correct) for item in kept) for story, kept in items[name].items()
        }

    print("| Items | Count | Chance | Accuracy | p_correct | log10 p_correct | astar minus this |")
    print("|---|---|---|---|---|---|---|")
    for name in ("ordinary", "random", "filter", "greedy", "astar"):
        accuracy = tally(name, lambda item: item.accuracy).share()
        cells = [
            str(accuracy.count),
            f"{tally(name, lambda item: 1 / len(item.options)).mean().mean:.3f}",
            interval(accuracy),
            interval(tally(name, lambda item: item.p_correct).mean(), 4),
            interval(Tally(log_p(name).items()).mean(), 2),
            interval(paired(log_p("astar"), log_p(name)), 2) if name != "astar" else "",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def main():
    options = search_parser(__doc__, stories=20)
    options.add_argument("--budget", type=int, default=50)
    options.add_argument("--target")
    arguments = options.parse_args()
    flags = {"search.budget": arguments.budget, "target.model": arguments.target, "seed": arguments.seed}
    settings = load_settings(None, flags | {"search.shortcut_proof": arguments.shortcut_proof})
    target = settings.target
    stories, library = spread_stories(arguments.corpus, arguments.stories)
    print(f"{target.model}, {target.scoring}, {len(stories)} stories, budget {arguments.budget}")
    report(asyncio.run(measure(stories, library, settings)))


if __name__ == "__main__":
    main()
