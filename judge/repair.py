"""Replaces distractors that were ruled right, and measures the target on the new item."""

import random
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from explore.models.protocol import Model
from explore.prompts import Prompt
from explore.questions.question import Kind
from explore.questions.rules import kind_room, spread_places
from explore.runs.records import Item, Option


@dataclass(frozen=True)
class Repairer:
    target: Model
    context: str
    limits: Mapping[Kind, float]

    async def repaired(self, item: Item, right: Collection[int], rng: random.Random) -> Item | None:
        """None if the spares have run out."""
        options, spares = list(item.options), list(item.spares)
        room = kind_room(self.limits, len(options) - 1)
        taken = Counter(option.kind for at, option in enumerate(options) if at not in right)
        for at in sorted(right):
            allowed = [each for each in spares if taken[each.kind] < room[each.kind]]
            if not allowed:
                return None
            spare = next((each for each in allowed if each.bracket == options[at].bracket), allowed[0])
            spares.remove(spare)
            taken[spare.kind] += 1
            options[at] = Option(spare.text, spare.kind, 0.0, spare.bracket)
        return await self._measured(replace(item, options=tuple(options), spares=tuple(spares)), rng)

    async def _measured(self, item: Item, rng: random.Random) -> Item:
        wrong = [at for at in range(len(item.options)) if at != item.answer]
        orders = []
        for place in spread_places([len(item.options)] * len(item.choices), rng):
            orders.append(order := rng.sample(wrong, len(wrong)))
            order.insert(place, item.answer)
        prompts = [
            Prompt(self.context, item.question, tuple(item.texts[at] for at in each)) for each in orders
        ]
        return item.measured(list(zip(orders, await self.target.score(prompts), strict=True)))
