"""Runs the strategies on one story, with the baselines' tokens set by what A* spent."""

import contextlib
from bisect import bisect
from dataclasses import replace
from itertools import accumulate

from explore.core.seeds import stream
from explore.prompts.render import render_story
from explore.search.objective import Objective
from explore.search.quotas import allot
from explore.search.strategies import STRATEGIES

# Each baseline's tokens, as a multiple of A*'s.
MULTIPLES = {"greedy": 1, "filter": 5}
# What a budget leaves for the strategy.
_SEARCHING_SHARE = 0.6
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
    return query.candidate.tokens(tuple(at for at in query.order if at >= 0))


def priced(candidates, balance):
    return [replace(candidate, price=balance.prices.get(candidate.question.type)) for candidate in candidates]


async def run(name, story, candidates, model, settings, spent=None):
    """The finds, and the tokens spent on them. `spent` are A*'s."""
    search, seed = settings.search, settings.seed
    quotas = allot(
        [candidate for candidate in candidates if candidate.slots],
        search.kept,
        search,
        stream(seed, story.id, "quotas"),
    )
    prompts = int(_SEARCHING_SHARE * search.budget)
    if name in MULTIPLES:
        prompts = await prompts_for(name, story, quotas, MULTIPLES[name] * spent, seed)
    objective = Objective(model, render_story(story), prompts, stream(seed, story.id, "orders"))
    selections = await STRATEGIES[name](objective, quotas)
    return selections, sum(tokens_of(reply.query) for reply in objective.replies)


async def prompts_for(strategy, story, quotas, tokens, seed):
    """The fewest with which a baseline spends at least these tokens."""
    planner = Planner(
        None, "", 2 + int(tokens / _FEWEST_TOKENS_IN_A_PROMPT), stream(seed, story.id, "orders")
    )
    with contextlib.suppress(Planned):
        await STRATEGIES[strategy](planner, quotas)
    count = bisect(list(accumulate(map(tokens_of, planner.queries))), tokens) + 1
    return count + count % 2 if strategy == "filter" else count


def texts_of(selection):
    """The answer first."""
    return (
        selection.candidate.question.answer,
        *(selection.candidate.options.texts[at] for at in selection.pick.picks),
    )
