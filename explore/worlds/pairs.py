"""Pairs questions that have the same two options and opposite answers.

Whatever ignores the question, as "always the last place" does, gets one of a pair right. Of a pair about
beliefs, just one needs theory of mind.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from explore.worlds.generator import ActionSequence
from explore.worlds.questions import WorldQuestion, belief_questions, fact_questions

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
