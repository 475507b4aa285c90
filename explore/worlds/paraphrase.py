"""Other words for a built story and its questions.

With them, training teaches the rules and not one wording, and the search leaves the plain text unasked.

Stories in which people leave too late to miss anything.

Every kept story has a false belief. Trained on those alone, a model always takes someone to be mistaken.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled
from explore.runs.records import Paraphrase
from explore.worlds.actions.base import Action, Enter, KeyAction, Leave
from explore.worlds.actions.handling import Put
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import QuestionSet
from explore.worlds.questions import WorldQuestion, belief_questions, rationale
from explore.worlds.tracker import BUNDLED, StorySetting, read_settings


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


Choose = Callable[[Sequence[str]], str]

# Every list of wordings starts with the plain one.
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
_IN_KNOWLEDGE_QUESTIONS = {
    r"\b(knows?) about\b": (r"\1 about", r"\1 of"),
    r"\bbelieve(s?) that\b": (r"believe\1 that", r"think\1 that"),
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
        item.id: each if item.type in _OF_KNOWLEDGE else _question(each, _IN_QUESTIONS, rng.choice)
        for item, each in zip(asked.items, questions, strict=True)
    }
    return Paraphrase(text, reworded, _story(other, asides, rng) if rationales else "", rationales)


def disguised(asked: QuestionSet, rng: random.Random) -> QuestionSet:
    """The same plot, questions and options, with other people's names and never the plain wording."""

    def choose(wordings: Sequence[str]) -> str:
        return rng.choice([wording for wording in wordings if wording != wordings[0]])

    rename = _renaming(asked.sequence.world.setting, rng)
    text = " ".join(_sentence(action, choose) for action in asked.sequence.actions)
    items = []
    for item in asked.items:
        wordings = _IN_KNOWLEDGE_QUESTIONS if item.type in _OF_KNOWLEDGE else _IN_QUESTIONS
        items.append(replace(item, question=rename(_question(item.question, wordings, choose))))
    return replace(asked, text=rename(text), items=tuple(items))


def _renaming(setting: StorySetting, rng: random.Random) -> Callable[[str], str]:
    """A name within another, as in "Mara's desk", stays, since the options do."""
    names = sorted((*setting.people, *setting.room_of, *setting.objects, *setting.topics), key=len)[::-1]
    strangers = shuffled([name for name in _bundled_people() if name not in names], rng)
    others = dict(zip(setting.people, strangers, strict=False))
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")
    return lambda text: pattern.sub(lambda match: others.get(match[0], match[0]), text)


@cache
def _bundled_people() -> list[str]:
    return sorted({name for setting in read_settings(BUNDLED) for name in setting.people})


def _story(sequence: ActionSequence, most_asides: int, rng: random.Random) -> str:
    sentences = [_sentence(action, rng.choice) for action in sequence.actions]
    for _ in range(rng.randint(0, most_asides)):
        aside = f"{rng.choice(sequence.world.setting.people)} {rng.choice(_ASIDES)}."
        sentences.insert(rng.randint(0, len(sentences)), aside)
    return " ".join(sentences)


def _question(question: str, patterns: Mapping[str, Sequence[str]], choose: Choose) -> str:
    for pattern, wordings in patterns.items():
        question = re.sub(pattern, choose(wordings), question, count=1)
    return question


def _sentence(action: Action, choose: Choose) -> str:
    if isinstance(action, Enter | Leave):
        verb = choose(_ENTERING if isinstance(action, Enter) else _LEAVING)
        return f"{action.actor} {verb} the {action.room}."
    if not isinstance(action, Put):
        return action.sentence()
    deed = choose(_MOVING if action.source else _PUTTING).format(
        actor=action.actor, thing=action.thing, source=action.source, container=action.container
    )
    return deed + action.sentence().removeprefix(action.deed())
