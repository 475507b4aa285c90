"""Yes-or-no questions that tell whether a retelling of a step means what the step does."""

import random
from collections.abc import Iterator

from explore.core.seeds import shuffled
from explore.worlds.actions.talk import Distrust
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import YES, YES_OR_NO, belief_questions, fact_questions

_OF_EACH_ANSWER = 4
_ORDER = 2


def checks_for(before: ActionSequence, after: ActionSequence, rng: random.Random) -> list[tuple[str, bool]]:
    """Some whose right answer is yes and some no, so that a judge who always agrees passes nothing.

    What the step changed comes first. Then come false beliefs, which a retelling most easily loses.
    """
    earlier = {text: is_true for text, is_true, _ in _statements(before)}
    ranked = sorted(
        shuffled(_statements(after), rng), key=lambda each: (earlier.get(each[0]) == each[1], not each[2])
    )
    checks: list[tuple[str, bool]] = []
    for answer in (True, False):
        fitting = [each for each in ranked if each[1] == answer]
        false_beliefs = [each for each in fitting if each[2]][:1]
        checks += [(text, answer) for text, _, _ in dict.fromkeys(false_beliefs + fitting)][:_OF_EACH_ANSWER]
    return checks


def _statements(sequence: ActionSequence) -> Iterator[tuple[str, bool, bool]]:
    """Each question, whether its answer is yes, and whether it needs theory of mind."""
    world = sequence.world
    for person in dict.fromkeys(action.actor for action in sequence.actions):
        for room, people in world.present.items():
            yield f"Is {person} in the {room} now?", person in people, False
            yield f"Is {person} outside the {room} now?", person not in people, False
    for action in sequence.actions:
        if isinstance(action, Distrust):
            yield f"Does {action.actor} still trust {action.speaker}?", False, False
    for question in (*belief_questions(world, _ORDER), *fact_questions(sequence)):
        if question.answer in YES_OR_NO:
            yield question.text, question.answer == YES, question.needs_tom
        else:
            for place in (question.answer, *question.rivals):
                yield f"{question.text} Is it the {place}?", place == question.answer, question.needs_tom
