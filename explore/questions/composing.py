"""Puts a question in its several wordings, with its scenario named by number or by a reference.

Reads what a question asks from its text alone, as a solver or a file of answers has it.

The lead-in of a composed question is set apart first, since a quote may hold any number or state.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from explore.questions.paraphrases import TWIN_STATES, ParaphraseFilter
from explore.questions.question import OTHER, Parts, Question
from explore.questions.references import (
    MOST_STEPS,
    WORDINGS,
    Anchor,
    AnchorKind,
    Reference,
    anchors_of,
    reference_to,
)
from explore.questions.similarity import plain
from explore.questions.types import TYPES, type_of
from explore.stories.story import STATES, Story

# An anchor with this share of an option's meaningful words, or with this many, points at that option.
_ECHOED_SHARE, _ECHOED_WORDS = 1 / 3, 2
_OPENINGS = ("", "Think about the story above. ", "Answer from the story. ")


def reworded(question: str) -> str:
    """Another wording of any question, even one that we did not write."""
    return _OPENINGS[1] + question


def own_wording(story_id: str, reference: Reference | None) -> int:
    """That in which an item is kept. The others are left for choosing it.

    A story's composed items share one. If each had its own, a search would favour those whose own wording is
    the easiest, since the two that it sees would be the hardest.
    """
    return zlib.crc32(story_id.encode()) % WORDINGS if reference else 0


def wordings(question: Question, character: str, reference: Reference | None = None) -> tuple[str, ...]:
    """The same question, put in `WORDINGS` ways. With no reference, the first is the question's own text."""
    kind = type_of(question)
    if not kind.wordings:
        return tuple(opening + question.text for opening in _OPENINGS)
    if reference is None:
        numbered = [f"scenario {number}" for number in kind.scenarios(question)]
        return (question.text, *(kind.worded(question, character, at, numbered) for at in range(1, WORDINGS)))
    places = kind.places(question, reference.scenario)
    return tuple(
        f"{reference.lead_in(at)} {kind.worded(question, character, at, places)}" for at in range(WORDINGS)
    )


class Composer:
    """Finds the references that a story's questions may take. `questions` are all of them.

    `barred` has the clauses of the anchors that a judge has ruled against.
    """

    def __init__(self, story: Story, questions: Sequence[Question], barred: Collection[str] = ()) -> None:
        self._story, self._paraphrases, self._barred = story, ParaphraseFilter(story), barred
        self._answers: dict[tuple[str, str], set[str]] = defaultdict(set)
        for question in questions:
            self._answers[question.type, question.state].update(question.parts)
        self._named = {(each.type, plain(each.answer)): type_of(each).scenarios(each) for each in questions}
        self._echoes: dict[str, frozenset[Anchor]] = {}

    @cached_property
    def anchors(self) -> list[Anchor]:
        return [
            each for each in anchors_of(self._story, self._paraphrases) if each.clause not in self._barred
        ]

    def scenarios_of(self, question_type: str, option: str) -> tuple[int, ...]:
        """Those of the question that the option answers, if there is one."""
        return self._named.get((question_type, plain(option)), ())

    def references(self, question: Question, distractors: Sequence[Parts] = ()) -> tuple[Reference, ...]:
        """Those whose anchor tells nothing of what is asked, in any scenario, nor of any of the distractors.

        If only the right answer were guarded, an option that the anchor echoes could be ruled out unread.
        """
        kind = type_of(question)
        if not (scenarios := kind.scenarios(question)):
            return ()
        states = {each for state in kind.states(question) for each in (state, TWIN_STATES.get(state, state))}
        texts = self._answers[question.type, question.state].union(*distractors)
        echoing = frozenset[Anchor]().union(*map(self._echoing, texts))
        needed = [each for each in scenarios if not distractors or kind.needs(question, each, distractors)]
        fair = (anchor for anchor in self.anchors if anchor.state not in states and anchor not in echoing)
        found = (reference_to(scenarios, anchor) for anchor in fair)
        return tuple(reference for reference in found if reference and reference.scenario in needed)

    def _echoing(self, text: str) -> frozenset[Anchor]:
        if text not in self._echoes:
            words = self._paraphrases.similarity.words
            own, least = words(text).meaning, min(_ECHOED_WORDS, _ECHOED_SHARE * words(text).weight)
            self._echoes[text] = frozenset(
                anchor for anchor in self.anchors if (own & words(anchor.clause).meaning).bit_count() >= least
            )
        return self._echoes[text]


_STATES = "|".join(STATES)
_STATE = re.compile(rf"\bthe (?:main )?({_STATES})s? of\b|'s (?:main )?({_STATES})\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,3}")
_FOUND = re.compile(r"\bthis (?:scenario|one)\b")
_PLACE = re.compile(rf"{_NUMBER.pattern}|{_FOUND.pattern}|\bthe (?:next|preceding)\b")
_QUOTE = re.compile(r'["“]([^"“”]+)["”]')
# It ends with a full stop or a quote, and never within a quote.
_CLAUSE = r'(?P<clause>(?:[^"]|"[^"]*")+?(?<=[."]))'


class LeadIn(NamedTuple):
    """What a reader who lacks the story sees of a reference. `place` is that of "this scenario" among the
    scenarios that the question names."""

    kind: AnchorKind
    steps: int
    place: int


class QuestionText(NamedTuple):
    """`scenarios` are those that it names, in order, with None for one whose number it does not give."""

    state: str
    scenarios: tuple[int | None, ...]
    lead_in: LeadIn | None = None


def read_question(text: str) -> QuestionText:
    for kind, steps, pattern in _lead_ins() if _FOUND.search(text) else ():
        if (match := pattern.match(text)) and (found := _FOUND.search(asked := text[match.end() :])):
            places = _PLACE.findall(asked)
            is_quote = kind == "state" and match["clause"].endswith('"')
            lead_in = LeadIn("quote" if is_quote else kind, steps, places.index(found[0]))
            numbers = tuple(int(place) if place.isdecimal() else None for place in places)
            return QuestionText(_state_in(asked), numbers, lead_in)
    return QuestionText(_state_in(text), tuple(map(int, _NUMBER.findall(text))))


def quoted_scenario(question: str, story: Story) -> int | None:
    """The number of the one scenario, among several, that has what the question quotes."""
    if len(story.scenarios) == 1 or not (quote := _QUOTE.search(question)):
        return None
    texts = enumerate((plain(scenario.words()) for scenario in story.scenarios), 1)
    numbers = [number for number, text in texts if f" {plain(quote[1])} " in f" {text} "]
    return numbers[0] if len(numbers) == 1 else None


def _state_in(asked: str) -> str:
    """In a question about influence, the last state named is the one that is influenced."""
    states: list[tuple[str, str]] = _STATE.findall(asked)
    return "".join(states[-1]).lower() if states else OTHER


@cache
def _lead_ins() -> list[tuple[AnchorKind, int, re.Pattern[str]]]:
    """Those with no step come last, since one of them is the start of others."""
    openings = "|".join({f"{wording.split()[0]} " for kind in TYPES.values() for wording in kind.wordings})
    kinds: tuple[AnchorKind, ...] = ("state", "first", "last")
    every_step, patterns = sorted(range(-MOST_STEPS, MOST_STEPS + 1), key=abs, reverse=True), []
    for steps, kind, wording in product(every_step, kinds, range(WORDINGS)):
        template = re.escape(Reference(Anchor(kind, 0, "CLAUSE"), steps).lead_in(wording))
        patterns.append((kind, steps, re.compile(f"{template.replace('CLAUSE', _CLAUSE)} (?={openings})")))
    return patterns
