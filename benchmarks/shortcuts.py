"""Blind solvers on searched items, against the SIMULATED target that is fitted to the reference model.

The search chooses among options, so the target's own leanings could mark the answer. The fitted target leans
to long options, late ones and easily guessed ones. With `--taste`, it also likes the same words in any story.
"""

import asyncio
import sys
from statistics import fmean

from benchmarks.common import check, chosen_stories, search_parser
from explore.audit.items import make_audit_items
from explore.audit.solvers import STORY_BLIND, try_solvers
from explore.questions.types import TYPES
from explore.reports.blocks import percent
from explore.search.candidates import list_candidates
from explore.search.experience import Learner, split_waves
from explore.search.story import search_story
from explore.settings.schema import SearchSettings
from tests.fitted import FittedTarget

FEWEST_ITEMS = 300
ALLOWANCES = {"rule": 0.05, "learned or question-blind": 0.08}


def searched(stories, corpus_index, settings, arguments):
    learner, items, accuracies, seed = Learner(), [], [], arguments.seed
    for wave in split_waves(stories):
        results = []
        for story in wave:
            candidates = list_candidates(story, corpus_index, settings, seed, experience=learner.experience)
            target = FittedTarget(story, candidates, seed, arguments.taste)
            result = asyncio.run(
                search_story(story, candidates, target, settings, seed, learned=learner.experience.spreads)
            )
            items += make_audit_items(story, result.kept)
            accuracies += [item.accuracy for item in result.kept]
            results.append(result)
        if arguments.balance:
            learner.add_results(results)
    print(f"Simulated target, {len(stories)} stories. Its accuracy on kept items: {fmean(accuracies):.1%}")
    return items


def audit(items):
    tried = try_solvers(items)
    groups = {
        name: [each for each in tried if (each.solver in STORY_BLIND) == (name == "rule")]
        for name in ALLOWANCES
    }
    print("| Type | Items | Chance | Best rule | Best other solver | Worst of all |\n" + "|---" * 6 + "|")
    for kind in TYPES:
        ranked = [
            sorted((each for each in group if each.type == kind), key=lambda each: each.lead.mean)
            for group in (*groups.values(), tried)
        ]
        shown = (ranked[0][-1], ranked[1][-1], ranked[2][0])
        cells = (f"{percent(each.accuracy)}, {each.solver}" for each in shown)
        print(f"| `{kind}` | {shown[0].accuracy.count} | {shown[0].chance:.1%} | {' | '.join(cells)} |")
    fewest = min(each.accuracy.count for each in tried)
    results = [check(fewest >= FEWEST_ITEMS, f"{FEWEST_ITEMS} items of each type")]
    for name, allowance in ALLOWANCES.items():
        gap = max(abs(each.lead.mean) for each in groups[name])
        results.append(
            check(gap <= allowance, f"each {name} solver within {allowance:.0%} of chance: {gap:.1%}")
        )
    return results


def main():
    options = search_parser(__doc__, stories=160)
    options.add_argument("--taste", type=float, default=0)
    options.add_argument("--no-balance", dest="balance", action="store_false")
    arguments = options.parse_args()
    settings = SearchSettings(shortcut_proof=arguments.shortcut_proof)
    sys.exit(not all(audit(searched(*chosen_stories(arguments), settings, arguments))))


if __name__ == "__main__":
    main()
