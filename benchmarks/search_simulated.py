"""The strategies against the SIMULATED target that is fitted to the reference model, compared by tokens.

The figures are the kept items' true ones, over all orders, which only a simulation can know. Each strategy
keeps its own set free of shortcuts, as in a real search.
"""

import asyncio
import sys
from collections import defaultdict
from statistics import fmean

from benchmarks import strategies
from benchmarks.common import check, chosen_stories, interval, paired, search_parser
from explore.core.stats import ClusteredMean
from explore.questions.balance import Balance
from explore.search.candidates import candidates_of
from explore.search.waves import waves_of
from explore.settings.schema import SearchSettings, Settings
from tests.fitted import FittedTarget


def fitted_jobs(stories, corpus_index, search, seed):
    pools = ((story, candidates_of(story, corpus_index, search, seed)) for story in stories)
    return [(story, candidates, FittedTarget(story, candidates, seed)) for story, candidates in pools]


async def measure(name, jobs, settings, spent=None):
    """Each figure by story. `spent` has A*'s tokens."""
    balance, figures = Balance(), defaultdict(dict)
    for wave in waves_of(jobs):
        kept = []
        for story, candidates, target in wave:
            job, tokens = (story, strategies.priced(candidates, balance), target), spent and spent[story.id]
            selections, figures["tokens"][story.id] = await strategies.run(name, *job, settings, tokens)
            truths = [
                target.truth(selection.candidate.question.text, strategies.texts_of(selection))
                for selection in selections
            ]
            figures["accuracy"][story.id], figures["p_correct"][story.id] = map(
                fmean, zip(*truths, strict=True)
            )
            figures["chance"][story.id] = fmean(
                1 / (selection.candidate.slots + 1) for selection in selections
            )
            kept += selections
        balance.add(selection.candidate.kept(selection.pick.picks) for selection in kept)
    return figures


async def compare(jobs, settings):
    search = settings.search
    print(f"\nSimulated target, {len(jobs)} stories, budget {search.budget}, keeping {search.kept}")
    print("| Strategy | Tokens a story | Chance | Accuracy | `p_correct` | `astar` minus this |")
    print("|---|---|---|---|---|---|")
    found = {"astar": await measure("astar", jobs, settings)}
    for name in (*strategies.MULTIPLES, "random"):
        found[name] = await measure(name, jobs, settings, found["astar"]["tokens"])
    leads = {name: paired(found["astar"]["p_correct"], each["p_correct"]) for name, each in found.items()}
    for name, figures in found.items():
        tokens, chance, *rest = (
            ClusteredMean(figures[key].items()).mean()
            for key in ("tokens", "chance", "accuracy", "p_correct")
        )
        cells = (f"{tokens.mean:,.0f}", f"{chance.mean:.3f}", *map(interval, rest))
        print(f"| `{name}` | {' | '.join(cells)} | {'' if name == 'astar' else interval(leads[name])} |")
    return [
        check(leads["filter"].mean <= 0, "astar is as hard as filter with a fifth of its tokens"),
        check(leads["greedy"].is_below(0), "astar is clearly harder than greedy at equal tokens"),
    ]


def main():
    options = search_parser(__doc__, stories=100)
    options.add_argument("--budgets", type=int, nargs="+", default=[50, 200])
    options.add_argument("--keep", type=int)
    arguments = options.parse_args()
    seed, results = arguments.seed, []
    jobs = fitted_jobs(
        *chosen_stories(arguments), SearchSettings(shortcut_proof=arguments.shortcut_proof), seed
    )
    for budget in arguments.budgets:
        results += asyncio.run(
            compare(jobs, Settings(seed=seed, search=SearchSettings(budget=budget, keep=arguments.keep)))
        )
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
