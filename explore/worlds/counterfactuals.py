"""Stories in which people leave too late to miss anything.

Every kept story has a false belief. Trained on those alone, a model always takes someone to be mistaken.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from explore.core.errors import ExploreError
from explore.worlds.actions.base import KeyAction
from explore.worlds.actions.moving import Leave
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.questions import WorldQuestion, belief_questions


def with_late_exits(sequence: ActionSequence) -> ActionSequence:
    """Each exit comes after the last key action instead, where the story can still happen so."""
    last = max(at for at, action in enumerate(sequence.actions) if isinstance(action, KeyAction))
    for at in reversed(range(last)):
        if isinstance(leaving := (actions := sequence.actions)[at], Leave):
            with suppress(ExploreError):
                moved = (*actions[:at], *actions[at + 1 : last + 1], leaving, *actions[last + 1 :])
                sequence, last = replay(sequence.world.setting, moved), last - 1
    return sequence


def stand_ins(
    questions: Sequence[WorldQuestion], other: ActionSequence
) -> Iterator[tuple[int, list[WorldQuestion]]]:
    """The place of each true belief, and those of its pair that have the same answer in the `other` story."""
    order = max(len(each.chain) for each in questions)
    there = {each.text: each for each in belief_questions(other.world, order) if not each.needs_tom}
    for at, question in enumerate(questions):
        if question.chain and not question.needs_tom:
            pair = (there.get(each.text) for each in questions[at - at % 2 :][:2])
            if alike := [each for each in pair if each and each.answer == question.answer]:
                yield at, alike
