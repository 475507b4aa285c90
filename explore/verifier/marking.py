"""Gives traces their marks: true ones, ones with a planted fault, and ones that a model wrote."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from explore.prompts import RIGHT, WRONG, render_turns
from explore.questions.similarity import Similarity
from explore.stories.story import Story
from explore.traces import UNKNOWN, Step, Trace, answer_form, render_steps, verifier_turns
from explore.train.rows import Turn
from explore.verifier.truth import Problem

Source = Literal["true", "planted", "sampled"]

# Of planted faults, the shares that are a wrong final answer and an early end. The rest are wrong steps.
_WRONG_ANSWER, _EARLY_END = 0.25, 0.05
# How much likelier a fault is at a step that changes the answer or names a rival, as models err there.
_AT_A_TURN = 5
_NOT_KNOWN = {UNKNOWN, "null", "none", ""}


@dataclass(frozen=True)
class Marked:
    """A trace up to its first wrong line, so that earlier marks are all right, as they are when scoring."""

    question: str
    source: Source
    turns: tuple[str, ...]
    ends_right: bool

    @property
    def marks(self) -> tuple[str, ...]:
        return (*[RIGHT] * (len(self.turns) - 1), RIGHT if self.ends_right else WRONG)

    def conversation(self, story: Story) -> tuple[Turn, ...]:
        return tuple(zip(render_turns(render_steps(story), self.turns), self.marks, strict=True))


def true_trace(problem: Problem) -> Marked:
    return _marked(problem, "true", problem.trace.lines(), ends_right=True)


def planted_trace(problem: Problem, rng: random.Random) -> Marked:
    trace, draw = problem.trace, rng.random()
    weights = list(_fault_weights(problem))
    if draw < _EARLY_END and len(trace.steps) > 1:
        faulty = Trace(trace.steps[: rng.randrange(1, len(trace.steps))], rng.choice(problem.entry.options))
    elif draw < _EARLY_END + _WRONG_ANSWER or not any(weights):
        faulty = Trace(
            trace.steps, rng.choice([each for each in problem.entry.options if each != trace.answer])
        )
    else:
        [at] = rng.choices(range(len(weights)), weights)
        rivals = problem.rivals[at]
        likely = [each for each in rivals if _is_tempting(each, trace.steps[max(0, at - 1)])]
        wrong = rng.choice(likely if likely and rng.random() < 0.5 else rivals)
        return _marked(problem, "planted", (*trace.lines()[:at], wrong.line()), ends_right=False)
    return _marked(problem, "planted", faulty.lines(), ends_right=False)


def sampled_trace(problem: Problem, story: Story, trace: Trace) -> Marked | None:
    """Steps are aligned by number, and one out of turn is wrong. It ends before one that cannot be told."""
    truth, lines = problem.trace, trace.lines()
    for at, step in enumerate(trace.steps):
        is_in_turn = step.number == at + 1 <= len(truth.steps)
        is_right = is_in_turn and _agrees(step, truth.steps[at], problem.rivals[at], story)
        if is_right is None:
            return _marked(problem, "sampled", lines[:at], ends_right=True) if at else None
        if not is_right:
            return _marked(problem, "sampled", lines[: at + 1], ends_right=False)
    is_right = len(trace.steps) == len(truth.steps) and trace.answer == truth.answer
    return _marked(problem, "sampled", lines, ends_right=is_right)


def _agrees(step: Step, true: Step, rivals: tuple[Step, ...], story: Story) -> bool | None:
    """A sketch's states are free text, so words unlike all of them may be a paraphrase, and give None."""
    given, wanted = answer_form(step.value), answer_form(true.value)
    if given == wanted or story.sketch is None:
        return given == wanted or {given, wanted} <= _NOT_KNOWN
    alike = Similarity(story.main_character).alike
    is_true, is_rival = alike(given, wanted), any(alike(given, each.value) for each in rivals)
    return is_true if is_true != is_rival and _is_denial(given) == _is_denial(wanted) else None


def _is_denial(form: str) -> bool:
    return not {"not", "no", "never", "t"}.isdisjoint(form.split())


def _fault_weights(problem: Problem) -> Iterator[int]:
    steps = problem.trace.steps
    for before, rivals in zip((steps[0], *steps), problem.rivals, strict=False):
        yield _AT_A_TURN if any(_is_tempting(each, before) for each in rivals) else bool(rivals)


def _is_tempting(rival: Step, before: Step) -> bool:
    """It misses a change, or takes up what the sentence says."""
    return rival.value == before.value or rival.value in rival.text


def _marked(problem: Problem, source: Source, lines: tuple[str, ...], ends_right: bool) -> Marked:
    return Marked(problem.entry.id, source, verifier_turns(problem.entry.question, lines), ends_right)
