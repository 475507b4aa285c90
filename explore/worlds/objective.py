"""Puts a story's questions to the target.

Every question has two options and is asked in both orders. So hardness cannot be bought with more options,
and a liked letter counts for nothing.

Pairs questions that have the same two options and opposite answers.

Whatever ignores the question, as "always the last place" does, gets one of a pair right. Of a pair about
beliefs, just one needs theory of mind.

What the tracker knows of a question, as features from which its difficulty is learned.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from msgspec.structs import replace

from explore.core.difficulty import Features, hash_features
from explore.models.protocol import Model, Score
from explore.prompts.render import Prompt
from explore.runs.records import Item, Option
from explore.worlds.actions.base import Action, Enter, KeyAction, Leave
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import YES_OR_NO, WorldQuestion, belief_questions, fact_questions
from explore.worlds.tracker import Chain, Heard, Update

Pair = tuple[WorldQuestion, WorldQuestion]


def two_way_questions(sequence: ActionSequence, order: int) -> list[WorldQuestion]:
    """Each question once with each of its rivals."""
    questions = (*belief_questions(sequence.world, order), *fact_questions(sequence))
    return [replace(each, rivals=(rival,)) for each in questions for rival in each.rivals]


def spread_pairs(questions: Sequence[WorldQuestion], count: int, salt: str) -> list[WorldQuestion]:
    """Up to `count` pairs, drawn at random from each type and order in turn, with beliefs first."""
    turns = Counter[str]()

    def place(pair: Pair) -> tuple[int, bool, bytes]:
        turns[family := _family(pair[0])] += 1
        return turns[family], not pair[0].chain, rank(salt, family)

    return _first(sorted(_paired(_shuffled(questions, salt)), key=place), count)


def pairs_like(
    questions: Sequence[WorldQuestion], kept: Sequence[WorldQuestion], salt: str
) -> list[WorldQuestion]:
    """For each kept pair, a random one of the same types, order and need of theory of mind, if any."""
    wanted = Counter(map(_mix, zip(kept[::2], kept[1::2], strict=True)))
    picked: dict[str, WorldQuestion] = {}
    for pair in _paired(_shuffled(questions, salt)):
        if wanted[_mix(pair)] and not any(question.text in picked for question in pair):
            wanted[_mix(pair)] -= 1
            picked |= {question.text: question for question in pair}
    return list(picked.values())


def pairable(questions: Sequence[WorldQuestion], salt: str) -> list[WorldQuestion]:
    """All that have a partner. Whole pairs come first, as `spread_pairs` draws them."""
    sides = {(_family(one), one.answer, one.rivals[0], one.needs_tom) for one in questions}
    partnered = (
        one
        for one in _shuffled(questions, salt)
        if (_family(one), one.rivals[0], one.answer, bool(one.chain) and not one.needs_tom) in sides
    )
    return list(dict.fromkeys((*spread_pairs(questions, len(questions), salt), *partnered)))


def hardest_pairs(
    questions: Sequence[WorldQuestion], count: int, p_correct: Callable[[WorldQuestion], float]
) -> list[WorldQuestion]:
    pairs = _paired(sorted(questions, key=p_correct))
    return _first(sorted(pairs, key=lambda pair: sum(map(p_correct, pair))), count)


def rank(salt: str, text: str) -> bytes:
    return hashlib.sha256(f"{salt} {text}".encode()).digest()


def _shuffled(questions: Iterable[WorldQuestion], salt: str) -> list[WorldQuestion]:
    return sorted(questions, key=lambda question: rank(salt, f"{question.text} {question.rivals}"))


def _mix(pair: Pair) -> frozenset[tuple[str, int, bool]]:
    return frozenset((question.type, len(question.chain), question.needs_tom) for question in pair)


def _family(question: WorldQuestion) -> str:
    """Where an object is pairs with where it was."""
    return f"{question.type} {len(question.chain)}" if question.chain else "facts"


def _paired(questions: Iterable[WorldQuestion]) -> list[Pair]:
    """The first with one answer goes with the first that has the other, and so on."""
    groups: dict[object, tuple[list[WorldQuestion], list[WorldQuestion]]] = defaultdict(lambda: ([], []))
    for each in questions:
        options = sorted((each.answer, *each.rivals))
        groups[_family(each), *options][options.index(each.answer)].append(each)
    pairs = (pair for sides in groups.values() for pair in zip(*sides, strict=False))
    return [(one, other) for one, other in pairs if not one.chain or one.needs_tom != other.needs_tom]


def _first(pairs: Sequence[Pair], count: int) -> list[WorldQuestion]:
    """One pair is about beliefs, or else there is none. No question comes twice."""
    if not (of_beliefs := [pair for pair in pairs if pair[0].chain]):
        return []
    picked: dict[str, WorldQuestion] = {}
    for one, other in (of_beliefs[0], *pairs):
        if len(picked) < 2 * count and one.text not in picked and other.text not in picked:
            picked |= {one.text: one, other.text: other}
    return list(picked.values())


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
    return hash_features(names)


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


ORDERS = ((0, 1), (1, 0))
# The least that a searched pair costs: it is asked in disguise and in plain text, beside an unsearched pair.
PROMPTS_PER_PAIR = 3 * 2 * len(ORDERS)


@dataclass(frozen=True)
class QuestionSet:
    """A story's chosen questions, and the same as items that are not measured yet."""

    sequence: ActionSequence
    text: str
    questions: tuple[WorldQuestion, ...]
    items: tuple[Item, ...]


def question_set_for(sequence: ActionSequence, questions: Sequence[WorldQuestion], salt: str) -> QuestionSet:
    """A pair's options come in one order, so one of its answers is first and one is second."""
    text = sequence.text()
    items = (_item(each, number, f"{salt} {text}") for number, each in enumerate(questions, 1))
    return QuestionSet(sequence, text, tuple(questions), tuple(items))


class WorldObjective:
    def __init__(self, model: Model) -> None:
        self.scores: list[Score] = []
        self._model = model

    async def measured(self, text: str, items: Sequence[Item]) -> tuple[Item, ...]:
        prompts = [
            Prompt(text, item.question, tuple(item.texts[at] for at in order))
            for item in items
            for order in ORDERS
        ]
        self.scores += (scores := await self._model.score(prompts))
        replies = iter(scores)
        return tuple(item.measured([(order, next(replies)) for order in ORDERS]) for item in items)


def _item(question: WorldQuestion, number: int, salt: str) -> Item:
    texts, order = sorted((question.answer, *question.rivals), key=partial(rank, salt)), len(question.chain)
    options = (Option(each, "answer" if each == question.answer else "alternative", 0.0) for each in texts)
    return Item(
        id=f"{question.type}_{number}",
        type=question.type,
        state="fact" if not order else "knowledge" if question.type == "topic" else "belief",
        scenario=None,
        question=question.text,
        options=tuple(options),
        answer=texts.index(question.answer),
        choices=(),
        order=order,
        needs_tom=question.needs_tom,
    )
