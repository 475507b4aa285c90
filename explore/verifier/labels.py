"""Gives traces their marks: true ones, ones with a planted fault, and ones that a model wrote."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from explore.models.chat import Turn
from explore.prompts.render import RIGHT, WRONG, render_turns
from explore.prompts.traces import (
    NOT_KNOWN,
    UNKNOWN,
    Trace,
    TraceStep,
    find_named_option,
    normalize_answer,
    render_steps,
    render_verifier_turns,
)
from explore.questions.similarity import Similarity
from explore.stories.story import Story
from explore.verifier.gold_traces import TracedQuestion
from explore.worlds.questions import NO

Source = Literal["true", "planted", "sampled", "contrast"]

# Of planted faults, the shares that are a wrong final answer and an early end. The rest are wrong steps.
_WRONG_ANSWER, _EARLY_END = 0.25, 0.05
# How much likelier a fault is at a step that changes the answer or names a rival, as models err there.
_AT_A_TURN = 5
_LEAST_OVERLAP = 0.7


@dataclass(frozen=True)
class LabelledTrace:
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


def true_trace(problem: TracedQuestion) -> LabelledTrace:
    return _marked(problem, "true", problem.trace.lines(), ends_right=True)


def planted_trace(problem: TracedQuestion, rng: random.Random) -> LabelledTrace:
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


def contrast(problem: TracedQuestion, rng: random.Random) -> list[LabelledTrace]:
    """The deciding step alone: once as it is, and once with the fault that a model is likely to make."""
    steps, at = problem.trace.steps, _deciding_step(problem)
    if not (rivals := problem.rivals[at]):
        return []
    wrong = rng.choice([each for each in rivals if _is_tempting(each, steps[max(0, at - 1)])] or rivals)
    return [_marked(problem, "contrast", (each.line(),), each is not wrong) for each in (steps[at], wrong)]


def sampled_trace(problem: TracedQuestion, story: Story, trace: Trace) -> LabelledTrace | None:
    """Steps are aligned by number, and one out of turn is wrong. It ends before one that cannot be told."""
    truth, lines = problem.trace, trace.lines()
    agrees = (
        partial(_agrees_in_words, similarity=Similarity(story.main_character)) if story.sketch else _agrees
    )
    for at, step in enumerate(trace.steps):
        is_in_turn = step.number == at + 1 <= len(truth.steps)
        is_right = is_in_turn and agrees(step, problem)
        if is_right is None:
            return _marked(problem, "sampled", lines[:at], ends_right=True) if at else None
        if not is_right:
            return _marked(problem, "sampled", lines[: at + 1], ends_right=False)
    is_right = len(trace.steps) == len(truth.steps) and trace.answer == truth.answer
    return _marked(problem, "sampled", lines, ends_right=is_right)


def _agrees(step: TraceStep, problem: TracedQuestion) -> bool | None:
    """By the tracker. A value may be an option's letter, or stand in a phrase; one that hedges gives None."""
    steps, rivals = problem.trace.steps[: step.number], problem.rivals[step.number - 1]
    given = normalize_answer(find_named_option(step.value, problem.entry.options) or step.value)
    wanted = normalize_answer(steps[-1].value)
    if given in NOT_KNOWN:
        # A yes-or-no answer starts as no, and until something bears on it, unknown is as good.
        is_open = {each.value for each in steps} == {NO} and steps != problem.trace.steps
        return wanted == UNKNOWN or is_open
    forms = {wanted, *(normalize_answer(each.value) for each in rivals)}
    named = {given} & forms or {form for form in forms if f" {form} " in f" {given} "}
    if len(named) > 1 or (given not in forms and _is_denial(given)):
        return None
    return named == {wanted}


def _agrees_in_words(step: TraceStep, problem: TracedQuestion, similarity: Similarity) -> bool | None:
    """A sketch's states are free text, so words unlike all of them may be a paraphrase, and give None."""

    def says(other: TraceStep) -> bool:
        is_close = similarity.overlap(step.value, other.value) >= _LEAST_OVERLAP
        return is_close and _is_denial(normalize_answer(step.value)) == _is_denial(
            normalize_answer(other.value)
        )

    if says(problem.trace.steps[step.number - 1]):
        return True
    return False if any(map(says, problem.rivals[step.number - 1])) else None


def _is_denial(form: str) -> bool:
    return not {"not", "no", "never", "t"}.isdisjoint(form.split())


def _deciding_step(problem: TracedQuestion) -> int:
    """The last scenario that the question names, or else the last step that is easy to get wrong."""
    weights = list(_fault_weights(problem))
    named = [int(each) - 1 for each in re.findall(r"\bscenario (\d+)", problem.entry.question)]
    return named[-1] if named else max(reversed(range(len(weights))), key=weights.__getitem__)


def _fault_weights(problem: TracedQuestion) -> Iterator[int]:
    steps = problem.trace.steps
    for before, rivals in zip((steps[0], *steps), problem.rivals, strict=False):
        yield _AT_A_TURN if any(_is_tempting(each, before) for each in rivals) else bool(rivals)


def _is_tempting(rival: TraceStep, before: TraceStep) -> bool:
    """It misses a change, or takes up what the sentence says."""
    return rival.value == before.value or rival.value in rival.text


def _marked(
    problem: TracedQuestion, source: Source, lines: tuple[str, ...], ends_right: bool
) -> LabelledTrace:
    return LabelledTrace(
        problem.entry.id, source, render_verifier_turns(problem.entry.question, lines), ends_right
    )
