"""Puts a question in its several wordings, with its scenario named by number or by a reference."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from explore.questions.paraphrases import TWIN_STATES, ParaphraseFilter
from explore.questions.question import Parts, Question
from explore.questions.references import WORDINGS, Anchor, Reference, anchors_of, reference_to
from explore.questions.similarity import plain
from explore.questions.types import type_of
from explore.stories.story import Story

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
