"""Puts a story's questions to the target.

Every question has two options and is asked in both orders. So hardness cannot be bought with more options,
and a liked letter counts for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from explore.core.seeds import shuffled, stream
from explore.models.protocol import Model, Score
from explore.prompts.render import Prompt
from explore.runs.records import Item, Option
from explore.settings.schema import WorldSettings
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import WorldQuestion, belief_questions, chosen, fact_questions, rank

ORDERS = ((0, 1), (1, 0))


@dataclass(frozen=True)
class QuestionSet:
    """A story's chosen questions, and the same as items that are not measured yet."""

    sequence: ActionSequence
    text: str
    questions: tuple[WorldQuestion, ...]
    items: tuple[Item, ...]

    @property
    def needs_tom(self) -> bool:
        return any(question.needs_tom for question in self.questions)


def question_set_for(sequence: ActionSequence, request: WorldSettings, salt: str) -> QuestionSet:
    """The same story always gets the same questions."""
    rng = stream(0, salt, text := sequence.text())
    asked = chosen(
        [*belief_questions(sequence.world, request.order), *fact_questions(sequence)], request.questions, salt
    )
    first = rng.randrange(2)
    places = shuffled([(first + at) % 2 for at in range(len(asked))], rng)
    items = (
        _item(question, min(question.rivals, key=partial(rank, salt + question.text)), place, number)
        for number, (question, place) in enumerate(zip(asked, places, strict=True), 1)
    )
    return QuestionSet(sequence, text, tuple(asked), tuple(items))


class WorldObjective:
    def __init__(self, model: Model) -> None:
        self.scores: list[Score] = []
        self._model = model

    async def measured(self, text: str, items: Sequence[Item]) -> tuple[Item, ...]:
        prompts = [
            Prompt(text, item.question, tuple(item.texts[at] for at in order))
            for item in items
            for order in ORDERS
        ]
        self.scores += (scores := await self._model.score(prompts))
        replies = iter(scores)
        return tuple(item.measured([(order, next(replies)) for order in ORDERS]) for item in items)


def _item(question: WorldQuestion, rival: str, answer_at: int, number: int) -> Item:
    options, order = [Option(rival, "alternative", 0.0)], len(question.chain)
    options.insert(answer_at, Option(question.answer, "answer", 0.0))
    return Item(
        id=f"{question.type}_{number}",
        type=question.type,
        state="fact" if not order else "knowledge" if question.type == "topic" else "belief",
        scenario=None,
        question=question.text,
        options=tuple(options),
        answer=answer_at,
        choices=(),
        order=order,
        needs_tom=question.needs_tom,
    )
