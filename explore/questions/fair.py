"""Pools in which, to a reader without the story, every option is as likely to be the answer as any other.

Options are built from the sketch with no regard to which is right. Say a blind guess gives one the chance
p. It joins the pool with probability `reach * p`, and a question whose answer is over that limit is kept
with probability `1 / (reach * p)`. Then p cancels out: a likely option is no more often right than another.
"""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, permutations

import numpy as np

from explore.questions.library import Library, Told
from explore.questions.pool import NO_LESSONS, Lessons, Meanings
from explore.questions.prior import Table, rows_of
from explore.questions.question import Distractor, Kind, Parts, Question, QuestionType, sketch_of
from explore.questions.similarity import plain
from explore.seeds import stream
from explore.stories.story import STATES, Story

# A longer reach gives the search more distractors to choose from, and fewer questions.
_REACH: dict[QuestionType, float] = {
    "type_a_what": 7,
    "type_c_how": 7,
    "type_d_why": 12,
    "type_d_whether": 16,
    "type_d_how": 30,
}
_TABLES: dict[QuestionType, Table] = {
    "type_a_what": "short",
    "type_c_how": "influences",
    "type_d_why": "reasons",
}
_DONORS = 16
# A story gives about three options, so the pool has about two for each slot.
_SLOTS_FOR_EACH_STORY = 1.5

# One story's share of a pool.
_Group = dict[Parts, Kind]


@dataclass(frozen=True)
class _Candidate:
    parts: Parts
    kind: Kind
    chance: float


class FairPools:
    """Builds the pools of one story's questions."""

    def __init__(self, story: Story, library: Library, seed: int, lessons: Lessons = NO_LESSONS) -> None:
        self._story, self._seed, self._lessons = story, seed, lessons
        self._own = Told(sketch_of(story), library.guesses(story))
        self._donors = list(islice(library.matched_donors(story, seed), _DONORS))
        self._meanings = Meanings(story)

    def of(self, question: Question, slots: int) -> tuple[Distractor, ...]:
        """The first `slots` make a fair item. Empty if the question is too easily guessed."""
        rng, reach = stream(self._seed, self._story.id, question.id, "fair"), _REACH[question.type]
        own = list(_candidates(self._own, question))
        chance = sum(each.chance for each in own if each.parts == question.parts)
        if not chance or rng.random() * reach * chance > 1:
            return ()
        home = _drawn(own, reach, rng)
        home.setdefault(question.parts, "other_scenario")
        groups = list(self._unlike(question, self._groups(question, home, slots, rng)))
        rng.shuffle(groups)
        groups.sort(key=lambda group: not _holds_answer(group, question))
        if not groups or not _holds_answer(groups[0], question):
            return ()
        written: _Group = dict.fromkeys(self._lessons.written.get(question.id, ()), "written")
        pool: dict[str, Distractor] = {}
        for parts, kind in chain(*(group.items() for group in (*groups, written))):
            text = question.word(parts)
            if not self._meanings.also_right(question, parts) and not self._lessons.bars(question.id, text):
                pool.setdefault(plain(text), Distractor(text, kind, _bracket(question, parts)))
        return tuple(pool.values())

    def _groups(self, question: Question, home: _Group, slots: int, rng: random.Random) -> list[_Group]:
        """This story's options and those that others lend, drawn alike and in random order."""
        wanted = math.ceil(slots / _SLOTS_FOR_EACH_STORY) - 1 if question.type in _TABLES else 0
        donors = rng.sample(self._donors, min(wanted, len(self._donors)))
        offers = (_candidates(donor, self._as_asked_of(donor, question)) for donor in donors)
        lent = (_drawn(candidates, _REACH[question.type], rng) for candidates in offers)
        foreign: list[_Group] = [dict.fromkeys(group, "other_story") for group in lent]
        groups = rng.sample([home, *foreign], len(foreign) + 1)
        return [dict(rng.sample(list(group.items()), len(group))) for group in groups]

    def _as_asked_of(self, donor: Told, question: Question) -> Question:
        """About the same point in a story that may be of another length."""
        first = 2 if question.type == "type_d_why" else 1
        mine, theirs = (len(told.sketch.tracks[question.state].short) - first for told in (self._own, donor))
        return replace(question, scenario=first + round((question.at + 1 - first) * theirs / max(1, mine)))

    def _unlike(self, question: Question, groups: Iterable[_Group]) -> Iterator[_Group]:
        """Drops each option that is like an earlier one, and each story that is left with only one.

        The answer is not spared. If it were, common wordings would be right more often than rare ones.
        """
        taken: list[Parts] = []
        for group in groups:
            left: _Group = {}
            for parts, kind in group.items():
                if self._can_show(question, parts) and not self._meanings.has_like(parts, chain(left, taken)):
                    left[parts] = kind
            if len(left) > 1:
                taken += left
                yield left

    def _can_show(self, question: Question, parts: Parts) -> bool:
        if question.type == "type_d_whether":
            return not self._meanings.has_like(parts[:1], [parts[1:]])
        # A text that mentions a scenario tells its own place, and other stories never lend one.
        return question.type == "type_d_how" or (bool(parts[0]) and "scenario" not in parts[0].casefold())


def _holds_answer(group: _Group, question: Question) -> bool:
    return group.get(question.parts, "other_story") != "other_story"


def _drawn(candidates: Iterable[_Candidate], reach: float, rng: random.Random) -> _Group:
    return {each.parts: each.kind for each in candidates if rng.random() < reach * each.chance}


def _bracket(question: Question, parts: Parts) -> int:
    """A target may fall most for near misses, or for long options. An item made of only those would have the
    answer at its centre, or as its shortest."""
    in_place = sum(mine == right for mine, right in zip(parts, question.parts, strict=True))
    return 2 * in_place + (len(question.word(parts)) > len(question.answer))


def _candidates(told: Told, question: Question) -> Iterator[_Candidate]:
    """The answer is among them."""
    guess, short = told.guesses["short"][question.state], told.sketch.tracks[question.state].short
    match question.type:
        case "type_d_how":
            for order, chance in zip(guess.orders.tolist(), guess.chances.tolist(), strict=True):
                parts = tuple(short[at] for at in order)
                yield _Candidate(parts, "reversed" if parts == short[::-1] else "reordered", chance)
        case "type_d_whether":
            chances = guess.around(question.at)
            kinds: dict[int, Kind] = {1: "other_scenario", -1: "reversed"}
            for first, second in permutations(range(len(short)), 2):
                kind = kinds.get(second - first, "reordered")
                yield _Candidate((short[first], short[second]), kind, chances[first, second])
        case "type_d_why":
            yield from _reasons(told, question)
        case _:
            table = _TABLES[question.type]
            texts, guess = rows_of(told.sketch, table)[question.state], told.guesses[table][question.state]
            for text, chance in zip(texts, guess.at(question.at).tolist(), strict=True):
                yield _Candidate((text,), "other_scenario", chance)


def _reasons(told: Told, question: Question) -> Iterator[_Candidate]:
    """A reason's wording says little of its state, so those of the other states serve too."""
    step, asked, guesses = question.at - 1, STATES.index(question.state), told.guesses["reasons"]
    weights = {state: guess.at(step) * guess.states[:, asked] for state, guess in guesses.items()}
    total = float(np.sum(list(chain(*weights.values()))))
    for state, texts in rows_of(told.sketch, "reasons").items():
        kind: Kind = "other_scenario" if state == question.state else "other_state"
        for at, text in enumerate(texts):
            if state == question.state or at != step:
                yield _Candidate((text,), kind, weights[state][at] / total)
