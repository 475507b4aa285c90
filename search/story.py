"""Searches one story: measures ordinary items, runs a strategy, and confirms what it found."""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from explore.models.protocol import Model, mean_mass
from explore.prompts import render_story
from explore.questions.rules import spread_places
from explore.runs.records import Item, Option, Step, StoryResult
from explore.search.baselines import filter_search, greedy_search, random_search
from explore.search.drafts import Draft, Find
from explore.search.examiner import ANSWER, Ask, Examiner, Reply
from explore.search.milestones import milestones_of
from explore.search.passes import astar_search
from explore.search.quotas import Quota, allot
from explore.seeds import shuffled, stream
from explore.settings import SearchSettings, Strategy
from explore.stories.corpus import natural_order
from explore.stories.story import Story

STRATEGIES: dict[Strategy, Callable[[Examiner, Sequence[Quota]], Awaitable[list[Find]]]] = {
    "astar": astar_search,
    "greedy": greedy_search,
    "filter": filter_search,
    "random": random_search,
}

_ORDINARY_SHARE = 0.1
_CONFIRMING_SHARE = 0.15
_FEWEST_ORDERS, _MOST_ORDERS = 2, 8


async def search_story(
    story: Story, drafts: Sequence[Draft], model: Model, settings: SearchSettings, seed: int
) -> StoryResult:
    examiner = Examiner(model, render_story(story), settings.budget, stream(seed, story.id, "orders"))
    usable = [draft for draft in drafts if draft.first_fill]
    quotas = allot(usable, settings.kept, settings, stream(seed, story.id, "quotas"))
    mix = Counter(draft.question.type for quota in quotas for draft in quota.drafts[: quota.count])
    alike = (
        settings.model_copy(update={"types": {name: mix[name] for name in settings.types}})
        if mix
        else settings
    )
    ordinary = await _ordinary(examiner, drafts, alike, stream(seed, story.id, "ordinary"))

    orders = min(_MOST_ORDERS, max(_FEWEST_ORDERS, int(_CONFIRMING_SHARE * settings.budget / settings.kept)))
    with examiner.reserving(orders * settings.kept):
        finds = await STRATEGIES[settings.strategy](examiner, quotas)
    milestones = milestones_of(examiner.replies, quotas, len(finds))
    finds.sort(key=lambda find: natural_order(find.draft.question.id))
    await examiner.put([ask for find in finds for ask in examiner.fresh(find.draft, find.picks, orders)])

    places = spread_places([len(find.picks) + 1 for find in finds], examiner.rng)
    kept = [_kept_item(find, place, examiner) for find, place in zip(finds, places, strict=True)]
    scores = [reply.score for reply in examiner.replies]
    tokens = sum(score.tokens for score in scores)
    return StoryResult(story, tuple(kept), ordinary, len(scores), tokens, mean_mass(scores), milestones)


async def _ordinary(
    examiner: Examiner, drafts: Sequence[Draft], settings: SearchSettings, rng: random.Random
) -> tuple[Item, ...]:
    """Published-style items in the kept items' mix of types, so that the two accuracies compare."""
    count = min(2 * settings.kept, int(_ORDINARY_SHARE * settings.budget))
    drawn = [draft for quota in allot(drafts, count, settings, rng) for draft in quota.drafts[: quota.count]]
    drawn.sort(key=lambda draft: natural_order(draft.question.id))
    asks = [examiner.shuffled(draft, tuple(range(len(draft.published))), "ordinary") for draft in drawn]
    return tuple(_item(reply.ask, [reply]) for reply in await examiner.put(asks))


def _kept_item(find: Find, answer_at: int, examiner: Examiner) -> Item:
    numbered = [
        (number, reply)
        for number, reply in enumerate(examiner.replies, 1)
        if reply.ask.draft is find.draft and reply.ask.purpose != "ordinary"
    ]
    order = shuffled(find.picks, examiner.rng)
    order.insert(answer_at, ANSWER)
    confirming = [reply for _, reply in numbered if reply.ask.purpose == "confirm"]
    return replace(
        _item(Ask(find.draft, tuple(order), "confirm"), confirming),
        p_search=find.p_search,
        steps=tuple(_step(number, reply) for number, reply in numbered),
        spares=tuple(find.draft.pool[at] for at in find.spares),
    )


def _item(shown: Ask, replies: Sequence[Reply]) -> Item:
    """The item with its options in the order `shown`, and the target's view of them from `replies`."""
    totals, source = dict.fromkeys(shown.order, 0.0), shown.source
    for reply in replies:
        for at, logprob in zip(reply.ask.order, reply.score.logprobs, strict=True):
            totals[at] += math.exp(logprob)

    def option(at: int, text: str) -> Option:
        p = totals[at] / len(replies)
        if at == ANSWER:
            return Option(text, "answer", p)
        return Option(text, source[at].kind, p, source[at].bracket)

    question = shown.draft.question
    return Item(
        id=question.id,
        type=question.type,
        state=question.state,
        scenario=question.scenario,
        question=question.text,
        options=tuple(map(option, shown.order, shown.options())),
        answer=shown.order.index(ANSWER),
        choices=tuple(shown.order.index(reply.ask.order[reply.score.choice]) for reply in replies),
        letters=tuple(reply.score.choice for reply in replies),
    )


def _step(number: int, reply: Reply) -> Step:
    ask = reply.ask
    choice = ask.order[reply.score.choice]
    text = ask.draft.question.answer if choice == ANSWER else ask.source[choice].text
    return Step(number, ask.purpose, len(ask.order), reply.p_correct, text)
