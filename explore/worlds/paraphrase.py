"""Other words for a built story and its questions, so that training teaches the rules and not one wording."""

import random
import re

from explore.runs.records import Paraphrase
from explore.worlds.actions.base import Action
from explore.worlds.actions.handling import Put
from explore.worlds.actions.moving import Enter, Leave
from explore.worlds.counterfactuals import stand_ins, with_late_exits
from explore.worlds.generator import ActionSequence
from explore.worlds.objective import QuestionSet
from explore.worlds.rationales import rationale

_ENTERING = ("entered", "came into", "walked into", "went into", "arrived in", "stepped into")
_LEAVING = ("left", "went out of", "walked out of", "departed from", "stepped out of", "exited")
_PUTTING = (
    "{actor} put the {thing} in the {container}.",
    "{actor} placed the {thing} in the {container}.",
    "The {thing} was stored in the {container} by {actor}.",
    "The {thing} was put in the {container} by {actor}.",
    "The {thing} went in the {container}, where {actor} put it.",
)
_MOVING = (
    "{actor} moved the {thing} from the {source} to the {container}.",
    "{actor} moved the {thing} to the {container}.",
    "{actor} shifted the {thing} to the {container}.",
    "{actor} transferred the {thing} into the {container}.",
    "{actor} took the {thing} out and put it in the {container}.",
)
# They change nobody's beliefs, so a name between two moves need not mean that someone left.
_ASIDES = (
    *("yawned", "felt tired", "enjoys the summer", "is fond of music", "cannot stand the cold"),
    *("admires the view", "hummed a tune", "prefers the mornings", "wore a green coat"),
)
_MOST_ASIDES = 2
# The share of stories whose true beliefs are asked of their counterfactual.
_COUNTERFACTUAL = 0.5
# These end in a topic or a state, which may have any words.
_OF_KNOWLEDGE = ("topic", "object_state")
# A pattern for some of a question's fixed words, and what may stand in their place.
_IN_QUESTIONS = {
    r"^In which container\b": ("In which container", "Where", "Where"),
    r"\bwill look for the\b": (
        "will look for the",
        "looks for the",
        "will hunt for the",
        "expects to find the",
    ),
    r"(?<!will) look for the\b": (" look for the", " hunt for the", " expect to find the"),
    r" now\?$": (" now?", " in fact?", " actually?", " at the end?", " in reality?"),
    r" at first\?$": (" at first?", " at the start?", " originally?", " to begin with?", " at the outset?"),
}


def paraphrased(asked: QuestionSet, rng: random.Random, only_words: bool = False) -> Paraphrase:
    """With `only_words`, it has no asides and no counterfactual."""
    asides, counterfactual = (0, 0.0) if only_words else (_MOST_ASIDES, _COUNTERFACTUAL)
    text, questions = _story(asked.sequence, asides, rng), [each.text for each in asked.questions]
    other, rationales = with_late_exits(asked.sequence), {}
    if other.actions != asked.sequence.actions and rng.random() < counterfactual:
        for at, alike in stand_ins(asked.questions, other):
            chosen = rng.choice(alike)
            questions[at], rationales[asked.items[at].id] = chosen.text, rationale(other, chosen)
    reworded = {
        item.id: each if item.type in _OF_KNOWLEDGE else _question(each, rng)
        for item, each in zip(asked.items, questions, strict=True)
    }
    return Paraphrase(text, reworded, _story(other, asides, rng) if rationales else "", rationales)


def _story(sequence: ActionSequence, most_asides: int, rng: random.Random) -> str:
    sentences = [_sentence(action, rng) for action in sequence.actions]
    for _ in range(rng.randint(0, most_asides)):
        aside = f"{rng.choice(sequence.world.setting.people)} {rng.choice(_ASIDES)}."
        sentences.insert(rng.randint(0, len(sentences)), aside)
    return " ".join(sentences)


def _question(question: str, rng: random.Random) -> str:
    for pattern, wordings in _IN_QUESTIONS.items():
        question = re.sub(pattern, rng.choice(wordings), question, count=1)
    return question


def _sentence(action: Action, rng: random.Random) -> str:
    if isinstance(action, Enter | Leave):
        verb = rng.choice(_ENTERING if isinstance(action, Enter) else _LEAVING)
        return f"{action.actor} {verb} the {action.room}."
    if not isinstance(action, Put):
        return action.sentence()
    deed = rng.choice(_MOVING if action.source else _PUTTING).format(
        actor=action.actor, thing=action.thing, source=action.source, container=action.container
    )
    return deed + action.sentence().removeprefix(action.deed())
