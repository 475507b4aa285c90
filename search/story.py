"""Searches one story. This is the place to start reading.

An item is a question with a full set of options. A story's search has five steps:

1. The story's sketch, the outline that it was written from, gives some 70 questions with their answers. Each
   gets a pool of distractors from the story's own texts, less any that may also be right, and some twenty
   references that can stand for its scenario's number. So it becomes a `Candidate`. That is `candidates.py`,
   which the caller has run. A table's story has no sketch, and brings its own questions.
2. A few ordinary items, in DynToM's published style, are scored, as a figure of their own.
3. A strategy of `strategies.py` picks the hardest items. Under the default, `item_astar.py` chooses the
   prompts, and their replies give an estimate of every distractor's strength under every reference.
4. The picked items are scored again in a fresh wording and fresh orders, since the scores that chose them
   are too low by luck. All are kept, whatever that shows.
5. As many unsearched items are drawn from the same pools, and scored in the same way. They are the baseline.

By default 10 items are kept and the budget is 100 prompts, of which steps 2 to 5 get 10, 60, 20 and 10, as
step 4 takes at least two orders an item. Every prompt goes through `objective.py`, which shuffles the
options and keeps the budget. This folder installs as `explore.search`; other packages are under `explore/`.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from explore.core.difficulty import Observation
from explore.core.seeds import shuffled, stream
from explore.models.protocol import Scorer, count_inexact, mean_mass
from explore.prompts.render import render_story
from explore.questions.choices import ANSWER
from explore.questions.question import spread_places
from explore.questions.types import GIVEN
from explore.runs.records import Item, Option, QueryRecord, StoryResult
from explore.search.candidates import Candidate, Quota, SelectedItem, allot
from explore.search.experience import Spreads, features_of, route_of
from explore.search.objective import BY_LETTER, Objective, Prompting, Query, QueryResult
from explore.search.strategies import select, unsearched_like
from explore.settings.schema import SearchSettings
from explore.stories.corpus import natural_order
from explore.stories.story import Story

_ORDINARY_SHARE = 0.1
_CONFIRMING_SHARE = 0.15
_FEWEST_ORDERS, _MOST_ORDERS = 2, 8


async def search_story(
    story: Story,
    candidates: Sequence[Candidate],
    model: Scorer,
    settings: SearchSettings,
    seed: int,
    *,
    prompting: Prompting = BY_LETTER,
    learned: Sequence[Spreads] = (),
) -> StoryResult:
    objective = Objective(
        model, render_story(story), settings.budget, stream(seed, story.id, "orders"), prompting
    )
    usable = [each for each in candidates if each.slots]  # The others have too few distractors.
    if story.given:
        settings = for_given(settings, usable)
    # Shares the items that are wanted out among the question types.
    quotas = allot(usable, settings.kept, settings, stream(seed, story.id, "quotas"))
    ordinary = await _ordinary(objective, candidates, quotas, settings, stream(seed, story.id, "ordinary"))

    orders = _confirming_orders(settings)
    with objective.reserving(measuring_prompts(settings)):
        selected, spreads = await select(settings.strategy, objective, quotas, learned)
    selected.sort(key=lambda each: natural_order(each.candidate.question.id))
    kept = await _confirmed(objective, selected, orders)
    drawn = unsearched_like(selected, quotas, stream(seed, story.id, "unsearched"))
    unsearched = await _unsearched(objective, drawn, orders // 2)

    scores = [reply.score for reply in objective.replies]
    tokens = sum(score.tokens for score in scores)
    return StoryResult(
        story,
        kept,
        ordinary,
        len(scores),
        tokens,
        mean_mass(scores),
        inexact=count_inexact(scores),
        unsearched=unsearched,
        observed=observations(objective.replies),
        spreads=spreads,
    )


async def best_answered(
    story: Story, candidates: Sequence[Candidate], model: Scorer, count: int, seed: int
) -> list[Candidate]:
    """Those that the target answers best by their scenario's number, in a wording that no figure reports."""
    usable, rng = [each for each in candidates if each.slots], stream(seed, story.id, "best answered")
    objective = Objective(model, render_story(story), len(usable), rng)
    replies = await objective.put([objective.shuffled(each, each.any(rng).picks, "probe") for each in usable])
    return [reply.query.candidate for reply in sorted(replies, key=lambda reply: -reply.p_correct)[:count]]


def observations(replies: Sequence[QueryResult]) -> tuple[Observation, ...]:
    """The first reply to each form that a strategy tried. Later ones would count the hard forms twice."""
    firsts = {
        (reply.query.candidate, reply.query.reference): reply.p_correct
        for reply in reversed(replies)
        if reply.query.purpose in ("probe", "score")
    }
    return tuple(
        Observation(features_of(candidate.question.type, route_of(reference)), round(p_correct, 3))
        for (candidate, reference), p_correct in firsts.items()
    )


