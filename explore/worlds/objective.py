"""Puts a story's questions to the target.

Every question has two options and is asked in both orders. So hardness cannot be bought with more options,
and a liked letter counts for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from explore.models.protocol import Model, Score
from explore.prompts.render import Prompt
from explore.runs.records import Item, Option
from explore.worlds.generator import ActionSequence
from explore.worlds.pairs import rank
from explore.worlds.questions import WorldQuestion

ORDERS = ((0, 1), (1, 0))
# The least that a searched pair costs: it is asked in disguise and in plain text, beside an unsearched pair.
PROMPTS_PER_PAIR = 3 * 2 * len(ORDERS)


@dataclass(frozen=True)
class QuestionSet:
    """A story's chosen questions, and the same as items that are not measured yet."""

    sequence: ActionSequence
    text: str
    questions: tuple[WorldQuestion, ...]
    items: tuple[Item, ...]


def question_set_for(sequence: ActionSequence, questions: Sequence[WorldQuestion], salt: str) -> QuestionSet:
    """A pair's options come in one order, so one of its answers is first and one is second."""
    text = sequence.text()
    items = (_item(each, number, f"{salt} {text}") for number, each in enumerate(questions, 1))
    return QuestionSet(sequence, text, tuple(questions), tuple(items))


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


def _item(question: WorldQuestion, number: int, salt: str) -> Item:
    texts, order = sorted((question.answer, *question.rivals), key=partial(rank, salt)), len(question.chain)
    options = (Option(each, "answer" if each == question.answer else "alternative", 0.0) for each in texts)
    return Item(
        id=f"{question.type}_{number}",
        type=question.type,
        state="fact" if not order else "knowledge" if question.type == "topic" else "belief",
        scenario=None,
        question=question.text,
        options=tuple(options),
        answer=texts.index(question.answer),
        choices=(),
        order=order,
        needs_tom=question.needs_tom,
    )
