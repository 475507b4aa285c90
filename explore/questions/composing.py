"""Puts a question in its several wordings, with its scenario named by number or by a reference."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from explore.questions.paraphrases import TWIN_STATES, ParaphraseFilter
from explore.questions.question import Question
from explore.questions.references import WORDINGS, Anchor, Reference, anchors_of, reference_to
from explore.questions.types import type_of
from explore.stories.story import Story

# An anchor with this share of an option's meaningful words, or with this many, points at that option.
_ECHOED_SHARE, _ECHOED_WORDS = 1 / 3, 2
_OPENINGS = ("", "Think about the story above. ", "Answer from the story. ")


def reworded(question: str) -> str:
    """Another wording of any question, even one that we did not write."""
    return _OPENINGS[1] + question


def own_wording(reference: Reference | None) -> int:
    """That in which an item is kept. The others are left for choosing it."""
    return zlib.crc32(f"{reference.steps} {reference.anchor.clause}".encode()) % WORDINGS if reference else 0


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
        self._fair: dict[tuple[str, str], list[Anchor]] = {}

    @cached_property
    def anchors(self) -> list[Anchor]:
        return [
            each for each in anchors_of(self._story, self._paraphrases) if each.clause not in self._barred
        ]

    def references(self, question: Question) -> tuple[Reference, ...]:
        if not (scenarios := type_of(question).scenarios(question)):
            return ()
        if (key := (question.type, question.state)) not in self._fair:
            self._fair[key] = self._fair_anchors(question)
        return tuple(filter(None, (reference_to(scenarios, anchor) for anchor in self._fair[key])))

    def _fair_anchors(self, question: Question) -> list[Anchor]:
        """Those that tell nothing of what is asked, in any scenario.

        If only the right answer were guarded, an option that the anchor echoes could be ruled out unread.
        """
        words = self._paraphrases.similarity.words
        states = type_of(question).states(question)
        barred = {*states, *(TWIN_STATES[state] for state in states if state in TWIN_STATES)}
        answers = list(map(words, self._answers[question.type, question.state]))

        def echoes(anchor: Anchor) -> bool:
            meaning = words(anchor.clause).meaning
            return any(
                (answer.meaning & meaning).bit_count() >= min(_ECHOED_WORDS, _ECHOED_SHARE * answer.weight)
                for answer in answers
            )

        return [anchor for anchor in self.anchors if anchor.state not in barred and not echoes(anchor)]
