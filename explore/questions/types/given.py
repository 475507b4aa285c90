"""The questions that came with a story which has no sketch, as those of a table do."""

from collections.abc import Iterator
from typing import cast

from explore.questions.question import OTHER, Distractor, Question
from explore.questions.types.base import Distractors, QuestionType
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenSet, Sketch, State


class GivenQuestionType(QuestionType):
    """It is not among `TYPES`, since no sketch gives any."""

    name, description = "given", "what its author wrote"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        return iter(())

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        return ()

    def questions_in(self, given: GivenSet) -> list[Question]:
        """Less any with an option such as "None of these", which other options would give another meaning."""
        # A state is looked up only in a sketch.
        state = cast(State, OTHER)
        return [
            Question(each.id, self.name, state, None, each.text, (each.answer,))
            for each in given.questions
            if not depends_on_others((each.answer, *each.distractors), each.text)
        ]

    def own_distractors(self, given: GivenSet, question: Question) -> tuple[Distractor, ...]:
        """Compared as they are written, since `5` and `-5` differ only in punctuation."""
        texts = dict.fromkeys(given.named(question.id).distractors)
        return tuple(Distractor(text, "given") for text in texts if text != question.answer)
