"""Searches one story. Start reading here, and go on to `candidates.py`, `objective.py` and `strategies.py`.

An item is a question with a full set of options. A story's search has six steps:

1. The story's sketch, the outline that it was written from, gives some 90 questions with their answers. Each
   gets a pool of distractors from the story's own texts, minus any that may also be right, and 10 to 20
   references that can stand for its scenario's number. A reference is an anchor and steps from it, as in
   "two scenarios after Ada says X". So the question becomes a `Candidate`, and over half have enough
   distractors to make an item. That is `candidates.py`, which the caller has run. A table's story has no
   sketch, and brings its own questions.
2. A few ordinary items, in DynToM's published style, are scored, as a figure of their own.
3. A strategy of `strategies.py` picks the hardest items. By default A* chooses the prompts, and
   `estimates.py` turns their replies into an estimate of every distractor's strength under every reference.
4. The picked items are scored again in a fresh wording and fresh orders, since the scores that chose them
   are too low by luck. All are kept, whatever that shows.
5. As many unsearched items are drawn from the same pools, and scored on half as many orders, as the baseline.
6. As many *edge* items are taken for training: those that the estimates leave the target most unsure of.

By default 10 items are kept and the budget is 100 prompts, of which steps 2 to 5 get 10, 60, 20 and 10, as
step 4 takes at least two orders an item. Every prompt goes through `objective.py`, which shuffles the
options and keeps the budget.

`worker.py` calls this, and stores the result. Stories go in waves, and each wave starts from what the earlier
ones have shown of the target and of the kept items' shortcuts; see `experience.py`.

This folder installs as `explore.search`; other packages are under `explore/`.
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
from explore.search.experience import Spreads, hash_route, route_of
from explore.search.objective import BY_LETTER, Objective, Prompting, Query, QueryResult
from explore.search.strategies import draw_unsearched, select_edge, select_items
from explore.settings.schema import SearchSettings
from explore.stories.corpus import natural_order
from explore.stories.story import Story

_ORDINARY_SHARE = 0.1
_CONFIRMING_SHARE = 0.15
_FEWEST_ORDERS, _MOST_ORDERS = 2, 8
_SPARES = 10
_DIGITS = 4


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
    rng = stream(seed, story.id, "orders")
    objective = Objective(model, render_story(story), settings.budget, rng, prompting)
    usable = [candidate for candidate in candidates if candidate.slots]
    if story.given:
        settings = _adapt_to_table(settings, usable)
    quotas = allot(usable, settings.kept, settings, stream(seed, story.id, "quotas"))
    drawn = _draw_ordinary(candidates, quotas, settings, stream(seed, story.id, "ordinary"))
    ordinary = await _score_ordinary(objective, drawn)

    objective.reserved = count_measuring_prompts(settings)
    selected, spreads = await select_items(settings.strategy, objective, quotas, learned)
    objective.reserved = 0
    selected.sort(key=lambda item: natural_order(item.candidate.question.id))

    orders = _count_confirming_orders(settings)
    kept = await _score_kept(objective, selected, orders)
    partners = draw_unsearched(selected, quotas, stream(seed, story.id, "unsearched"))
    unsearched = await _score_unsearched(objective, partners, orders // 2)

    rng = stream(seed, story.id, "edge")
    edge = tuple(
        _build_edge(item, objective, rng) for item in select_edge(objective, quotas, selected, settings, rng)
    )

    scores = [reply.score for reply in objective.replies]
    return StoryResult(
        story,
        kept,
        ordinary,
        prompts=len(scores),
        tokens=sum(score.tokens for score in scores),
        letter_mass=mean_mass(scores),
        inexact=count_inexact(scores),
        unsearched=unsearched,
        observed=list_observations(objective.replies),
        spreads=spreads,
        edge=edge,
    )


async def find_best_answered(
    story: Story, candidates: Sequence[Candidate], model: Scorer, count: int, seed: int
) -> list[Candidate]:
    """Finds the questions that the target answers best by number, in a wording that no figure reports."""
    usable = [candidate for candidate in candidates if candidate.slots]
    rng = stream(seed, story.id, "best answered")
    objective = Objective(model, render_story(story), len(usable), rng)
    queries = [objective.shuffled(candidate, candidate.any(rng).picks, "probe") for candidate in usable]
    replies = sorted(await objective.put(queries), key=lambda reply: -reply.p_correct)
    return [reply.query.candidate for reply in replies[:count]]


def list_observations(replies: Sequence[QueryResult]) -> tuple[Observation, ...]:
    """Takes a strategy's first reply to each form. Later replies would count the hard forms twice."""
    choosing = (reply for reply in reversed(replies) if reply.query.purpose in ("probe", "score"))
    firsts = {reply.query.form: reply.p_correct for reply in choosing}
    return tuple(
        Observation(hash_route(candidate.question.type, route_of(reference)), round(p_correct, 3))
        for (candidate, reference), p_correct in firsts.items()
    )


def count_ordinary_prompts(settings: SearchSettings) -> int:
    return min(2 * settings.kept, int(_ORDINARY_SHARE * settings.budget))


