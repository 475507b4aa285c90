"""A* against filter at one budget, on whole stories and a real model: by default the laptop profile's."""

import argparse
import asyncio
import sys
from collections import defaultdict
from statistics import fmean

from benchmarks.common import interval, paired
from explore.config.loading import load_settings
from explore.core.stats import ClusteredMean
from explore.models.backends import open_model
from explore.settings.schema import changed
from explore.worlds.stage import search_world, usable_settings

FIGURES = ("accuracy", "p_correct")


async def measure(settings):
    """Both strategies get the same setting for each search."""
    items, places = defaultdict(dict), usable_settings(settings.worlds)
    async with open_model(settings.target) as model:
        for name in (f"world{at + 1}" for at in range(settings.worlds.stories)):
            for strategy in ("filter", "astar"):
                result, _ = await search_world(
                    name, places, model, changed(settings, "worlds", strategy=strategy)
                )
                items["random"][name], items[strategy][name] = result.ordinary, result.kept
            print(f"{name} done", file=sys.stderr, flush=True)
    return items


def report(items):
    def by_story(name, figure):
        return {story: fmean(getattr(each, figure) for each in kept) for story, kept in items[name].items()}

    print("| Stories | Questions | Accuracy | p_correct | astar minus this: accuracy | p_correct |")
    for name, stories in items.items():
        accuracy, p_correct = (
            ClusteredMean((story, getattr(each, figure)) for story, kept in stories.items() for each in kept)
            for figure in FIGURES
        )
        gaps = [interval(paired(by_story("astar", figure), by_story(name, figure))) for figure in FIGURES]
        cells = (
            name,
            str(accuracy.share().count),
            interval(accuracy.share()),
            interval(p_correct.mean()),
            *(gaps if name != "astar" else ["", ""]),
        )
        print(f"| {' | '.join(cells)} |")


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--stories", type=int, default=20)
    options.add_argument("--budget", type=int, default=200)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--target")
    given = options.parse_args()
    flags = {"worlds.stories": given.stories, "worlds.budget": given.budget, "target.model": given.target}
    report(asyncio.run(measure(load_settings(None, flags | {"seed": given.seed}))))


if __name__ == "__main__":
    main()
