"""Compares the strategies story by story, with the baselines' tokens set by what A* spent.

Each strategy has its own prices and forecasts, as in a real search.
"""

import contextlib
from bisect import bisect
from collections import defaultdict
from itertools import accumulate
from statistics import fmean

from benchmarks.common import check, interval, paired
from explore.core.seeds import stream
from explore.core.stats import ClusteredMean
from explore.prompts.render import render_story
from explore.search.candidates import allot, estimate_tokens, list_candidates
from explore.search.experience import Learner, learn_variances, split_waves
from explore.search.objective import Objective, Prompting
from explore.search.story import count_measuring_prompts, count_ordinary_prompts, list_observations
from explore.search.strategies import select_items

# Each strategy's tokens, as a multiple of A*'s.
MULTIPLES = {"astar": 1, "greedy": 1, "filter": 5, "random": 0}
_FEWEST_TOKENS_IN_A_PROMPT = 30


class Planned(Exception):
    pass


class Planner(Objective):
    """Notes the prompts of a strategy that asks them all at once, and asks none."""

    async def put(self, queries):
        self.queries = queries
        raise Planned


def tokens_of(query):
    """After the story, which a prefix cache reads once whatever the strategy."""
    return estimate_tokens(query.question, query.options())


async def run(name, story, candidates, model, settings, learned, spent):
    """The items, the spreads, and the replies that chose them. `spent` are A*'s tokens."""
    search, seed = settings.search, settings.seed
    usable = [candidate for candidate in candidates if candidate.slots]
    quotas = allot(usable, search.kept, search, stream(seed, story.id, "quotas"))
    prompts = search.budget - count_ordinary_prompts(search) - count_measuring_prompts(search)
    if name in ("greedy", "filter"):
        prompts = await prompts_for(name, story, quotas, MULTIPLES[name] * spent, seed)
    rng, prompting = stream(seed, story.id, "orders"), Prompting(settings.target.scoring)
    objective = Objective(model, render_story(story), prompts, rng, prompting)
    return *await select_items(name, objective, quotas, learned), objective.replies


async def prompts_for(strategy, story, quotas, tokens, seed):
    """The fewest with which a baseline spends at least these tokens."""
    planner = Planner(
        None, "", 2 + int(tokens / _FEWEST_TOKENS_IN_A_PROMPT), stream(seed, story.id, "orders")
    )
    with contextlib.suppress(Planned):
        await select_items(strategy, planner, quotas, ())
    count = bisect(list(accumulate(map(tokens_of, planner.queries))), tokens) + 1
    return count + count % 2 if strategy == "filter" else count


def as_kept(item):
    """Its question in its own wording, and its options with the answer first."""
    candidate = item.candidate
    options = tuple(candidate.options.texts[at] for at in (-1, *item.picks))
    return candidate.worded(item.reference, candidate.own_wording(item.reference)), options


async def measure(stories, corpus_index, settings, open_target, names=MULTIPLES):
    """For each strategy and figure, the value by story.

    `open_target(story, candidates)` is a context that gives the target, and a function from an item to its
    accuracy and p_correct.
    """
    learners, figures = defaultdict(Learner), {name: defaultdict(dict) for name in names}
    for wave in split_waves(stories):
        kept, observed, spreads = defaultdict(list), defaultdict(list), defaultdict(list)
        for story, name in ((story, name) for story in wave for name in names):
            experience, own = learners[name].experience, figures[name]
            candidates = list_candidates(
                story, corpus_index, settings.search, settings.seed, experience=experience
            )
            with open_target(story, candidates) as (target, figures_of):
                spent = figures["astar"]["tokens"].get(story.id)
                items, spread, replies = await run(
                    name, story, candidates, target, settings, experience.spreads, spent
                )
                accuracies, p_correct = zip(*[await figures_of(item) for item in items], strict=True)
            own["tokens"][story.id] = sum(tokens_of(reply.query) for reply in replies)
            own["chance"][story.id] = fmean(1 / (len(item.picks) + 1) for item in items)
            own["accuracy"][story.id], own["p_correct"][story.id] = fmean(accuracies), fmean(p_correct)
            kept[name] += [item.candidate.kept(item.picks, item.reference) for item in items]
            observed[name] += list_observations(replies)
            spreads[name].append(spread)
        for name in names:
            learners[name].add(kept[name], observed[name], spreads[name])
    variances = learn_variances(settings.target.scoring, learners["astar"].experience.spreads)
    print("The variances that astar learned:", {name: round(each, 3) for name, each in variances.items()})
    return figures


def report(figures):
    """Prints the table, and returns whether each target is met."""
    print("| Strategy | Tokens a story | Chance | Accuracy | `p_correct` | `astar` minus this |")
    print("|---|---|---|---|---|---|")
    leads = {name: paired(figures["astar"]["p_correct"], own["p_correct"]) for name, own in figures.items()}
    for name, own in figures.items():
        tokens, chance, *rest = (
            ClusteredMean(own[key].items()).mean() for key in ("tokens", "chance", "accuracy", "p_correct")
        )
        cells = (f"{tokens.mean:,.0f}", f"{chance.mean:.3f}", *(interval(each.within(0, 1)) for each in rest))
        print(f"| `{name}` | {' | '.join(cells)} | {'' if name == 'astar' else interval(leads[name])} |")
    return [
        check(leads["filter"].mean <= 0, "astar is as hard as filter with a fifth of its tokens"),
        check(leads["greedy"].is_below(0), "astar is clearly harder than greedy at equal tokens"),
    ]
