"""Chooses a story's questions in pairs, puts them to the target, and lists their features.

Every question has two options and is asked in both orders, so hardness cannot be bought with more options,
and a liked letter counts for nothing. A pair has the same options and opposite answers, so whatever ignores
the question, as "always the last place" does, gets one right.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from msgspec.structs import replace

from explore.core.difficulty import Features, hash_features
from explore.models.protocol import Model, Score
from explore.prompts.render import Prompt
from explore.runs.records import Item, Option
from explore.worlds.actions import Action, Enter, KeyAction, Leave
from explore.worlds.generator import ActionSequence
from explore.worlds.questions import YES_OR_NO, WorldQuestion, ask_about_beliefs, ask_about_facts
from explore.worlds.tracker import Chain

ORDERS = ((0, 1), (1, 0))
# The least that a searched pair costs: it is asked in disguise and in plain text, beside an unsearched pair.
PROMPTS_PER_PAIR = 3 * 2 * len(ORDERS)

# Of a pair about beliefs, just one question needs theory of mind.
Pair = tuple[WorldQuestion, WorldQuestion]
WorldQuestions = Sequence[WorldQuestion]


@dataclass(frozen=True)
class QuestionSet:
    """A story's chosen questions, and the same as items that are not measured yet."""

    sequence: ActionSequence
    text: str
    questions: tuple[WorldQuestion, ...]
    items: tuple[Item, ...]


class WorldObjective:
    def __init__(self, model: Model) -> None:
        self.scores: list[Score] = []
        self._model = model

    async def measure_items(self, text: str, items: Sequence[Item]) -> tuple[Item, ...]:
        prompts = [
            Prompt(text, item.question, tuple(item.texts[at] for at in order))
            for item in items
            for order in ORDERS
        ]
        self.scores += (scores := await self._model.score(prompts))
        replies = iter(scores)
        return tuple(item.measured([(order, next(replies)) for order in ORDERS]) for item in items)


def make_question_set(sequence: ActionSequence, questions: WorldQuestions, salt: str) -> QuestionSet:
    """A pair's options come in one order, so one of its answers is first and one is second."""
    text, items = sequence.text(), []
    for number, question in enumerate(questions, 1):
        answer, order = question.answer, len(question.chain)
        texts = sorted((answer, *question.rivals), key=partial(_rank, f"{salt} {text}"))
        item = Item(
            id=f"{question.type}_{number}",
            type=question.type,
            state="fact" if not order else "knowledge" if question.type == "topic" else "belief",
            scenario=None,
            question=question.text,
            options=tuple(Option(name, "answer" if name == answer else "alternative", 0.0) for name in texts),
            answer=texts.index(answer),
            choices=(),
            order=order,
            needs_tom=question.needs_tom,
        )
        items.append(item)
    return QuestionSet(sequence, text, tuple(questions), tuple(items))


def list_questions(sequence: ActionSequence, order: int) -> WorldQuestions:
    """Returns each question once with each of its rivals, so that it has two options."""
    questions = (*ask_about_beliefs(sequence.world, order), *ask_about_facts(sequence))
    return [replace(question, rivals=(rival,)) for question in questions for rival in question.rivals]


def draw_pairs(questions: WorldQuestions, count: int, salt: str) -> WorldQuestions:
    """Draws up to `count` pairs at random, from each type and order in turn, with beliefs first."""
    turns = Counter[str]()

    def take_turn(pair: Pair) -> tuple[int, bool, bytes]:
        turns[family := _name_family(pair[0])] += 1
        return turns[family], not pair[0].chain, _rank(salt, family)

    return _take_pairs(sorted(_pair_up(_shuffle(questions, salt)), key=take_turn), count)


def draw_pairs_like(questions: WorldQuestions, kept: WorldQuestions, salt: str) -> WorldQuestions:
    """Draws for each kept pair one of the same types, order and need of theory of mind, if there is one."""
    wanted = Counter(map(_classify_pair, zip(kept[::2], kept[1::2], strict=True)))
    picked: dict[str, WorldQuestion] = {}
    for pair in _pair_up(_shuffle(questions, salt)):
        if wanted[_classify_pair(pair)] and not any(question.text in picked for question in pair):
            wanted[_classify_pair(pair)] -= 1
            picked |= {question.text: question for question in pair}
    return list(picked.values())


def list_pairable(questions: WorldQuestions, salt: str) -> WorldQuestions:
    """Returns all that have a partner. Whole pairs come first, as `draw_pairs` draws them."""
    sides = {(_name_family(other), other.rivals[0], other.answer, other.needs_tom) for other in questions}
    pairable = list(draw_pairs(questions, len(questions), salt))
    for question in _shuffle(questions, salt):
        partner_needs_tom = bool(question.chain) and not question.needs_tom
        if (_name_family(question), question.answer, question.rivals[0], partner_needs_tom) in sides:
            pairable.append(question)
    return list(dict.fromkeys(pairable))


