"""Measures a target on an item that the search did not score as it stands."""

import random
from collections.abc import Callable, Sequence

from explore.models.protocol import Scorer
from explore.prompts.render import Prompt
from explore.questions.constraints import spread_places
from explore.runs.records import Item

_MOST_DRAWS = 20


async def measured(item: Item, orders: Sequence[Sequence[int]], context: str, target: Scorer) -> Item:
    scores = await target.score([_prompt(item, context, order) for order in orders])
    return item.measured(list(zip(orders, scores, strict=True)))


def fresh_orders(
    item: Item, context: str, count: int, rng: random.Random, was_asked: Callable[[Prompt], bool]
) -> list[list[int]]:
    """Random, with the answer's place spread evenly over them. One that `was_asked` is drawn again."""
    wrong = [at for at in range(len(item.options)) if at != item.answer]
    orders = []
    for place in spread_places([len(item.options)] * count, rng):
        for _ in range(_MOST_DRAWS):
            order = rng.sample(wrong, len(wrong))
            order.insert(place, item.answer)
            if not was_asked(_prompt(item, context, order)):
                break
        orders.append(order)
    return orders


def _prompt(item: Item, context: str, order: Sequence[int]) -> Prompt:
    return Prompt(context, item.question, tuple(item.texts[at] for at in order))
