"""Rationales, from the tracker's own record of who took in what."""

from collections.abc import Iterator

from explore.worlds.actions.base import Action, KeyAction
from explore.worlds.actions.talk import Talk
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import YES_OR_NO, WorldQuestion
from explore.worlds.tracker import Chain, Heard, Update


def rationale(sequence: ActionSequence, question: WorldQuestion) -> str:
    """It retells the story, and neither quotes it nor names a letter, so it holds for prose and any order."""
    lines = [] if question.step is None else [sequence.actions[question.step].sentence()]
    if question.chain:
        lines += _who_learned(sequence, question)
    answer = question.answer.lower() if question.answer in YES_OR_NO else f"the {question.answer}"
    return " ".join([*(lines or ["Nobody did that to it."]), f"So the answer is {answer}."])


def _who_learned(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    chain, beliefs = question.chain, sequence.world.beliefs
    source = beliefs.source(question.fact, chain)
    if source:
        yield f"{_subject(chain)} {_took_in(sequence.actions[source.step], source, question)}."
    last_of_each_step = {
        update.step: update for update in beliefs.updates[question.fact] if not update.only_from
    }
    for step, update in last_of_each_step.items():
        is_news = source is None or (step > source.step and update.value != source.value)
        if is_news and isinstance(action := sequence.actions[step], KeyAction):
            yield f"{action.sentence()} {_why_missed(action, update, chain)}"


def _subject(chain: Chain) -> str:
    return f"As far as {' thinks '.join(chain[:-1])} knows, {chain[-1]}" if chain[:-1] else chain[0]


def _took_in(action: Action, source: Update, question: WorldQuestion) -> str:
    is_actor = action.actor == question.chain[-1]
    if isinstance(source.audience, Heard):
        return "meant that" if is_actor else "heard that and believed it"
    if isinstance(action, Talk):
        return "said that" if is_actor else "heard that"
    thing, *state = question.fact
    return f"saw then that the {thing} is {state[0]}" if state else f"saw the {thing} then"


def _why_missed(action: KeyAction, update: Update, chain: Chain) -> str:
    """By the first of the chain that it did not get through to."""
    audience = update.audience
    seen = audience.hearers if isinstance(audience, Heard) else audience
    for size, person in enumerate(chain, 1):
        if not seen.reaches(chain[:size]):
            if size == 1 and person == action.distracted:
                return f"So {person} does not know of that."
            missed = "did not hear that" if isinstance(action, Talk) else "was not there for that"
            return f"{_subject(chain[:size])} {missed}."
    if chain == (action.actor,):
        return f"Saying so does not change what {action.actor} believes."
    doubter = chain[-2] if chain[-1] == action.actor else chain[-1]
    return f"But {doubter} does not trust {action.actor}."
