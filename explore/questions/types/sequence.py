"""Questions such as: How does the emotion of Ada change across the 5 scenarios?"""

import random
from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise, permutations

import numpy as np

from explore.core.seeds import shuffled, stream
from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Claim, Distractor, Kind, Parts, Question, state_claim
from explore.questions.types.base import Distractors, QuestionType, distinct
from explore.stories.story import STATES, Sketch

_PUBLISHED_DISTRACTORS = 7
_REDRAWS = 20
_SHUFFLES = 8
_TRIPLES = 10


class SequenceQuestion(QuestionType):
    name, description = "type_d_how", "a state's whole course"
    pool_size = 8 * _TRIPLES
    wordings = (
        "How does the {state} of {name} change across the {count} scenarios?",
        "How does {name}'s {state} change across the {count} scenarios?",
        "How does the {state} of {name} develop across the {count} scenarios?",
    )

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, state in enumerate(STATES, 1):
            sequence = sketch.tracks[state].short
            text = f"How does the {state} of {character} change across the {len(sequence)} scenarios?"
            yield Question(f"{self.name}_{number}", self.name, state, None, text, sequence)

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        """All are drawn at random."""
        return ()

    def published_item(
        self, sketch: Sketch, question: Question, rng: random.Random
    ) -> tuple[Distractor, ...]:
        best: tuple[Distractor, ...] = ()
        for _ in range(_REDRAWS):
            best = max(best, distinct(question, _drawn(sketch, question, rng)), key=len)
            if len(best) == _PUBLISHED_DISTRACTORS:
                break
        return best

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        """Families of six orders, which all look alike to a solver that compares options.

        An order must put two states where they do not hold, one of them where the story tells the key's.
        """
        state, short, paraphrases = question.state, question.parts, texts.paraphrases
        places = range(len(short))
        holds = np.array([[paraphrases.may_hold(text, state, at) for text in short] for at in places])
        told = [paraphrases.bears_out(state, at) for at in places]
        families = _families(len(short), stream(0, *short))
        chances = texts.guesses["short"][state].places[places, list(families)].prod(axis=1)
        for (order, numbers), chance in zip(
            families.items(), (chances / chances.sum()).tolist(), strict=True
        ):
            errors, parts = ~holds[places, order], tuple(short[at] for at in order)
            if order == tuple(places) or (errors.sum() > 1 and (errors & told).any()):
                kind: Kind = "reversed" if parts == short[::-1] else "reordered"
                yield CandidateOption(parts, kind, chance, families=tuple(numbers))

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        parts, places = question.parts, range(len(question.parts))
        yield parts[::-1], "reversed"
        yield from ((_replaced(parts, at), "shortened") for at in places)
        yield from ((_swapped(parts, *pair), "reordered") for pair in combinations(places, 2))
        for track in (sketch.tracks[state] for state in question.others):
            yield from ((_replaced(parts, at, track.short[at]), "other_state") for at in places)
        yield from ((tuple(rng.sample(parts, len(parts))), "reordered") for _ in range(_SHUFFLES))

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        short = donor.tracks[question.state].short
        return [short] if len(short) == len(question.parts) else []

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        if len(parts) == len(truth := question.parts):
            return all(paraphrases.may_hold(text, question.state, at) for at, text in enumerate(parts))
        # A sequence that drops one of two like states in a row still tells the same course of events.
        return any(
            parts == _replaced(truth, at) and paraphrases.similarity.alike(truth[at], truth[neighbour])
            for pair in pairwise(range(len(truth)))
            for at, neighbour in (pair, pair[::-1])
        )

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        """A reader can place a state that is not told by elimination, but not one told in another place."""
        return any(paraphrases.is_told_elsewhere(part, at) for at, part in enumerate(question.parts))

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        if any("->" in part for part in question.parts):  # Its options cannot be cut into their states.
            return super().claims(question, text, parts, character)
        if len(parts) != len(question.parts):
            return ()
        return tuple(state_claim(character, question.state, part, at) for at, part in enumerate(parts))

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return sketch.tracks[question.state].long

    def shape(self, question: Question) -> tuple[int, str]:
        return len(question.parts), f"{len(question.parts)} texts, the {question.state} in each scenario"


def _families(count: int, rng: random.Random) -> dict[tuple[int, ...], list[int]]:
    """Each order, with the numbers of the families that it is in. The true order is in all of them."""
    found: dict[tuple[int, ...], list[int]] = {tuple(range(count)): []}
    for number, family in enumerate(_groups(count, rng)):
        for source in family:
            found.setdefault(tuple(source.get(at, at) for at in range(count)), []).append(number)
    return found


def _groups(count: int, rng: random.Random) -> Iterator[list[dict[int, int]]]:
    """Six ways to move states, of which any two in a row make a third. So no order is at their centre.

    Three states take all their orders, or rotate while two others may swap. The second kind can offer a swap
    that has no full family of the first kind, since some other swap may also be right.
    """
    for moved in shuffled(list(combinations(range(count), 3)), rng)[:_TRIPLES]:
        yield [dict(zip(moved, sources, strict=True)) for sources in permutations(moved)]
        if len(rest := [at for at in range(count) if at not in moved]) > 1:
            first, second = rng.sample(rest, 2)
            turns = [dict(zip(moved, moved[turn:] + moved[:turn], strict=True)) for turn in range(3)]
            yield turns + [turn | {first: second, second: first} for turn in turns]


def _drawn(sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
    count = len(question.parts)
    yield tuple(rng.sample(question.parts, count)), "reordered"
    # All the rest derive from one wrong order, and not from the answer, as the published ones do.
    wrong = _swapped(question.parts, *rng.sample(range(count), 2))
    yield wrong, "reordered"
    yield wrong[::-1], "reversed"
    yield _replaced(wrong, rng.randrange(count)), "shortened"
    for state in question.others:
        at = rng.randrange(count)
        yield _replaced(wrong, at, sketch.tracks[state].short[at]), "other_state"


def _swapped(parts: Parts, first: int, second: int) -> Parts:
    return _replaced(_replaced(parts, first, parts[second]), second, parts[first])


def _replaced(parts: Parts, at: int, *texts: str) -> Parts:
    return (*parts[:at], *texts, *parts[at + 1 :])
