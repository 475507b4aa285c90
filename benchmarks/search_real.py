"""A* against greedy at equal tokens, and against filter at five times as many, on a real model.

Replies are stored, so a rerun resumes. Every strategy's items are scored afresh in the same number of orders.
"""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks import strategies
from benchmarks.common import check, chosen_stories, interval, paired, search_parser
from explore.config.loading import load_settings
from explore.core.seeds import stream
from explore.core.stats import ClusteredMean
from explore.models.backends import open_model, settled
from explore.models.wrappers import Cached
from explore.prompts.render import render_story
from explore.questions.balance import Balance
from explore.questions.choices import ANSWER
from explore.runs.reply_cache import open_replies
from explore.search.candidates import candidates_of
from explore.search.objective import Objective
from explore.search.waves import waves_of

ORDERS = 4
NAMES = ("astar", *strategies.MULTIPLES)


async def confirmed(story, selection, model, seed):
    """Its chance, accuracy and p_correct. The same item gets the same orders, whichever strategy found it."""
    objective = Objective(
        model, render_story(story), ORDERS, stream(seed, story.id, *strategies.texts_of(selection))
    )
    replies = await objective.put(objective.fresh(selection.candidate, selection.pick.picks, ORDERS))
    accuracy = fmean(reply.query.order[reply.score.choice] == ANSWER for reply in replies)
    return 1 / (selection.candidate.slots + 1), accuracy, fmean(reply.p_correct for reply in replies)


async def measure(stories, corpus_index, settings, folder):
    balances, items, tokens = defaultdict(Balance), defaultdict(dict), defaultdict(dict)
    async with open_model(await settled(settings.target)) as backend:
        for wave in waves_of(stories):
            kept = defaultdict(list)
            for story in wave:
                candidates = candidates_of(story, corpus_index, settings.search, settings.seed)
                with open_replies(folder / f"{story.id}.jsonl") as replies:
                    model = Cached(backend, replies)
                    for name in NAMES:
                        job = (story, strategies.priced(candidates, balances[name]), model)
                        spent = tokens["astar"].get(story.id)
                        selections, tokens[name][story.id] = await strategies.run(name, *job, settings, spent)
                        items[name][story.id] = [
                            await confirmed(story, f, model, settings.seed) for f in selections
                        ]
                        kept[name] += [
                            selection.candidate.kept(selection.pick.picks) for selection in selections
                        ]
                        print(story.id, name, items[name][story.id], file=sys.stderr, flush=True)
            for name in NAMES:
                balances[name].add(kept[name])
    return items, tokens


def report(items, tokens):
    p_correct = {
        name: {s: fmean(row[2] for row in rows) for s, rows in items[name].items()} for name in NAMES
    }
    print("| Strategy | Tokens a story | Items | Chance | Accuracy | `p_correct` | `astar` minus this |")
    print("|---|---|---|---|---|---|---|")
    leads = {name: paired(p_correct["astar"], p_correct[name]) for name in NAMES}
    for name in NAMES:
        chance, accuracy, p = (
            ClusteredMean((s, row[at]) for s, rows in items[name].items() for row in rows) for at in range(3)
        )
        cells = (
            f"{fmean(tokens[name].values()):,.0f}",
            str(accuracy.share().count),
            f"{chance.mean().mean:.3f}",
        )
        cells += (interval(accuracy.share()), interval(p.mean().within(0, 1)))
        print(f"| `{name}` | {' | '.join(cells)} | {'' if name == 'astar' else interval(leads[name])} |")
    return [
        check(leads[name].mean <= 0, f"astar is at least as hard as {name}") for name in strategies.MULTIPLES
    ]


def main():
    options = search_parser(__doc__, stories=8)
    options.add_argument("--budget", type=int, default=50)
    options.add_argument("--config", default="granite")
    options.add_argument("--replies", type=Path, required=True, help="a folder for this one model's replies")
    arguments = options.parse_args()
    flags = {"search.budget": arguments.budget, "search.shortcut_proof": arguments.shortcut_proof}
    settings = load_settings(arguments.config, flags | {"seed": arguments.seed})
    print(f"{settings.target.model}, {arguments.stories} stories, budget {arguments.budget}")
    sys.exit(not all(report(*asyncio.run(measure(*chosen_stories(arguments), settings, arguments.replies)))))


if __name__ == "__main__":
    main()