def ordinary_prompts(settings: SearchSettings) -> int:
    return min(2 * settings.kept, int(_ORDINARY_SHARE * settings.budget))


def measuring_prompts(settings: SearchSettings) -> int:
    """Those of the kept and the unsearched items."""
    orders = _confirming_orders(settings)
    return (orders + orders // 2) * settings.kept


def _confirming_orders(settings: SearchSettings) -> int:
    return min(_MOST_ORDERS, max(_FEWEST_ORDERS, int(_CONFIRMING_SHARE * settings.budget / settings.kept)))


def for_given(settings: SearchSettings, usable: Sequence[Candidate]) -> SearchSettings:
    """A table has one type, and often few questions. With nothing to choose, no prompt goes to choosing."""
    has_choice = len(usable) > settings.kept or any(
        len(each.pool.distractors) > each.slots for each in usable
    )
    strategy, keep = settings.strategy if has_choice else "random", min(settings.kept, len(usable))
    return settings.model_copy(
        update={"types": {GIVEN.name: 1.0}, "states": None, "keep": keep, "strategy": strategy}
    )


async def _ordinary(
    objective: Objective,
    candidates: Sequence[Candidate],
    quotas: Sequence[Quota],
    settings: SearchSettings,
    rng: random.Random,
) -> tuple[Item, ...]:
    """Questions that DynToM asks, in the kept items' mix of types."""
    if mix := Counter(each.question.type for quota in quotas for each in quota.drawn):
        settings = settings.model_copy(update={"types": {name: mix[name] for name in settings.types}})
    published = [each for each in candidates if each.question.span == 1]
    count = ordinary_prompts(settings)
    drawn = [each for quota in allot(published, count, settings, rng) for each in quota.drawn]
    drawn.sort(key=lambda each: natural_order(each.question.id))
    queries = [objective.shuffled(each, tuple(range(len(each.published))), "ordinary") for each in drawn]
    return tuple(_item(reply.query, [reply]) for reply in await objective.put(queries))


async def _unsearched(objective: Objective, drawn: Sequence[SelectedItem], orders: int) -> tuple[Item, ...]:
    groups = [objective.fresh(each, orders, "unsearched") for each in drawn]
    replies = iter(await objective.put([query for group in groups for query in group]))
    return tuple(_item(group[0], [next(replies) for _ in group]) for group in groups)


async def _confirmed(objective: Objective, selected: Sequence[SelectedItem], orders: int) -> tuple[Item, ...]:
    queries = [query for each in selected for query in objective.fresh(each, orders)]
    await objective.put(queries)
    places = spread_places([len(each.picks) + 1 for each in selected], objective.rng)
    return tuple(_kept_item(each, place, objective) for each, place in zip(selected, places, strict=True))


def _kept_item(selected: SelectedItem, answer_at: int, objective: Objective) -> Item:
    candidate, reference, order = (
        selected.candidate,
        selected.reference,
        shuffled(selected.picks, objective.rng),
    )
    order.insert(answer_at, ANSWER)
    numbered = [
        (number, reply)
        for number, reply in enumerate(objective.replies, 1)
        if (reply.query.candidate, reply.query.reference) == (candidate, reference)
        and reply.query.purpose != "ordinary"
    ]
    confirming = [reply for _, reply in numbered if reply.query.purpose == "confirm"]
    return replace(
        _item(
            Query(candidate, tuple(order), "confirm", reference, candidate.own_wording(reference)), confirming
        ),
        p_search=selected.p_search,
        steps=tuple(_step(number, reply) for number, reply in numbered),
        spares=tuple(candidate.pool.distractors[at] for at in selected.spares),
        leads=candidate.leads(selected.picks, reference),
    )


def _item(shown: Query, replies: Sequence[QueryResult]) -> Item:
    """The item with its options in the order `shown`, and the target's view of them from `replies`."""
    options = (
        Option(text, "answer" if at == ANSWER else shown.source[at].kind, 0)
        for at, text in zip(shown.order, shown.options(), strict=True)
    )
    question = shown.candidate.question
    item = Item(
        id=question.id,
        type=question.type,
        state=question.state,
        scenario=question.scenario,
        question=shown.question,
        options=tuple(options),
        answer=shown.order.index(ANSWER),
        choices=(),
        reference=shown.reference,
    )
    return item.measured(
        [(list(map(shown.order.index, reply.query.order)), reply.score) for reply in replies]
    )


def _step(number: int, reply: QueryResult) -> QueryRecord:
    query = reply.query
    text = "no answer" if reply.score.answer is None else query.options()[reply.score.answer]
    return QueryRecord(number, query.purpose, len(query.order), reply.p_correct, text)
