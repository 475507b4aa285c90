"""Measures the target on a stored item in a form that the search did not score, as after a repair."""

import random
from collections.abc import Callable, Sequence

from explore.models.protocol import Scorer
from explore.prompts.render import Prompt
from explore.questions.question import spread_places
from explore.runs.records import Item

_MOST_DRAWS = 20


async def measure_item(item: Item, orders: Sequence[Sequence[int]], context: str, target: Scorer) -> Item:
    scores = await target.score([_make_prompt(item, context, order) for order in orders])
    return item.measured(list(zip(orders, scores, strict=True)))


def draw_fresh_orders(
    item: Item, context: str, count: int, rng: random.Random, was_asked: Callable[[Prompt], bool]
) -> list[list[int]]:
    """Draws orders with the answer's place spread evenly. An order that `was_asked` is drawn again."""
    wrong = [at for at in range(len(item.options)) if at != item.answer]
    orders = []
    for place in spread_places([len(item.options)] * count, rng):
        for _ in range(_MOST_DRAWS):
            order = rng.sample(wrong, len(wrong))
            order.insert(place, item.answer)
            if not was_asked(_make_prompt(item, context, order)):
                break
        orders.append(order)
    return orders


def _make_prompt(item: Item, context: str, order: Sequence[int]) -> Prompt:
    return Prompt(context, item.question, tuple(item.texts[at] for at in order))
