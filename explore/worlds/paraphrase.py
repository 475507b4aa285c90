"""Puts a built story and its questions into other words.

Training then teaches the rules and not one wording, and the search leaves the plain text unasked.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

from msgspec.structs import asdict

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled
from explore.runs.records import Paraphrase
from explore.worlds.actions import Action, Enter, KeyAction, Leave, Put
from explore.worlds.generator import ActionSequence, replay
from explore.worlds.objective import QuestionSet
from explore.worlds.questions import WorldQuestion, ask_about_beliefs, write_rationale
from explore.worlds.tracker import BUNDLED, StorySetting, read_settings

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
# Every kept story has a false belief. Trained on those alone, a model always takes someone to be mistaken.
# So this share of stories have their true beliefs asked of a counterfactual, in which people leave too late.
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


def paraphrase_story(asked: QuestionSet, rng: random.Random, only_words: bool = False) -> Paraphrase:
    """With `only_words`, the paraphrase has no asides and no counterfactual."""
    asides, counterfactual = (0, 0.0) if only_words else (_MOST_ASIDES, _COUNTERFACTUAL)
    text, other = _reword_story(asked.sequence, asides, rng), delay_exits(asked.sequence)
    is_moved = other.actions != asked.sequence.actions and rng.random() < counterfactual
    moved = dict(_draw_stand_ins(asked, other, rng)) if is_moved else {}
    questions = {}
    for item in asked.items:
        question = moved[item.id].text if item.id in moved else item.question
        patterns = {} if item.type in _OF_KNOWLEDGE else _IN_QUESTIONS
        questions[item.id] = _reword_question(question, patterns, rng.choice)
    rationales = {name: write_rationale(other, stand_in) for name, stand_in in moved.items()}
    return Paraphrase(text, questions, _reword_story(other, asides, rng) if moved else "", rationales)


def disguise_story(asked: QuestionSet, rng: random.Random) -> QuestionSet:
    """Keeps the plot, questions and options, but gives people other names and avoids the plain wording."""

    def choose(wordings: Sequence[str]) -> str:
        return rng.choice([wording for wording in wordings if wording != wordings[0]])

    rename = _draw_renaming(asked.sequence.world.setting, rng)
    text = " ".join(_reword_action(action, choose) for action in asked.sequence.actions)
    items = []
    for item in asked.items:
        patterns = _IN_KNOWLEDGE_QUESTIONS if item.type in _OF_KNOWLEDGE else _IN_QUESTIONS
        items.append(replace(item, question=rename(_reword_question(item.question, patterns, choose))))
    return replace(asked, text=rename(text), items=tuple(items))


def delay_exits(sequence: ActionSequence) -> ActionSequence:
    """Moves each exit to after the last key action, where the story can still happen so."""
    last = max(at for at, action in enumerate(sequence.actions) if isinstance(action, KeyAction))
    for at in reversed(range(last)):
        if isinstance(leaving := (actions := sequence.actions)[at], Leave):
            with suppress(ExploreError):
                moved = (*actions[:at], *actions[at + 1 : last + 1], leaving, *actions[last + 1 :])
                sequence, last = replay(sequence.world.setting, moved), last - 1
    return sequence


def _draw_stand_ins(
    asked: QuestionSet, other: ActionSequence, rng: random.Random
) -> Iterator[tuple[str, WorldQuestion]]:
    """Draws for each true belief a question of its pair that has the same answer in the `other` story."""
    there = ask_about_beliefs(other.world, max(len(question.chain) for question in asked.questions))
    true_there = {question.text: question for question in there if not question.needs_tom}
    for at, question in enumerate(asked.questions):
        if question.chain and not question.needs_tom:
            pair = (true_there.get(member.text) for member in asked.questions[at - at % 2 :][:2])
            if alike := [member for member in pair if member and member.answer == question.answer]:
                yield asked.items[at].id, rng.choice(alike)


def _draw_renaming(setting: StorySetting, rng: random.Random) -> Callable[[str], str]:
    """A name within another, as in "Mara's desk", stays, since the options do."""
    names = sorted((*setting.people, *setting.room_of, *setting.objects, *setting.topics), key=len)[::-1]
    strangers = shuffled([name for name in _read_bundled_people() if name not in names], rng)
    others = dict(zip(setting.people, strangers, strict=False))
    pattern = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")
    return lambda text: pattern.sub(lambda match: others.get(match[0], match[0]), text)


@cache
def _read_bundled_people() -> list[str]:
    return sorted({name for setting in read_settings(BUNDLED) for name in setting.people})


def _reword_story(sequence: ActionSequence, most_asides: int, rng: random.Random) -> str:
    sentences = [_reword_action(action, rng.choice) for action in sequence.actions]
    for _ in range(rng.randint(0, most_asides)):
        aside = f"{rng.choice(sequence.world.setting.people)} {rng.choice(_ASIDES)}."
        sentences.insert(rng.randint(0, len(sentences)), aside)
    return " ".join(sentences)


def _reword_question(question: str, patterns: Mapping[str, Sequence[str]], choose: Choose) -> str:
    for pattern, wordings in patterns.items():
        question = re.sub(pattern, choose(wordings), question, count=1)
    return question


def _reword_action(action: Action, choose: Choose) -> str:
    if isinstance(action, Enter | Leave):
        verb = choose(_ENTERING if isinstance(action, Enter) else _LEAVING)
        return f"{action.actor} {verb} the {action.room}."
    if not isinstance(action, Put):
        return action.sentence()
    deed = choose(_MOVING if action.source else _PUTTING).format_map(asdict(action))
    return deed + action.sentence().removeprefix(action.deed())
