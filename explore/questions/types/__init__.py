"""Every type of question, by name. To add one, define its class here and list it in `TYPES`."""

from collections.abc import Iterable

from explore.core.seeds import stream
from explore.questions.question import WORLD_TYPES, Distractor, Question, sketch_of
from explore.questions.types.base import GivenQuestionType, QuestionType
from explore.questions.types.change import ChangeQuestion, ReasonQuestion, SequenceQuestion
from explore.questions.types.state import InfluenceQuestion, StateQuestion
from explore.stories.story import Story

TYPES: dict[str, QuestionType] = {
    kind.name: kind
    for kind in (StateQuestion(), InfluenceQuestion(), ReasonQuestion(), ChangeQuestion(), SequenceQuestion())
}
GIVEN = GivenQuestionType()
ALL_TYPES = (*TYPES, *WORLD_TYPES, GIVEN.name)
# DynToM's types, in the order of its files. Stored runs depend on this, so no other type joins them.
PUBLISHED_TYPES = ("type_d_how", "type_d_why", "type_d_whether", "type_c_how", "type_a_what")


def type_of(question: Question) -> QuestionType:
    return GIVEN if question.type == GIVEN.name else TYPES[question.type]


def questions_of(story: Story, also: Iterable[str] = ()) -> list[Question]:
    """Lists DynToM's questions about the story, and then any others of the types that are named.

    A story that came with questions has only those.
    """
    if story.given:
        return GIVEN.questions_in(story.given)
    named, sketch = list(also), sketch_of(story)
    questions: list[Question] = []
    for name in dict.fromkeys((*PUBLISHED_TYPES, *named)):
        questions += TYPES[name].questions(sketch, story.main_character)
    for name in named:
        questions += TYPES[name].further_questions(sketch, story.main_character)
    return questions


def questions_by_id(story: Story) -> dict[str, Question]:
    """Gives every question whose id an item of the story can have."""
    return {question.id: question for question in questions_of(story, TYPES)}


def published_distractors(story: Story, question: Question, seed: int) -> tuple[Distractor, ...]:
    """Gives DynToM's own distractors, shortcuts included, since the test set has them. None is repeated."""
    if story.given:
        return GIVEN.own_distractors(story.given, question)
    rng = stream(seed, story.id, question.id, "published")
    return TYPES[question.type].published_item(sketch_of(story), question, rng)
