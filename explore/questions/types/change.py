"""Questions about how a state changes: whether it does between two scenarios, why, and its whole course."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, permutations, product

import numpy as np

from explore.core.seeds import shuffled, stream
from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.question import Claim, Distractor, Kind, Parts, Question, claim_state, is_fragment
from explore.questions.similarity import ParaphraseFilter, plain
from explore.questions.types.base import Distractors, QuestionType, drop_repeats, each_of
from explore.stories.story import STATES, Sketch, State

_NAMES_A_STATE = re.compile(rf"\b(?:{'|'.join(STATES)})|^(?:shift|change)\w* (?:from|to)\b", re.IGNORECASE)
# The rest are for sequences.
_PUBLISHED_DISTRACTORS = 7
_REDRAWS = 20
_SHUFFLES = 8
_TRIPLES = 10


class ChangeQuestion(QuestionType):
    name, description = "type_d_whether", "from what to what a state changes"
    wordings = (
        "Does the main {state} of {name} change from {0} to {1}? If so, from what to what?",
        "Between {0} and {1}, does {name}'s main {state} change? If it does, how?",
        "Is there a change in the main {state} of {name} from {0} to {1}, and if so, what is it?",
    )

    def scenarios(self, question: Question) -> tuple[int, ...]:
        return question.at + 1 - question.span, question.at + 1

    def needs(self, question: Question, referred: int, options: Sequence[Parts]) -> bool:
        """The other scenario keeps its number, so a distractor must share the key's state there."""
        numbered = slice(0, 1) if referred == question.scenario else slice(1, 2)
        return any(parts[numbered] == self.tidied(question.parts)[numbered] for parts in options)

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end) in enumerate(_list_steps(sketch), 1):
            yield self._make_question(number, sketch, character, state, (end - 1, end))

    def further_questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        """Yields the changes across the cut that take several steps."""
        first = len(list(_list_steps(sketch))) + 1
        pairs = combinations(range(len(sketch.tracks[STATES[0]].short)), 2)
        longer = product(STATES, [(start, end) for start, end in pairs if end - start > 1])
        asked = {state: _pair_across_cut(sketch, state) for state in STATES}
        for number, (state, pair) in enumerate(longer, first):
            if pair in asked[state]:
                yield self._make_question(number, sketch, character, state, pair)

    def _make_question(
        self, number: int, sketch: Sketch, character: str, state: State, pair: tuple[int, int]
    ) -> Question:
        start, end = pair
        text = f"Whether {_word_step(state, character, start, end)} if yes, from what to what?"
        change = _get_change(sketch, state, start, end)
        return Question(
            f"{self.name}_{number}", self.name, state, end + 1, text, change, _word_change, end - start
        )

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield (), "no_change"
        for end in range(1, len(sketch.tracks[question.state].short)):
            if end != question.at and (change := _get_change(sketch, question.state, end - 1, end)):
                yield change, "other_scenario"

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterator[CandidateOption]:
        """Yields the changes across the cut, each of which answers a question with the same options.

        Changes of one step would link up into a chain, and any pair that is never asked about could be ruled
        out without the question. A question that does not cross the cut is not searched.
        """
        state, asked = question.state, _get_ends(question)
        pairs = _pair_across_cut(texts.sketch, state)
        chances = texts.guesses["short"][state].in_places(*asked).tolist()
        for start, end in pairs if asked in pairs else ():
            if change := _get_change(texts.sketch, state, start, end):
                yield CandidateOption(change, "other_scenario", chances[start][end])

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        short, at = sketch.tracks[question.state].short, question.at
        yield (short[at], short[at - 1]), "reversed"
        for first, second in permutations(range(len(short)), 2):
            if short[first] != short[second]:
                yield (short[first], short[second]), "reversed" if first == second + 1 else "reordered"
        for state in question.others:
            before, after = sketch.tracks[state].short[at - 1 : at + 1]
            for pair in ((before, after), (short[at - 1], after), (before, short[at])):
                yield pair, "other_state"

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return list(pairwise(donor.tracks[question.state].short))[:2]

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        state, ends = question.state, _get_ends(question)
        if not parts:
            return paraphrases.similarity.alike(*(paraphrases.sketch.tracks[state].short[at] for at in ends))
        return all(paraphrases.may_hold(text, state, at) for at, text in zip(ends, parts, strict=True))

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        return not any(is_fragment(question.state, part) for part in parts)

    def tidied(self, parts: Parts) -> Parts:
        return tuple(part.removesuffix(".") for part in parts)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        return not all(paraphrases.bears_out(question.state, at) for at in _get_ends(question))

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        """To say that nothing changes is to say that each of the key's states holds in the other's place."""
        if plain(text) == plain(question.answer):
            parts = question.parts
        elif text == _word_change(()):
            parts = question.parts[::-1]
        if len(parts) != 2:
            return super().claims(question, text, parts, character)
        states = zip(_get_ends(question), self.tidied(parts), strict=True)
        return tuple(claim_state(character, question.state, part, at) for at, part in states)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return tuple(sketch.tracks[question.state].long[at] for at in _get_ends(question))

    def shape(self, question: Question) -> tuple[int, str]:
        return 2, f"two texts, the {question.state} before and the {question.state} after"


