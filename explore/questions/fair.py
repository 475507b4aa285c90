"""Pools in which, to a reader without the story, every option is as likely to be the answer as any other.

Options are built from the sketch with no regard to which is right. Say a blind guess gives one the chance
p. It joins the pool with probability `reach * p`, and a question whose answer is over that limit is kept
with probability `1 / (reach * p)`. Then p cancels out: a likely option is no more often right than another.
"""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, permutations, starmap

import numpy as np

from explore.questions.cast import Retelling
from explore.questions.library import Book, Library
from explore.questions.pool import NO_LESSONS, Lessons, Meanings
from explore.questions.prior import Table, rows_of
from explore.questions.question import Distractor, Kind, Parts, Question, QuestionType
from explore.questions.similarity import Words, plain
from explore.seeds import shuffled, stream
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
# A story gives about three options, so the pool has about two for each slot.
_SLOTS_FOR_EACH_STORY = 1.5

# One story's share of a pool.
_Group = dict[Parts, Kind]
# An option with its chance under a blind guess.
_Candidate = tuple[Parts, Kind, float]


class FairPools:
    """Builds the pools of one story's questions."""

    def __init__(self, story: Story, library: Library, seed: int, lessons: Lessons = NO_LESSONS) -> None:
        self._story, self._seed, self._lessons = story, seed, lessons
        self._own = own = library.book(story)
        self._donors = [(each, Retelling(each.cast, own.cast)) for each in library.matched_donors(own, seed)]
        self._meanings = Meanings(story)

    def of(self, question: Question, slots: int) -> tuple[Distractor, ...]:
        """The first `slots` make a fair item. Empty if the question is too easily guessed."""
        rng, reach = stream(self._seed, self._story.id, question.id, "fair"), _REACH[question.type]
        own = _candidates(self._own, question, question.at)
        chance = sum([chance for parts, _, chance in own if parts == question.parts])
        if not chance or rng.random() * reach * chance > 1:
            return ()
        home = _drawn(own, reach, rng)
        home.setdefault(question.parts, "other_scenario")
        groups = self._thinned(question, self._groups(question, home, slots, rng))
        if not groups:
            return ()
        written: _Group = dict.fromkeys(self._lessons.written.get(question.id, ()), "written")
        pool: dict[str, Distractor] = {}
        for group in (groups[0], *shuffled(groups[1:], rng), written):
            for parts, kind in group.items():
                text = question.word(parts)
                if not self._meanings.also_right(question, parts) and not self._lessons.bars(
                    question.id, text
                ):
                    pool.setdefault(plain(text), Distractor(text, kind, _bracket(question, parts, text)))
        return tuple(pool.values())

    def _groups(self, question: Question, home: _Group, slots: int, rng: random.Random) -> Iterator[_Group]:
        """This story's options and those that others lend, drawn alike and in random order."""
        wanted = math.ceil(slots / _SLOTS_FOR_EACH_STORY) - 1 if question.type in _TABLES else 0
        for donor in shuffled([None, *shuffled(self._donors, rng)[:wanted]], rng):
            group = self._lent(*donor, question, rng) if donor else home
            yield dict(shuffled(group.items(), rng))

    def _lent(self, donor: Book, retelling: Retelling, question: Question, rng: random.Random) -> _Group:
        """About the same point in a story that may be of another length."""
        first = int(question.type == "type_d_why")
        mine, theirs = len(self._story.scenarios) - 1 - first, len(donor.story.scenarios) - 1 - first
        at = first + round((question.at - first) * theirs / max(1, mine))
        drawn = _drawn(_candidates(donor, question, at), _REACH[question.type], rng)
        return {(retelling.text(text),): "other_story" for (text,) in drawn}

    def _thinned(self, question: Question, groups: Iterable[_Group]) -> list[_Group]:
        """Drops each option that is like an earlier one, and each story that is left with only one.

        The answer is not spared. If it were, common wordings would be right more often than rare ones. Its
        group comes back first, and if it was dropped, so is everything.
        """
        kept: list[_Group] = []
        taken: list[Words] = []
        for group in groups:
            left = (
                self._unlike_texts(group, taken)
                if question.type in _TABLES
                else self._unlike(question, group)
            )
            if _holds_answer(group, question):
                if len(left) < 2 or question.parts not in left:
                    return []
                kept.insert(0, left)
            elif len(left) > 1:
                kept.append(left)
        return kept

    def _unlike_texts(self, group: _Group, taken: list[Words]) -> _Group:
        """Adds what is left to `taken`, unless it is only one."""
        left: _Group = {}
        for (text,), kind in group.items():
            # A text that mentions a scenario tells its own place, and other stories never lend one.
            if text and "scenario" not in text.casefold():
                words = self._meanings.similarity.words(text)
                if not words.is_like_any(taken):
                    left[text,] = kind
                    taken.append(words)
        if len(left) == 1:
            taken.pop()
        return left

    def _unlike(self, question: Question, group: _Group) -> _Group:
        """Changes and sequences are compared state by state."""
        states, alike = self._own.sketch.tracks[question.state].short, self._meanings.similarity.alike
        if not any(starmap(alike, combinations(states, 2))):
            return group
        left: _Group = {}
        for parts, kind in group.items():
            is_no_change = question.type == "type_d_whether" and alike(*parts)
            if not is_no_change and not any(all(map(alike, parts, other)) for other in left):
                left[parts] = kind
        return left


