"""The strategies against a SIMULATED target with letter bias and noise, keeping 10 items a story.

The figure is the kept items' true p_correct, averaged over orders, which only a simulation can know.
"""

import asyncio
import sys
from statistics import fmean

from benchmarks.common import check, interval, paired, search_parser, spread_stories
from explore.prompts import render_story
from explore.search.drafts import drafts_of
from explore.search.story import search_story
from explore.settings import SearchSettings
from explore.stats import Tally
from tests.simulated import SimulatedTarget

BUDGETS = (100, 200, 500, 2000)
TARGETS = {"independent options": 0.0, "options that interact": 1.0}


def hardness(jobs, strategy, budget, interaction, seed):
    settings = SearchSettings(strategy=strategy, budget=budget, keep=10)
    by_story = {}
    for number, (story, drafts) in enumerate(jobs):
        # Each story meets a target of its own, so that no one draw of the letter bias decides the result.
        target = SimulatedTarget(seed=1000 * (seed + 1) + number, interaction=interaction).learn(story)
        result = asyncio.run(search_story(story, drafts, target, settings, seed))
        by_story[story.id] = fmean(
            target.true_p(render_story(story), item.question, [option.text for option in item.options])
            for item in result.kept
        )
    return by_story


def compare(jobs, name, interaction, seed):
    print(f"\nSimulated target, {name}; {len(jobs)} stories; true p_correct of kept items (95% by story)")
    print(f"random: {interval(Tally(hardness(jobs, 'random', 100, interaction, seed).items()).mean())}")
    print("| Budget | astar | greedy | filter | astar - greedy |\n|---|---|---|---|---|")
    found = {}
    for budget in BUDGETS:
        found[budget] = {
            s: hardness(jobs, s, budget, interaction, seed) for s in ("astar", "greedy", "filter")
        }
        cells = [interval(Tally(each.items()).mean()) for each in found[budget].values()]
        gain = paired(found[budget]["astar"], found[budget]["greedy"])
        print(f"| {budget} | {' | '.join(cells)} | {interval(gain, 4)} |", flush=True)
    lead = paired(found[200]["astar"], found[2000]["filter"])
    return [
        check(lead.mean <= 0, f"astar with 200 is as hard as filter with 2,000: {interval(lead)}"),
        check(
            all(paired(f["astar"], f["greedy"]).mean <= 0 for f in found.values()), "never worse than greedy"
        ),
    ]


def main():
    arguments = search_parser(__doc__, stories=60).parse_args()
    stories, library = spread_stories(arguments.corpus, arguments.stories)
    settings = SearchSettings(shortcut_proof=arguments.shortcut_proof)
    jobs = [(story, drafts_of(story, library, settings, arguments.seed)) for story in stories]
    results = [met for name, size in TARGETS.items() for met in compare(jobs, name, size, arguments.seed)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
