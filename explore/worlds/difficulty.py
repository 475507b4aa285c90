"""What the tracker knows of a question, as features from which its difficulty is learned."""

from collections.abc import Iterator
from functools import lru_cache

from explore.core.difficulty import Features, hashed
from explore.worlds.actions.base import Action, KeyAction
from explore.worlds.actions.moving import Enter, Leave
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import YES_OR_NO, WorldQuestion
from explore.worlds.tracker import Chain, Heard, Update


def features_of(sequence: ActionSequence, text: str, question: WorldQuestion) -> Features:
    """What helps with a true belief often misleads on a false one, so each side has weights of its own."""
    is_yes_or_no = question.answer in YES_OR_NO
    side = question.answer if is_yes_or_no else f"place {question.needs_tom} {bool(question.chain)}"
    kind = f"{side} {question.type} {len(question.chain)}"
    details = [*_of_events(sequence, question), *_of_people(sequence, question)]
    if not is_yes_or_no:
        answer, rival = question.answer, question.rivals[0]
        details += [f"first {text.find(answer) < text.find(rival)}"]
        details += [f"last {text.rfind(answer) > text.rfind(rival)}"]
    return _hashed(side, kind, tuple(details))


@lru_cache(maxsize=1 << 16)
def _hashed(side: str, kind: str, details: tuple[str, ...]) -> Features:
    names = ("", side, kind, *(f"{within} {each}" for within in (side, kind) for each in details))
    return hashed(names)


def _of_events(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    """Where the answer comes from, and who missed what after that."""
    chain, step = question.chain, question.step
    if step is not None:
        yield f"from {_part_in(sequence.actions[step], chain)}"
        yield f"from {type(sequence.actions[step]).__name__}"
    updates = sequence.world.beliefs.updates.get(question.fact, ())
    later = [each for each in updates if step is None or each.step > step]
    yield f"later {min(len(later), 3)}"
    for update in later if chain else ():
        yield f"missed {_how_missed(update, chain)}"
        yield f"missed {_part_in(sequence.actions[update.step], chain)}"


def _part_in(action: Action, chain: Chain) -> str:
    """The kind of action, and the places in the chain of those whom it names."""
    named = [action.actor, getattr(action, "listener", None)]
    named += [action.watcher, action.distracted] if isinstance(action, KeyAction) else []
    places = (chain.index(each) if each and each in chain else "-" for each in named)
    return " ".join(map(str, (type(action).__name__, *places)))


def _how_missed(update: Update, chain: Chain) -> str:
    seen = update.audience.hearers if isinstance(update.audience, Heard) else update.audience
    return next((f"by {at}" for at in range(len(chain)) if not seen.reaches(chain[: at + 1])), "by doubt")


def _of_people(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    if not (chain := question.chain):
        return
    beliefs, fact = sequence.world.beliefs, question.fact
    ends = (chain[0], chain[-1]) if chain[1:] else chain
    yield f"agree {[beliefs.value(fact, (each,)) == beliefs.value(fact, chain) for each in ends]}"
    for at, person in enumerate(ends):
        own = [each for each in sequence.actions if each.actor == person]
        yield f"{at} moves {min(sum(isinstance(each, Enter | Leave) for each in own), 3)}"
        yield f"{at} acts {any(isinstance(each, KeyAction) for each in own)}"
