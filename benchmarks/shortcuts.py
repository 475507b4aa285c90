"""Story-blind solvers on searched items, against a SIMULATED target.

The search chooses among options, so the target's own leanings could mark the answer. The second target
therefore leans to long options, the story's own texts, near misses and certain words.
"""

import asyncio
import sys

from scipy.special import stdtrit

from benchmarks.common import check, search_parser, spread_stories
from explore.audit.exhibits import exhibits_of
from explore.audit.solvers import ALLOWANCE, attempts
from explore.questions.question import TYPES
from explore.reports.text import percent
from explore.search.drafts import drafts_of
from explore.search.story import search_story
from explore.settings import SearchSettings
from tests.simulated import SimulatedTarget

FEWEST_ITEMS = 400
TARGETS = {"no leanings": 0.0, "leanings": 1.0}


def searched(jobs, settings, taste, seed):
    for number, (story, drafts) in enumerate(jobs):
        target = SimulatedTarget(seed=1000 * (seed + 1) + number, taste=taste).learn(story)
        yield from exhibits_of(story, asyncio.run(search_story(story, drafts, target, settings, seed)).kept)


def excess(attempt):
    """How far it is above chance, the allowance and two standard errors."""
    lead = attempt.lead
    # A rule that ties on every item has no spread, and so no interval.
    margin = lead.mean - lead.interval[0] if lead.interval else 0
    return lead.mean - ALLOWANCE - 2 * margin / stdtrit(lead.stories - 1, 0.975)


def audit(name, exhibits):
    tried = attempts(exhibits)
    print(f"\nSimulated target, {name}")
    print("| Type | Items | Chance | Best solver | Accuracy |\n|---|---|---|---|---|")
    for kind in TYPES:
        best = max((each for each in tried if each.type == kind), key=lambda each: each.lead.mean)
        cells = (f"`{kind}`", best.accuracy.count, f"{best.chance:.1%}", best.solver, percent(best.accuracy))
        print("|", " | ".join(map(str, cells)), "|")
    worst = max(tried, key=excess)
    return [
        check(
            min(each.accuracy.count for each in tried) >= FEWEST_ITEMS, f"{FEWEST_ITEMS} items of each type"
        ),
        check(
            excess(worst) <= 0,
            f"no solver is over chance, 5 points and 2 standard errors; the nearest is '{worst.solver}' on "
            f"{worst.type}, at {100 * excess(worst):+.1f}",
        ),
    ]


def main():
    arguments = search_parser(__doc__, stories=280).parse_args()
    settings, seed = SearchSettings(shortcut_proof=arguments.shortcut_proof), arguments.seed
    stories, library = spread_stories(arguments.corpus, arguments.stories)
    jobs = [(story, drafts_of(story, library, settings, seed)) for story in stories]
    results = [
        met
        for name, taste in TARGETS.items()
        for met in audit(name, list(searched(jobs, settings, taste, seed)))
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
