"""What a chat server's short list, or its lack of one, costs the search. The target is SIMULATED.

Every arm has the same budget. The figures are the kept items' true ones, over all orders.
"""

import asyncio
import math
from dataclasses import dataclass

from benchmarks.common import chosen_stories, interval, paired, parser
from benchmarks.search_simulated import fitted_jobs, measure
from explore.core.stats import ClusteredMean
from explore.models.served.chat.client import TopTokens
from explore.models.served.chat.scores import from_choice, from_list
from explore.questions.question import LETTERS
from explore.settings.schema import SearchSettings, Settings
from tests.fitted import FittedTarget

ARMS = {"Every letter": len(LETTERS), "The top 5": 5, "The top 2": 2, "One written letter": 0}


@dataclass
class Listing:
    """The target, as a server that lists so many letters shows it."""

    target: FittedTarget
    listed: int

    def truth(self, question, texts):
        return self.target.truth(question, texts)

    async def score(self, prompts):
        return list(map(self._shown, await self.target.score(prompts)))

    def _shown(self, score):
        letters = LETTERS[: len(score.logprobs)]
        if not self.listed:
            return from_choice(score.choice, len(letters), score.tokens)
        # Other tokens hold a hundredth, as with the reference model.
        values = (value + math.log(0.99) for value in score.logprobs)
        top = dict(sorted(zip(letters, values, strict=True), key=lambda pair: -pair[1])[: self.listed])
        return from_list(TopTokens(top, len(top)), [[each] for each in letters], score.tokens)


async def compare(jobs, settings):
    print(f"\nSimulated target, {len(jobs)} stories, budget {settings.search.budget}")
    print("| The server gives | Chance | Accuracy | Less every letter |")
    found = {
        name: await measure("astar", [(*job[:2], Listing(job[2], listed)) for job in jobs], settings)
        for name, listed in ARMS.items()
    }
    found["No search"] = await measure("random", jobs, settings)
    for name, figures in found.items():
        chance, accuracy = (ClusteredMean(figures[key].items()).mean() for key in ("chance", "accuracy"))
        lead = paired(figures["accuracy"], found["Every letter"]["accuracy"])
        print(f"| {name} | {chance.mean:.3f} | {interval(accuracy)} | {interval(lead)} |", flush=True)


def main():
    options = parser(__doc__, stories=60)
    options.add_argument("--budgets", type=int, nargs="+", default=[100, 400])
    given = options.parse_args()
    jobs = fitted_jobs(*chosen_stories(given), SearchSettings(), given.seed)
    for budget in given.budgets:
        asyncio.run(compare(jobs, Settings(seed=given.seed, search=SearchSettings(budget=budget))))


if __name__ == "__main__":
    main()
