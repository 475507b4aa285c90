"""Words a question, naming its scenario by number or by a reference, and reads such a text back."""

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
)
from explore.questions.similarity import plain
from explore.questions.types import TYPES, type_of
from explore.stories.story import STATES, Story

# An anchor with this share of an option's meaningful words, or with this many, points at that option.
_ECHOED_SHARE, _ECHOED_WORDS = 1 / 3, 2
_OPENINGS = ("", "Think about the story above. ", "Answer from the story. ")

_STATES = "|".join(STATES)
_STATE = re.compile(rf"\bthe (?:main )?({_STATES})s? of\b|'s (?:main )?({_STATES})\b", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,3}")
_THIS_SCENARIO = re.compile(r"\bthis (?:scenario|one)\b")
_PLACE = re.compile(rf"{_NUMBER.pattern}|{_THIS_SCENARIO.pattern}|\bthe (?:next|preceding)\b")
_QUOTE = re.compile(r'["“]([^"“”]+)["”]')
# A clause ends with a full stop or a quote, and never within a quote.
_CLAUSE = r'(?P<clause>(?:[^"]|"[^"]*")+?(?<=[."]))'


def reworded(question: str) -> str:
    """Gives another wording of any question, even one that we did not write."""
    return _OPENINGS[1] + question


def own_wording(story_id: str, reference: Reference | None) -> int:
    """Picks the wording in which an item is kept. The others are left for choosing the item.

    A story's composed items share one. If each had its own, a search would favour the items whose own wording
    is the easiest, since the two that it sees would be the hardest.
    """
    return zlib.crc32(story_id.encode()) % WORDINGS if reference else 0


def wordings(question: Question, character: str, reference: Reference | None = None) -> tuple[str, ...]:
    """Puts a question in `WORDINGS` ways. With no reference, the first is the question's own text."""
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
    """Finds the references that a story's questions may take. `questions` must be all of its questions.

    `barred` has the clauses of the anchors that a judge has ruled against.
    """

    def __init__(self, story: Story, questions: Sequence[Question], barred: Collection[str] = ()) -> None:
        self._story, self._paraphrases, self._barred = story, ParaphraseFilter(story), barred
        self._answers: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._named: dict[tuple[str, str], tuple[int, ...]] = {}
        for question in questions:
            self._answers[question.type, question.state].update(question.parts)
            self._named[question.type, plain(question.answer)] = type_of(question).scenarios(question)
        self._echoes: dict[str, frozenset[Anchor]] = {}

    @cached_property
    def anchors(self) -> list[Anchor]:
        anchors = anchors_of(self._story, self._paraphrases)
        return [anchor for anchor in anchors if anchor.clause not in self._barred]

    def scenarios_of(self, question_type: str, option: str) -> tuple[int, ...]:
        """Gives the scenarios of the question that the option answers, if there is such a question."""
        return self._named.get((question_type, plain(option)), ())

    def references(self, question: Question, distractors: Sequence[Parts] = ()) -> tuple[Reference, ...]:
        """Lists references whose anchor tells nothing of what is asked, anywhere, nor of a distractor.

        If only the right answer were guarded, an option that the anchor echoes could be ruled out unread.
        """
        kind = type_of(question)
        if not (scenarios := kind.scenarios(question)):
            return ()
        states = {twin for state in kind.states(question) for twin in (state, TWIN_STATES.get(state, state))}
        texts = self._answers[question.type, question.state].union(*distractors)
        echoing = frozenset[Anchor]().union(*map(self._find_echoes, texts))
        needed = [at for at in scenarios if not distractors or kind.needs(question, at, distractors)]
        fair = (anchor for anchor in self.anchors if anchor.state not in states and anchor not in echoing)
        references = (_refer_to_nearest(scenarios, anchor) for anchor in fair)
        return tuple(ref for ref in references if abs(ref.steps) <= MOST_STEPS and ref.scenario in needed)

    def _find_echoes(self, text: str) -> frozenset[Anchor]:
        if text not in self._echoes:
            words = self._paraphrases.similarity.words
            own, least = words(text).meaning, min(_ECHOED_WORDS, _ECHOED_SHARE * words(text).weight)
            self._echoes[text] = frozenset(
                anchor for anchor in self.anchors if (own & words(anchor.clause).meaning).bit_count() >= least
            )
        return self._echoes[text]


class LeadIn(NamedTuple):
    """A reference as seen without the story. "This scenario" is at `place` among the scenarios named."""

    kind: AnchorKind
    steps: int
    place: int


class QuestionText(NamedTuple):
    """`scenarios` has the numbers that a question names, in order, with None where it gives no number."""

    state: str
    scenarios: tuple[int | None, ...]
    lead_in: LeadIn | None = None


def read_question(text: str) -> QuestionText:
    """Reads the text alone. A lead-in is set apart first, since its quote may hold any number or state."""
    for kind, steps, pattern in _compile_lead_ins() if _THIS_SCENARIO.search(text) else ():
        if (match := pattern.match(text)) and (
            this_one := _THIS_SCENARIO.search(asked := text[match.end() :])
        ):
            places = _PLACE.findall(asked)
            is_quote = kind == "state" and match["clause"].endswith('"')
            lead_in = LeadIn("quote" if is_quote else kind, steps, places.index(this_one[0]))
            numbers = tuple(int(place) if place.isdecimal() else None for place in places)
            return QuestionText(_read_state(asked), numbers, lead_in)
    return QuestionText(_read_state(text), tuple(map(int, _NUMBER.findall(text))))


def quoted_scenario(question: str, story: Story) -> int | None:
    """Finds the number of the one scenario, among several, that has what the question quotes."""
    if len(story.scenarios) == 1 or not (quote := _QUOTE.search(question)):
        return None
    texts = enumerate((plain(scenario.words()) for scenario in story.scenarios), 1)
    numbers = [number for number, text in texts if f" {plain(quote[1])} " in f" {text} "]
    return numbers[0] if len(numbers) == 1 else None


def _read_state(asked: str) -> str:
    """In a question about influence, the last state named is the one that is influenced."""
    states: list[tuple[str, str]] = _STATE.findall(asked)
    return "".join(states[-1]).lower() if states else OTHER


@cache
def _compile_lead_ins() -> list[tuple[AnchorKind, int, re.Pattern[str]]]:
    """Lead-ins with no step come last, since one of them is the start of others."""
    openings = "|".join({f"{wording.split()[0]} " for kind in TYPES.values() for wording in kind.wordings})
    kinds: tuple[AnchorKind, ...] = ("state", "first", "last")
    every_step = sorted(range(-MOST_STEPS, MOST_STEPS + 1), key=abs, reverse=True)
    patterns = []
    for steps, kind, wording in product(every_step, kinds, range(WORDINGS)):
        template = re.escape(Reference(Anchor(kind, 0, "CLAUSE"), steps).lead_in(wording))
        patterns.append((kind, steps, re.compile(f"{template.replace('CLAUSE', _CLAUSE)} (?={openings})")))
    return patterns


def _refer_to_nearest(scenarios: Sequence[int], anchor: Anchor) -> Reference:
    return Reference(anchor, min((scenario - anchor.scenario for scenario in scenarios), key=abs))
