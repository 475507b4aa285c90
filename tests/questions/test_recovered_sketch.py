from dataclasses import replace

from explore.questions.question_file import published_questions
from explore.questions.types import questions_of
from explore.questions.workspace import with_recovered_sketch


def test_the_recovered_sketch_gives_the_same_questions_and_answers(stories):
    for story in stories:
        recovered = with_recovered_sketch(replace(story, sketch=None), published_questions(story, 0)[::-1])
        assert questions_of(recovered) == questions_of(story)


def test_no_sketch_is_made_up_from_some_of_the_answers(story):
    questions = published_questions(story, 0)
    assert with_recovered_sketch(story, questions[:-1]) is None
    assert with_recovered_sketch(story, [replace(asked, answer=None) for asked in questions]) is None