class ReasonQuestion(QuestionType):
    name, description = "type_d_why", "why a state changes"
    # With no step, only half of them ask about the change that the anchor's scenario tells.
    at_anchor = 1.1
    wordings = (
        "Why does the {state} of {name} change from {0} to {1}?",
        "What makes {name}'s {state} change between {0} and {1}?",
        "What explains the change in the {state} of {name} from {0} to {1}?",
    )

    def scenarios(self, question: Question) -> tuple[int, ...]:
        return question.at, question.at + 1

    def places(self, question: Question, referred: int) -> Sequence[str]:
        """The other scenario's number would give this one's away."""
        if referred == question.at:
            return "this scenario", "the next"
        return "the preceding scenario", "this one"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end) in enumerate(_list_steps(sketch), 1):
            if _get_change(sketch, state, end - 1, end):
                text = f"Why does {_word_step(state, character, end - 1, end)}"
                reason = sketch.tracks[state].reasons[end - 1]
                yield Question(f"{self.name}_{number}", self.name, state, end + 1, text, (reason,))

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield from each_of(sketch.tracks[question.state].reasons, "other_scenario")
        for state in question.others:
            yield from each_of(sketch.tracks[state].reasons, "other_state")

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterator[CandidateOption]:
        """The other states' reasons serve too, unless they name a state and so answer another question."""
        for state in texts.sketch.tracks:
            for step, reason in enumerate(texts.options("reasons", state, question, question.at - 1)):
                if state == question.state or not _NAMES_A_STATE.search(reason.parts[0]):
                    yield reason._replace(step=step)

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for track in donor.tracks.values() for text in track.reasons)

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        may_explain = paraphrases.may_explain(parts[0], question.answer, question.at)
        return may_explain or self.say_the_same(paraphrases, question.parts, parts)

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        """A text such as "From doubt to trust" tells a change, and gives no reason for it."""
        return not re.match("from .+ to ", parts[0], re.IGNORECASE)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        return not paraphrases.explains(question.answer, question.at)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        change = f"The {question.state} of {character} changes from the first scenario to the second"
        return (Claim(f"{change} for this reason: {text}", range(question.at - 1, question.at + 1)),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        """What leads to the new state is a reason for the change too. A belief has none."""
        causes = sketch.influences.get(question.state)
        return (causes[question.at],) if causes else question.parts

    def excerpt(self, sketch: Sketch, question: Question) -> Iterable[str]:
        reasons = enumerate(sketch.tracks[question.state].reasons, 1)
        return (f"Why it changes from {at} to {at + 1}: {why}" for at, why in reasons)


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
        """`published_item` draws all of them at random."""
        return ()

    def published_item(
        self, sketch: Sketch, question: Question, rng: random.Random
    ) -> tuple[Distractor, ...]:
        best: tuple[Distractor, ...] = ()
        for _ in range(_REDRAWS):
            best = max(best, drop_repeats(question, _draw_published(sketch, question, rng)), key=len)
            if len(best) == _PUBLISHED_DISTRACTORS:
                break
        return best

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterator[CandidateOption]:
        """Yields families of six orders, which all look alike to a solver that compares options.

        An order must put two states where they do not hold, one of them where the story tells the key's.
        """
        state, short, paraphrases = question.state, question.parts, texts.paraphrases
        places = range(len(short))
        holds = np.array([[paraphrases.may_hold(text, state, at) for text in short] for at in places])
        told = [paraphrases.bears_out(state, at) for at in places]
        families = _number_families(len(short), stream(0, *short))
        chances = texts.guesses["short"][state].places[places, list(families)].prod(axis=1)
        chances /= chances.sum()
        for (order, numbers), chance in zip(families.items(), chances.tolist(), strict=True):
            errors, parts = ~holds[places, order], tuple(short[at] for at in order)
            if order == tuple(places) or (errors.sum() > 1 and (errors & told).any()):
                kind: Kind = "reversed" if parts == short[::-1] else "reordered"
                yield CandidateOption(parts, kind, chance, families=tuple(numbers))

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        parts, places = question.parts, range(len(question.parts))
        yield parts[::-1], "reversed"
        yield from ((_replace_part(parts, at), "shortened") for at in places)
        yield from ((_swap_parts(parts, *pair), "reordered") for pair in combinations(places, 2))
        for track in (sketch.tracks[state] for state in question.others):
            yield from ((_replace_part(parts, at, track.short[at]), "other_state") for at in places)
        yield from ((tuple(rng.sample(parts, len(parts))), "reordered") for _ in range(_SHUFFLES))

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        short = donor.tracks[question.state].short
        return [short] if len(short) == len(question.parts) else []

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        if len(parts) == len(truth := question.parts):
            return all(paraphrases.may_hold(text, question.state, at) for at, text in enumerate(parts))
        # A sequence that drops one of two like states in a row still tells the same course of events.
        return any(
            parts == _replace_part(truth, at) and paraphrases.similarity.alike(truth[at], truth[neighbour])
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
        return tuple(claim_state(character, question.state, part, at) for at, part in enumerate(parts))

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return sketch.tracks[question.state].long

    def shape(self, question: Question) -> tuple[int, str]:
        return len(question.parts), f"{len(question.parts)} texts, the {question.state} in each scenario"


def _word_step(state: State, character: str, start: int, end: int) -> str:
    return f"the {state} of {character} change from scenario {start + 1} to scenario {end + 1}?"


def _word_change(parts: Parts) -> str:
    return f"Yes, from {parts[0]} to {parts[1]}" if parts else "No"


def _list_steps(sketch: Sketch) -> Iterator[tuple[State, int]]:
    """Yields each state with the index of each scenario that a step leads to."""
    return ((state, end) for state in STATES for end in range(1, len(sketch.tracks[state].short)))


def _get_change(sketch: Sketch, state: State, start: int, end: int) -> Parts:
    """Gives the state before and after, or nothing if they are the same."""
    before, after = (sketch.tracks[state].short[at] for at in (start, end))
    return () if plain(before) == plain(after) else (before, after)


def _get_ends(question: Question) -> tuple[int, int]:
    """Gives the indexes of the scenarios that a change leads from and to."""
    return question.at - question.span, question.at


def _pair_across_cut(sketch: Sketch, state: State) -> list[tuple[int, int]]:
    """Pairs each scenario before a cut with each one after it. The state's texts pick the cut."""
    short = sketch.tracks[state].short
    cut = stream(0, *short).randrange(1, len(short))
    return list(product(range(cut), range(cut, len(short))))


def _number_families(count: int, rng: random.Random) -> dict[tuple[int, ...], list[int]]:
    """Gives each order the numbers of the families that it is in. The true order is in all of them."""
    orders: dict[tuple[int, ...], list[int]] = {tuple(range(count)): []}
    for number, family in enumerate(_draw_families(count, rng)):
        for source in family:
            orders.setdefault(tuple(source.get(at, at) for at in range(count)), []).append(number)
    return orders


def _draw_families(count: int, rng: random.Random) -> Iterator[list[dict[int, int]]]:
    """Yields sets of six ways to move states. Any two in a row make a third, so no order is their centre.

    Three states take all their orders, or rotate while two others may swap. The second kind can offer a swap
    that has no full family of the first kind, since some other swap may also be right.
    """
    for moved in shuffled(list(combinations(range(count), 3)), rng)[:_TRIPLES]:
        yield [dict(zip(moved, sources, strict=True)) for sources in permutations(moved)]
        if len(rest := [at for at in range(count) if at not in moved]) > 1:
            first, second = rng.sample(rest, 2)
            turns = [dict(zip(moved, moved[turn:] + moved[:turn], strict=True)) for turn in range(3)]
            yield turns + [turn | {first: second, second: first} for turn in turns]


def _draw_published(sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
    count = len(question.parts)
    yield tuple(rng.sample(question.parts, count)), "reordered"
    # All the rest derive from one wrong order, and not from the answer, as the published ones do.
    wrong = _swap_parts(question.parts, *rng.sample(range(count), 2))
    yield wrong, "reordered"
    yield wrong[::-1], "reversed"
    yield _replace_part(wrong, rng.randrange(count)), "shortened"
    for state in question.others:
        at = rng.randrange(count)
        yield _replace_part(wrong, at, sketch.tracks[state].short[at]), "other_state"


def _swap_parts(parts: Parts, first: int, second: int) -> Parts:
    return _replace_part(_replace_part(parts, first, parts[second]), second, parts[first])


def _replace_part(parts: Parts, at: int, *texts: str) -> Parts:
    return (*parts[:at], *texts, *parts[at + 1 :])
