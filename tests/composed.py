"""Gives a searched run a known mix of plain and composed items, whatever its search chose."""

from dataclasses import replace
from itertools import count

from explore.questions.composing import WORDINGS, Composer, list_wordings
from explore.questions.similarity import ParaphraseFilter
from explore.questions.types import TYPES, questions_of
from explore.runs.run import Run


def compose(path, change=lambda item: item, first_turn=0):
    """Every fourth item is plain. Each kept and unsearched one then goes through `change`."""
    run, turns = Run(path), count(first_turn)
    for result in list(run.results.values()):
        story = result.story
        questions = {question.id: question for question in questions_of(story, TYPES)}
        composer = Composer(ParaphraseFilter(story), list(questions.values()))
        sets = {"kept": [], "unsearched": []}
        for name, made in sets.items():
            for item, turn in zip(getattr(result, name), turns, strict=False):
                references = composer.references(questions[item.id]) if turn % 4 else ()
                reference = _in_turn(references, turn) if references else None
                text = list_wordings(questions[item.id], story.main_character, reference)[turn % WORDINGS]
                made.append(change(replace(item, question=text, reference=reference)))
        run.results[result.story.id] = replace(result, **{name: tuple(made) for name, made in sets.items()})
    return Run(path)


def _in_turn(references, turn):
    steps = sorted({reference.steps for reference in references})
    alike = [reference for reference in references if reference.steps == steps[turn // 2 % len(steps)]]
    return alike[turn % len(alike)]


def kept_items(run):
    """By story and by the id that exports give them."""
    return {
        (result.story.id, item.id + "_composed" * bool(item.reference)): item
        for result in run.results.values()
        for item in result.kept
    }
