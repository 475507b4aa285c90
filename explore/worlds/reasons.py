"""Rationales, from the tracker's own record of who took in what."""

from collections.abc import Iterator

from explore.worlds.actions.base import KeyAction
from explore.worlds.actions.talk import Talk
from explore.worlds.plots import Plot
from explore.worlds.questions import YES_OR_NO, Question
from explore.worlds.tracker import Heard


def rationale(plot: Plot, question: Question) -> str:
    """It retells the story, and neither quotes it nor names a letter, so it holds for prose and any order."""
    lines = [] if question.step is None else [plot.actions[question.step].sentence()]
    if question.chain:
        lines += _who_learned(plot, question)
    answer = question.answer.lower() if question.answer in YES_OR_NO else f"the {question.answer}"
    return " ".join([*(lines or ["Nobody did that to it."]), f"So the answer is {answer}."])


def _who_learned(plot: Plot, question: Question) -> Iterator[str]:
    (*outer, person), step = question.chain, question.step
    subject = f"As far as {' thinks '.join(outer)} knows, {person}" if outer else person
    if step is not None:
        yield f"{subject} {_took_in(plot, question, step)}."
    steps = dict.fromkeys(update.step for update in plot.world.beliefs.updates[question.fact])
    for at in steps:
        if (step is None or at > step) and isinstance(plot.actions[at], KeyAction):
            yield f"{plot.actions[at].sentence()} {subject} took nothing new from that."


def _took_in(plot: Plot, question: Question, step: int) -> str:
    action, source = plot.actions[step], plot.world.beliefs.source(question.fact, question.chain)
    is_actor = action.actor == question.chain[-1]
    if source and isinstance(source.audience, Heard):
        return "meant that" if is_actor else "heard that and believed it"
    if isinstance(action, Talk):
        return "said that" if is_actor else "heard that"
    thing, *state = question.fact
    return f"saw then that the {thing} is {state[0]}" if state else f"saw the {thing} then"
