"""Questions about a change between scenarios: whether a state changes, and why."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, permutations, product

from explore.core.seeds import stream
from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Claim, Parts, Question, is_fragment, state_claim
from explore.questions.similarity import plain
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import STATES, Sketch, State

_NAMES_A_STATE = re.compile(rf"\b(?:{'|'.join(STATES)})|^(?:shift|change)\w* (?:from|to)\b", re.IGNORECASE)


def _step(state: State, character: str, start: int, end: int) -> str:
    return f"the {state} of {character} change from scenario {start + 1} to scenario {end + 1}?"


def _steps(sketch: Sketch) -> Iterator[tuple[State, int]]:
    """Each state, with the index of each scenario that a step leads to."""
    return ((state, end) for state in STATES for end in range(1, len(sketch.tracks[state].short)))


def _change(sketch: Sketch, state: State, start: int, end: int) -> Parts:
    """The state before and after, or nothing if they are the same."""
    before, after = (sketch.tracks[state].short[at] for at in (start, end))
    return () if plain(before) == plain(after) else (before, after)


def _across_the_cut(sketch: Sketch, state: State) -> list[tuple[int, int]]:
    """Cuts the story in two, at a place that the state's texts pick. Pairs each scenario before the cut with
    each scenario after it."""
    short = sketch.tracks[state].short
    cut = stream(0, *short).randrange(1, len(short))
    return list(product(range(cut), range(cut, len(short))))


def _as_change(parts: Parts) -> str:
    return f"Yes, from {parts[0]} to {parts[1]}" if parts else "No"


class ChangeQuestion(QuestionType):
    name, description = "type_d_whether", "from what to what a state changes"
    wordings = (
        "Does the main {state} of {name} change from {0} to {1}? If so, from what to what?",
        "Between {0} and {1}, does {name}'s main {state} change? If it does, how?",
        "Is there a change in the main {state} of {name} from {0} to {1}, and if so, what is it?",
    )

    def scenarios(self, question: Question) -> tuple[int, ...]:
        return question.at + 1 - question.span, question.at + 1

    def needs(self, question: Question, found: int, options: Sequence[Parts]) -> bool:
        """The other scenario keeps its number, so a distractor must share the key's state there."""
        numbered = slice(0, 1) if found == question.scenario else slice(1, 2)
        return any(parts[numbered] == self.tidied(question.parts)[numbered] for parts in options)

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end) in enumerate(_steps(sketch), 1):
            yield self._question(number, sketch, character, state, (end - 1, end))

    def further_questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        """The changes across the cut that take several steps."""
        first = len(list(_steps(sketch))) + 1
        pairs = combinations(range(len(sketch.tracks[STATES[0]].short)), 2)
        longer = product(STATES, [(start, end) for start, end in pairs if end - start > 1])
        asked = {state: _across_the_cut(sketch, state) for state in STATES}
        for number, (state, pair) in enumerate(longer, first):
            if pair in asked[state]:
                yield self._question(number, sketch, character, state, pair)

    def _question(
        self, number: int, sketch: Sketch, character: str, state: State, pair: tuple[int, int]
    ) -> Question:
        start, end = pair
        text = f"Whether {_step(state, character, start, end)} if yes, from what to what?"
        change = _change(sketch, state, start, end)
        return Question(
            f"{self.name}_{number}", self.name, state, end + 1, text, change, _as_change, end - start
        )

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield (), "no_change"
        for end in range(1, len(sketch.tracks[question.state].short)):
            if end != question.at and (change := _change(sketch, question.state, end - 1, end)):
                yield change, "other_scenario"

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        """The changes across the cut, each of which answers a question that has the same options.

        Changes of one step would link up into a chain, and any pair that is never asked about could be ruled
        out without the question. A question that does not cross the cut is not searched."""
        state, asked = question.state, (question.at - question.span, question.at)
        pairs = _across_the_cut(texts.sketch, state)
        chances = texts.guesses["short"][state].in_places(*asked).tolist()
        for start, end in pairs if asked in pairs else ():
            if change := _change(texts.sketch, state, start, end):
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
        state, ends = question.state, (question.at - question.span, question.at)
        if not parts:
            return paraphrases.similarity.alike(*(paraphrases.sketch.tracks[state].short[at] for at in ends))
        return all(paraphrases.may_hold(text, state, at) for at, text in zip(ends, parts, strict=True))

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        return not any(is_fragment(question.state, part) for part in parts)

    def tidied(self, parts: Parts) -> Parts:
        return tuple(part.removesuffix(".") for part in parts)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        return not all(
            paraphrases.bears_out(question.state, number - 1) for number in self.scenarios(question)
        )

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        """To say that nothing changes is to say that each of the key's states holds in the other's place."""
        if plain(text) == plain(question.answer):
            parts = question.parts
        elif text == _as_change(()):
            parts = question.parts[::-1]
        if len(parts) != 2:
            return super().claims(question, text, parts, character)
        states = zip((question.at - question.span, question.at), self.tidied(parts), strict=True)
        return tuple(state_claim(character, question.state, part, at) for at, part in states)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return sketch.tracks[question.state].long[
            question.at - question.span : question.at + 1 : question.span
        ]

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

    def places(self, question: Question, found: int) -> Sequence[str]:
        """The other scenario's number would give this one's away."""
        return (
            ("this scenario", "the next") if found == question.at else ("the preceding scenario", "this one")
        )

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end) in enumerate(_steps(sketch), 1):
            if _change(sketch, state, end - 1, end):
                text, reason = (
                    f"Why does {_step(state, character, end - 1, end)}",
                    sketch.tracks[state].reasons[end - 1],
                )
                yield Question(f"{self.name}_{number}", self.name, state, end + 1, text, (reason,))

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield from each_of(sketch.tracks[question.state].reasons, "other_scenario")
        for state in question.others:
            yield from each_of(sketch.tracks[state].reasons, "other_state")

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        """The other states' reasons serve too, unless they name a state and so answer another question."""
        for state, track in texts.sketch.tracks.items():
            reasons = texts.options("reasons", track.reasons, state, question, question.at - 1)
            for step, reason in enumerate(reasons):
                if state == question.state or not _NAMES_A_STATE.search(reason.parts[0]):
                    yield reason._replace(step=step)

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for track in donor.tracks.values() for text in track.reasons)

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        return paraphrases.may_explain(parts[0], question.answer, question.at) or self.say_the_same(
            paraphrases, question.parts, parts
        )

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
