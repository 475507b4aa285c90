"""The strategies against a SIMULATED target on which nothing was tuned, compared by tokens.

Each of its questions has likes of its own, so one prompt tells little of another. The figures are the
kept items' true ones, over all orders, which only a simulation can know.
"""

import asyncio
import sys
from contextlib import contextmanager

from benchmarks import strategies
from benchmarks.common import chosen_stories, search_parser
from explore.config.loading import load_settings
from explore.prompts.render import render_story
from tests.simulated import SimulatedTarget


def main():
    options = search_parser(__doc__, stories=100)
    options.add_argument("--budgets", type=int, nargs="+", default=[100, 200])
    arguments = options.parse_args()
    (stories, corpus_index), results = chosen_stories(arguments), []

    @contextmanager
    def open_target(story, _):
        target = SimulatedTarget(arguments.seed).learn(story)

        async def figures_of(item):
            return target.truth(render_story(story), *strategies.as_kept(item))

        yield target, figures_of

    for budget in arguments.budgets:
        flags = {"search.budget": budget, "search.shortcut_proof": arguments.shortcut_proof}
        settings = load_settings(None, flags | {"seed": arguments.seed, "target.scoring": "letter"})
        print(f"\nSimulated target, {len(stories)} stories, budget {budget}")
        results += strategies.report(
            asyncio.run(strategies.measure(stories, corpus_index, settings, open_target))
        )
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
