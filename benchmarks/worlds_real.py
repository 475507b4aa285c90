"""A* against filter on whole stories, with a real model. The runs are kept in --work, so a rerun resumes."""

import argparse
import asyncio
from pathlib import Path
from statistics import fmean

from benchmarks.common import check, interval, paired
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.runs.run import Run
from explore.settings.schema import changed
from explore.worlds.stage import search_worlds


async def search(settings, budgets, work):
    """They take turns, so both have the same searches whenever it is stopped.

    A* changes stories more often, and so reads more tokens for a prompt.
    """
    for stories in range(1, settings.worlds.stories + 1):
        for strategy, budget in budgets.items():
            if len((run := Run(work / strategy)).story_ids()) < stories:
                own = changed(settings, "worlds", strategy=strategy, budget=budget, stories=stories)
                await search_worlds(own, run, Progress())
    results = {strategy: list(Run(work / strategy).results()) for strategy in budgets}
    return {strategy: found[: settings.worlds.stories] for strategy, found in results.items()}


def report(results):
    items = {name: {each.story.id: each.kept for each in found} for name, found in results.items()}
    for name, found in results.items():
        items[f"unsearched, in {name}'s mix"] = {result.story.id: result.unsearched for result in found}
    means = {
        name: {story: fmean(item.accuracy for item in own) for story, own in stories.items()}
        for name, stories in items.items()
    }
    print("| Stories | Questions | Tokens | Accuracy | astar minus this |")
    for name, stories in items.items():
        accuracy = ClusteredMean(
            (story, item.accuracy) for story, own in stories.items() for item in own
        ).share()
        tokens, gap = sum(each.tokens for each in results.get(name, ())), paired(means["astar"], means[name])
        print(f"| {name} | {accuracy.count} | {tokens:,} | {interval(accuracy)} | {interval(gap)} |")
    spent = {name: sum(each.tokens for each in found) for name, found in results.items()}
    return [
        check(spent["filter"] >= spent["astar"], "filter read as many tokens"),
        check(paired(means["astar"], means["filter"]).is_below(0), "A* beats filter"),
        check(fmean(means["astar"].values()) < 0.15, "kept stories under 15%"),
    ]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--stories", type=int, default=8)
    options.add_argument("--budget", type=int, default=120)
    options.add_argument("--filter-budget", type=int, default=180)
    options.add_argument("--seed", type=int, default=2027)
    options.add_argument("--config", default="granite")
    given = options.parse_args()
    flags = {"worlds.stories": given.stories, "worlds.people": 5, "worlds.actions": 4, "seed": given.seed}
    budgets = {"astar": given.budget, "filter": given.filter_budget}
    results = asyncio.run(search(load_settings(given.config, flags), budgets, given.work))
    raise SystemExit(not all(report(results)))
