"""The pool of a question that came with its story: its own options, the judge's, and its neighbours'."""

import re
from functools import partial
from itertools import combinations, islice

from explore.questions.characters import characters_of
from explore.questions.question import Distractor, Question
from explore.questions.similarity import Similarity, meaningful, plain, share_most_words
from explore.questions.types import GIVEN
from explore.questions.wide_pool import POOL_SIZE, JudgeFeedback, Pool
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenQuestion, GivenSet, Story

_ASKS = re.compile(r"\b(?:how (?:many|much|long|old|often)|how|what|when|where|which|whose|who|why)\b")
_NAME = re.compile(r"(?<= )[A-Z]\w*|\d+")


class GivenPools:
    """With `is_balanced`, items pay for shortcuts. No corpus says what is likely, so the guesses are even."""

    def __init__(self, story: Story, given: GivenSet, feedback: JudgeFeedback, is_balanced: bool) -> None:
        self._given, self._feedback, self._is_balanced = given, feedback, is_balanced
        self._similarity = Similarity(" ".join(character.name for character in characters_of(story)))

    def of(self, question: Question) -> Pool:
        """Its author has said that its own distractors are wrong. Any other must be unlike the answer."""
        own = GIVEN.own_distractors(self._given, question)
        taken = {plain(each.text) for each in own}
        others: dict[str, Distractor] = {}
        for each in self._others(question):
            if plain(each.text) not in taken:
                others.setdefault(plain(each.text), each)
        allowed = (
            each for each in (*own, *others.values()) if not self._feedback.bars(question.id, each.text)
        )
        pool = tuple(islice(allowed, POOL_SIZE))
        alike = frozenset(
            (first, second)
            for (first, one), (second, other) in combinations(enumerate(pool), 2)
            if other.kind != "given" and self._similarity.alike(one.text, other.text)
        )
        return Pool(pool, (1 / (len(pool) + 1),) * (len(pool) + 1) if self._is_balanced else (), alike)

    def _others(self, question: Question) -> list[Distractor]:
        written = self._feedback.written.get(question.id, ())
        asked = self._given.named(question.id)
        lenders = filter(partial(_asks_alike, asked), self._given.questions)
        # A table may ask one question twice, with other options. Both keys are then right.
        keys = [other.answer for other in self._given.questions if _asks_the_same(asked, other)]
        neighbours = (text for each in lenders for text in (each.answer, *each.distractors))
        offered = (
            *(Distractor(question.word(parts), "written") for parts in written),
            *(Distractor(text, "other_question") for text in neighbours),
        )
        return [
            each
            for each in offered
            if not (
                depends_on_others([each.text]) or any(self._similarity.alike(each.text, key) for key in keys)
            )
        ]


def _asks_the_same(one: GivenQuestion, other: GivenQuestion) -> bool:
    """In much the same words, and of the same people and places."""
    has_same_names = _NAME.findall(one.text) == _NAME.findall(other.text)
    return has_same_names and share_most_words(meaningful(one.text), meaningful(other.text))


def _asks_alike(one: GivenQuestion, other: GivenQuestion) -> bool:
    """An answer to "who" is no distractor for "where": it can be ruled out without the story."""
    first, second = (_ASKS.findall(each.text.casefold())[:1] for each in (one, other))
    mine, theirs = ({plain(text) for text in (each.answer, *each.distractors)} for each in (one, other))
    return first == second if first and second else len(mine & theirs) > 1