def count_measuring_prompts(settings: SearchSettings) -> int:
    """Counts the prompts that score the kept and the unsearched items."""
    orders = _count_confirming_orders(settings)
    return (orders + orders // 2) * settings.kept


def _count_confirming_orders(settings: SearchSettings) -> int:
    return min(_MOST_ORDERS, max(_FEWEST_ORDERS, int(_CONFIRMING_SHARE * settings.budget / settings.kept)))


def _adapt_to_table(settings: SearchSettings, usable: Sequence[Candidate]) -> SearchSettings:
    """A table has one type, and often few questions. With nothing to choose, no prompt goes to choosing."""
    has_spares = any(len(candidate.pool.distractors) > candidate.slots for candidate in usable)
    strategy = settings.strategy if has_spares or len(usable) > settings.kept else "random"
    keep = min(settings.kept, len(usable))
    return settings.replace(types={GIVEN.name: 1.0}, states=None, keep=keep, strategy=strategy)


def _draw_ordinary(
    candidates: Sequence[Candidate], quotas: Sequence[Quota], settings: SearchSettings, rng: random.Random
) -> list[Candidate]:
    """Draws questions that DynToM asks, in the kept items' mix of types."""
    if mix := Counter(candidate.question.type for quota in quotas for candidate in quota.drawn):
        settings = settings.replace(types={name: mix[name] for name in settings.types})
    published = [candidate for candidate in candidates if candidate.question.span == 1]
    shared_out = allot(published, count_ordinary_prompts(settings), settings, rng)
    drawn = [candidate for quota in shared_out for candidate in quota.drawn]
    return sorted(drawn, key=lambda candidate: natural_order(candidate.question.id))


async def _score_ordinary(objective: Objective, drawn: Sequence[Candidate]) -> tuple[Item, ...]:
    queries = [objective.shuffled(plain, tuple(range(len(plain.published))), "ordinary") for plain in drawn]
    return tuple(_build_item(reply.query, [reply]) for reply in await objective.put(queries))


async def _score_kept(objective: Objective, items: Sequence[SelectedItem], orders: int) -> tuple[Item, ...]:
    await objective.put([query for item in items for query in objective.pose_for_report(item, orders)])
    places = spread_places([len(item.picks) + 1 for item in items], objective.rng)
    return tuple(_build_kept(item, place, objective) for item, place in zip(items, places, strict=True))


async def _score_unsearched(
    objective: Objective, items: Sequence[SelectedItem], orders: int
) -> tuple[Item, ...]:
    groups = [objective.pose_for_report(item, orders, "unsearched") for item in items]
    replies = iter(await objective.put([query for group in groups for query in group]))
    return tuple(_build_item(group[0], [next(replies) for _ in group]) for group in groups)


def _build_kept(item: SelectedItem, answer_at: int, objective: Objective) -> Item:
    """A kept item also records the prompts that its form got, and spares for the judge's repairs."""
    candidate, reference = item.candidate, item.reference
    order = shuffled(item.picks, objective.rng)
    order.insert(answer_at, ANSWER)
    shown = Query(candidate, tuple(order), "confirm", reference, candidate.own_wording(reference))
    steps, confirming = [], []
    for number, reply in enumerate(objective.replies, 1):
        query, answer = reply.query, reply.score.answer
        if query.candidate is candidate and query.reference == reference and query.purpose != "ordinary":
            choice = "no answer" if answer is None else query.options()[answer]
            steps.append(QueryRecord(number, query.purpose, len(query.order), reply.p_correct, choice))
            if query.purpose == "confirm":
                confirming.append(reply)
    spares = [at for at in objective.odds_model.rank_distractors(shown.form) if at not in item.picks]
    return replace(
        _build_item(shown, confirming),
        p_search=item.p_search,
        steps=tuple(steps),
        spares=tuple(candidate.pool.distractors[at] for at in spares[:_SPARES]),
        leads=candidate.leads(item.picks, reference),
    )


def _build_edge(item: SelectedItem, objective: Objective, rng: random.Random) -> Item:
    """Its probabilities are the search's estimates, or 0 where nothing was searched."""
    candidate, reference = item.form
    order = tuple(shuffled((ANSWER, *item.picks), rng))
    odds, p_correct = [*objective.odds_model.odds_of(item.form), 1], item.p_search or 0
    shown = Query(candidate, order, "confirm", reference, candidate.own_wording(reference))
    built = _build_unmeasured(shown, [round(float(p_correct * odds[at]), _DIGITS) for at in order])
    return replace(built, p_search=item.p_search)


def _build_item(shown: Query, replies: Sequence[QueryResult]) -> Item:
    """The item has its options in the order `shown`, and the target's view of them from `replies`."""
    seen = [(list(map(shown.order.index, reply.query.order)), reply.score) for reply in replies]
    return _build_unmeasured(shown, [0] * len(shown.order)).measured(seen)


def _build_unmeasured(shown: Query, probabilities: Sequence[float]) -> Item:
    options = (
        Option(text, "answer" if at == ANSWER else shown.distractors[at].kind, p)
        for at, text, p in zip(shown.order, shown.options(), probabilities, strict=True)
    )
    question = shown.candidate.question
    return Item(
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