def _holds_answer(group: _Group, question: Question) -> bool:
    return group.get(question.parts, "other_story") != "other_story"


def _drawn(candidates: Iterable[_Candidate], reach: float, rng: random.Random) -> _Group:
    return {parts: kind for parts, kind, chance in candidates if rng.random() < reach * chance}


def _bracket(question: Question, parts: Parts, text: str) -> int:
    """A target may fall most for near misses, or for long options. An item made of only those would have the
    answer at its centre, or as its shortest."""
    return 2 * sum(map(str.__eq__, parts, question.parts)) + (len(text) > len(question.answer))


def _candidates(book: Book, question: Question, at: int) -> Sequence[_Candidate]:
    """For the question as asked of this book's scenario with the index `at`. The answer is among them."""
    if question.type == "type_d_why":
        return _reasons(book, question, at - 1)
    if table := _TABLES.get(question.type):
        texts, guess = rows_of(book.sketch, table)[question.state], book.guesses[table][question.state]
        return [
            ((text,), "other_scenario", p) for text, p in zip(texts, guess.places[at].tolist(), strict=True)
        ]
    guess, short = book.guesses["short"][question.state], book.sketch.tracks[question.state].short
    if question.type == "type_d_how":
        orders, backwards = map(tuple, np.array(short, dtype=object)[guess.orders].tolist()), short[::-1]
        return [
            (parts, "reversed" if parts == backwards else "reordered", chance)
            for parts, chance in zip(orders, guess.chances.tolist(), strict=True)
        ]
    chances = guess.around(at).tolist()
    kinds: dict[int, Kind] = {1: "other_scenario", -1: "reversed"}
    return [
        ((short[first], short[second]), kinds.get(second - first, "reordered"), chances[first][second])
        for first, second in permutations(range(len(short)), 2)
    ]


def _reasons(book: Book, question: Question, step: int) -> list[_Candidate]:
    """A reason's wording says little of its state, so those of the other states serve too."""
    asked, guesses = STATES.index(question.state), book.guesses["reasons"]
    weights = {state: (guess.places[step] * guess.states[asked]).tolist() for state, guess in guesses.items()}
    total = sum(map(sum, weights.values()))
    return [
        ((text,), "other_scenario" if state == question.state else "other_state", weights[state][at] / total)
        for state, track in book.sketch.tracks.items()
        for at, text in enumerate(track.reasons)
        if state == question.state or at != step
    ]
