from dataclasses import replace

from explore.questions.question_file import make_published_questions
from explore.questions.types import questions_of
from explore.questions.workspace import recover_sketch


def test_the_recovered_sketch_gives_the_same_questions_and_answers(stories):
    for story in stories:
        recovered = recover_sketch(replace(story, sketch=None), make_published_questions(story, 0)[::-1])
        assert questions_of(recovered) == questions_of(story)


def test_no_sketch_is_made_up_from_some_of_the_answers(story):
    questions = make_published_questions(story, 0)
    assert recover_sketch(story, questions[:-1]) is None
    assert recover_sketch(story, [replace(asked, answer=None) for asked in questions]) is None
