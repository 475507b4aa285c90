"""A* against filter on whole stories, with a real model. The runs are kept in --work, so a rerun resumes."""

import argparse
import asyncio
import operator
from pathlib import Path

from benchmarks.common import check, interval
from explore.config.loading import load_settings
from explore.core.progress import Progress
from explore.core.stats import ClusteredMean
from explore.runs.run import Run
from explore.worlds.stage import search_worlds


async def search(settings, budgets, work):
    """They take turns, so both have the same searches whenever it is stopped.

    A* changes stories more often, and so reads more tokens for a prompt.
    """
    for stories in range(1, settings.worlds.stories + 1):
        for strategy, budget in budgets.items():
            if len((run := Run(work / strategy)).results) < stories:
                own = settings.replace_in("worlds", strategy=strategy, budget=budget, stories=stories)
                await search_worlds(own, run, Progress())
    results = {strategy: list(Run(work / strategy).results.values()) for strategy in budgets}
    return {strategy: found[: settings.worlds.stories] for strategy, found in results.items()}


def tally(found, side):
    return ClusteredMean(
        (result.story.id, item.accuracy) for result in found for item in getattr(result, side)
    )


def gap(first, second):
    return ClusteredMean.jointly(operator.sub, first, second).within(-1, 1)


def report(results):
    """Every figure is from the plain text, which chose nothing. Tokens are those of all prompts."""
    kept = {name: tally(found, "kept") for name, found in results.items()}
    spent = {name: sum(result.tokens for result in found) for name, found in results.items()}
    print("| Strategy | Questions | Tokens | Kept | Unsearched | Kept minus unsearched |")
    effects = {}
    for name, found in results.items():
        accuracy, unsearched = kept[name].share(), tally(found, "unsearched")
        effects[name] = gap(kept[name], unsearched)
        figures = " | ".join(map(interval, (accuracy, unsearched.share(), effects[name])))
        print(f"| {name} | {accuracy.count} | {spent[name]:,} | {figures} |")
    print(f"astar minus filter: {interval(lead := gap(kept['astar'], kept['filter']))}")
    return [
        check(spent["filter"] >= spent["astar"], "filter read as many tokens"),
        check(effects["astar"].is_below(0), "A* beats unsearched questions"),
        check(lead.is_below(0), "A* beats filter"),
        check(kept["astar"].share().mean < 0.15, "kept stories under 15%"),
    ]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--work", type=Path, required=True)
    options.add_argument("--stories", type=int, default=8)
    options.add_argument("--budget", type=int, default=120)
    options.add_argument("--filter-budget", type=int, default=244)
    options.add_argument("--seed", type=int, default=2027)
    options.add_argument("--config", default="granite")
    given = options.parse_args()
    flags = {"worlds.stories": given.stories, "worlds.people": 5, "worlds.actions": 4, "seed": given.seed}
    budgets = {"astar": given.budget, "filter": given.filter_budget}
    results = asyncio.run(search(load_settings(given.config, flags), budgets, given.work))
    raise SystemExit(not all(report(results)))
