"""Replaces distractors that were ruled right, and measures the target on the new item."""

import random
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from explore.models.protocol import Model
from explore.models.wrappers import Replies, is_stored
from explore.questions.choices import FEWEST_OPTIONS
from explore.questions.constraints import kind_room
from explore.questions.features import parts_of
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Distractor, Kind, Question
from explore.questions.types import type_of
from explore.runs.measuring import fresh_orders, measured
from explore.runs.records import Item, Option


@dataclass(frozen=True)
class Repairer:
    """`searched` has the search's replies. They ranked the spares, so their prompts are not used again."""

    target: Model
    context: str
    limits: Mapping[Kind, float]
    paraphrases: ParaphraseFilter
    searched: Replies

    async def repaired(
        self, question: Question, item: Item, right: Collection[int], rng: random.Random
    ) -> Item | None:
        """An option with no spare to replace it is dropped. None if too few would be left."""
        options = {at: option for at, option in enumerate(item.options) if at not in right}
        # What says the same as an option that is right is right too.
        spares = self._unlike(question, item.spares, [item.texts[at] for at in right])
        room = kind_room(self.limits, len(item.options) - 1)
        for at in sorted(right):
            taken = Counter(option.kind for option in options.values())
            unlike = self._unlike(question, spares, [option.text for option in options.values()])
            if allowed := [each for each in unlike if taken[each.kind] < room[each.kind]]:
                spare = next(
                    (each for each in allowed if each.bracket == item.options[at].bracket), allowed[0]
                )
                spares.remove(spare)
                options[at] = Option(spare.text, spare.kind, 0.0, spare.bracket)
        if len(places := sorted(options)) < FEWEST_OPTIONS:
            return None
        shown = tuple(options[at] for at in places)
        mended = replace(item, options=shown, answer=places.index(item.answer), spares=tuple(spares))
        orders = fresh_orders(mended, self.context, len(item.choices), rng, partial(is_stored, self.searched))
        return await measured(mended, orders, self.context, self.target)

    def _unlike(
        self, question: Question, spares: Iterable[Distractor], texts: Sequence[str]
    ) -> list[Distractor]:
        def is_new(spare: Distractor) -> bool:
            own, *others = parts_of([spare.text, *texts])
            return not any(type_of(question).say_the_same(self.paraphrases, own, other) for other in others)

        return list(filter(is_new, spares))