def find_hardest_pairs(p_correct: Mapping[WorldQuestion, float], count: int) -> WorldQuestions:
    """Of equally hard questions, the earlier in `p_correct` is taken."""
    pairs = _pair_up(sorted(p_correct, key=p_correct.__getitem__))
    return _take_pairs(sorted(pairs, key=lambda pair: p_correct[pair[0]] + p_correct[pair[1]]), count)


def list_features(sequence: ActionSequence, text: str, question: WorldQuestion) -> Features:
    """What helps with a true belief often misleads on a false one, so each side has weights of its own."""
    side = answer = question.answer
    details = [*_describe_events(sequence, question), *_describe_people(sequence, question)]
    if answer not in YES_OR_NO:
        side, rival = f"place {question.needs_tom} {bool(question.chain)}", question.rivals[0]
        details.append(f"first {text.find(answer) < text.find(rival)}")
        details.append(f"last {text.rfind(answer) > text.rfind(rival)}")
    return _hash_details(side, f"{side} {question.type} {len(question.chain)}", tuple(details))


def _rank(salt: str, text: str) -> bytes:
    return hashlib.sha256(f"{salt} {text}".encode()).digest()


def _shuffle(questions: WorldQuestions, salt: str) -> WorldQuestions:
    return sorted(questions, key=lambda question: _rank(salt, f"{question.text} {question.rivals}"))


def _classify_pair(pair: Pair) -> frozenset[tuple[str, int, bool]]:
    return frozenset((question.type, len(question.chain), question.needs_tom) for question in pair)


def _name_family(question: WorldQuestion) -> str:
    """Where an object is pairs with where it was."""
    return f"{question.type} {len(question.chain)}" if question.chain else "facts"


def _pair_up(questions: WorldQuestions) -> list[Pair]:
    """The first question with one answer goes with the first that has the other, and so on."""
    groups: dict[object, tuple[list[WorldQuestion], list[WorldQuestion]]] = defaultdict(lambda: ([], []))
    for question in questions:
        options = sorted((question.answer, *question.rivals))
        groups[_name_family(question), *options][options.index(question.answer)].append(question)
    pairs = (pair for sides in groups.values() for pair in zip(*sides, strict=False))
    return [(left, right) for left, right in pairs if not left.chain or left.needs_tom != right.needs_tom]


def _take_pairs(pairs: Sequence[Pair], count: int) -> WorldQuestions:
    """Takes the first pairs. One is about beliefs, or else none is taken. No question comes twice."""
    if not (of_beliefs := [pair for pair in pairs if pair[0].chain]):
        return []
    picked: dict[str, WorldQuestion] = {}
    for left, right in (of_beliefs[0], *pairs):
        if len(picked) < 2 * count and left.text not in picked and right.text not in picked:
            picked |= {left.text: left, right.text: right}
    return list(picked.values())


@lru_cache(maxsize=1 << 16)
def _hash_details(side: str, kind: str, details: tuple[str, ...]) -> Features:
    crossed = (f"{within} {detail}" for within in (side, kind) for detail in details)
    return hash_features(("", side, kind, *crossed))


def _describe_events(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    """Says where the answer comes from, and who missed what after that."""
    chain, step = question.chain, question.step
    if step is not None:
        yield f"from {_describe_action(sequence.actions[step], chain)}"
        yield f"from {type(sequence.actions[step]).__name__}"
    updates = sequence.world.beliefs.updates.get(question.fact, ())
    later = [update for update in updates if step is None or update.step > step]
    yield f"later {min(len(later), 3)}"
    for update in later if chain else ():
        yield "missed by doubt" if (at := update.find_first_to_miss(chain)) is None else f"missed by {at}"
        yield f"missed {_describe_action(sequence.actions[update.step], chain)}"


def _describe_action(action: Action, chain: Chain) -> str:
    """Gives the kind of action, and the places in the chain of the people whom it names."""
    named = [action.actor, getattr(action, "listener", None)]
    named += [action.watcher, action.distracted] if isinstance(action, KeyAction) else []
    places = (chain.index(person) if person and person in chain else "-" for person in named)
    return " ".join(map(str, (type(action).__name__, *places)))


def _describe_people(sequence: ActionSequence, question: WorldQuestion) -> Iterator[str]:
    if not (chain := question.chain):
        return
    beliefs, fact = sequence.world.beliefs, question.fact
    ends = (chain[0], chain[-1]) if chain[1:] else chain
    yield f"agree {[beliefs.value(fact, (person,)) == beliefs.value(fact, chain) for person in ends]}"
    for at, person in enumerate(ends):
        own = [action for action in sequence.actions if action.actor == person]
        yield f"{at} moves {min(sum(isinstance(action, Enter | Leave) for action in own), 3)}"
        yield f"{at} acts {any(isinstance(action, KeyAction) for action in own)}"
