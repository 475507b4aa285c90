"""What a chat server's short list, or its lack of one, costs the search. The target is SIMULATED.

Every arm has the same budget. The figures are the kept items' true ones, over all orders.
"""

import asyncio
import math
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.common import chosen_stories, interval, paired, parser
from benchmarks.strategies import as_kept, measure
from explore.core.stats import ClusteredMean
from explore.models.served.chat.client import TopTokens, score_from_choice, score_from_list
from explore.questions.question import LETTERS
from explore.settings.schema import SearchSettings, Settings
from tests.fitted import FittedTarget

ARMS = {"Every letter": len(LETTERS), "The top 5": 5, "The top 2": 2, "One written letter": 0}


@dataclass
class Listing:
    """The target, as a server that lists so many letters shows it."""

    target: FittedTarget
    listed: int

    async def score(self, prompts):
        return list(map(self._shown, await self.target.score(prompts)))

    def _shown(self, score):
        letters = LETTERS[: len(score.logprobs)]
        if not self.listed:
            return score_from_choice(score.choice, len(letters), score.tokens)
        # Other tokens hold a hundredth, as with the reference model.
        values = (value + math.log(0.99) for value in score.logprobs)
        top = dict(sorted(zip(letters, values, strict=True), key=lambda pair: -pair[1])[: self.listed])
        return score_from_list(TopTokens(top, len(top)), [[each] for each in letters], score.tokens)


async def figures_with(listed, stories, corpus_index, settings):
    @contextmanager
    def open_target(story, candidates):
        target = FittedTarget(story, candidates, settings.seed)

        async def figures_of(item):
            return target.truth(*as_kept(item))

        yield Listing(target, listed), figures_of

    return await measure(stories, corpus_index, settings, open_target, ("astar", "random"))


async def compare(stories, corpus_index, settings):
    print(f"\nSimulated target, {len(stories)} stories, budget {settings.search.budget}")
    print("| The server gives | Chance | Accuracy | Less every letter |")
    arms = {
        name: await figures_with(listed, stories, corpus_index, settings) for name, listed in ARMS.items()
    }
    found = {name: arm["astar"] for name, arm in arms.items()} | {"No search": arms["Every letter"]["random"]}
    for name, figures in found.items():
        chance, accuracy = (ClusteredMean(figures[key].items()).mean() for key in ("chance", "accuracy"))
        lead = paired(figures["accuracy"], found["Every letter"]["accuracy"])
        print(f"| {name} | {chance.mean:.3f} | {interval(accuracy)} | {interval(lead)} |", flush=True)


def main():
    options = parser(__doc__, stories=60)
    options.add_argument("--budgets", type=int, nargs="+", default=[100, 400])
    given = options.parse_args()
    stories, corpus_index = chosen_stories(given)
    for budget in given.budgets:
        settings = Settings(seed=given.seed, search=SearchSettings(budget=budget))
        asyncio.run(compare(stories, corpus_index, settings))


if __name__ == "__main__":
    main()
