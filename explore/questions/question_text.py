"""Reads what a question asks from its text alone, as a solver or a file of answers has it.

The lead-in of a composed question is set apart first, since a quote may hold any number or state.
"""

import re
from functools import cache
from itertools import product
from typing import NamedTuple

from explore.questions.question import OTHER
from explore.questions.references import MOST_STEPS, WORDINGS, Anchor, AnchorKind, Reference
from explore.questions.similarity import plain
from explore.questions.types import TYPES
from explore.stories.story import STATES, Story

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
