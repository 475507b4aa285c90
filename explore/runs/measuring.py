"""Measures a target on an item that the search did not score as it stands."""

import random

from explore.models.protocol import Scorer
from explore.prompts.render import Prompt
from explore.questions.constraints import spread_places
from explore.runs.records import Item


async def measured(item: Item, context: str, count: int, target: Scorer, rng: random.Random) -> Item:
    """On `count` random orders, with the answer's place spread evenly over them."""
    wrong = [at for at in range(len(item.options)) if at != item.answer]
    orders = []
    for place in spread_places([len(item.options)] * count, rng):
        orders.append(order := rng.sample(wrong, len(wrong)))
        order.insert(place, item.answer)
    prompts = [Prompt(context, item.question, tuple(item.texts[at] for at in each)) for each in orders]
    return item.measured(list(zip(orders, await target.score(prompts), strict=True)))
