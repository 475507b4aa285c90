"""Questions about one step between scenarios: whether a state changes, and why."""

import random
from collections.abc import Iterable, Iterator
from itertools import pairwise, permutations

from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Claim, Kind, Parts, Question, state_claim
from explore.questions.similarity import plain
from explore.questions.story_texts import CandidateOption, StoryTexts
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import STATES, Sketch, State


def _steps(sketch: Sketch, character: str) -> Iterator[tuple[State, int, str, Parts]]:
    """For each step: the state, the scenario that it leads to, its wording, and the change, if any."""
    for state in STATES:
        for end, (before, after) in enumerate(pairwise(sketch.tracks[state].short), 2):
            step = f"the {state} of {character} change from scenario {end - 1} to scenario {end}?"
            yield state, end, step, () if plain(before) == plain(after) else (before, after)


def _as_change(parts: Parts) -> str:
    return f"Yes, from {parts[0]} to {parts[1]}" if parts else "No"


class ChangeQuestion(QuestionType):
    name, description = "type_d_whether", "from what to what a state changes"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end, step, change) in enumerate(_steps(sketch, character), 1):
            text = f"Whether {step} if yes, from what to what?"
            yield Question(f"{self.name}_{number}", self.name, state, end, text, change, _as_change)

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield (), "no_change"
        pairs = pairwise(sketch.tracks[question.state].short)
        yield from ((pair, "other_scenario") for pair in pairs if plain(pair[0]) != plain(pair[1]))

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        """The true changes, since a reader without the question could rule out any other pair of states. One
        from the last state to the first closes their chain, whose ends would tell the answer. Other pairs
        come in only if more options are asked for."""
        short = texts.sketch.tracks[question.state].short
        chances = texts.guesses["short"][question.state].around(question.at).tolist()
        kinds: dict[int, Kind] = {1: "other_scenario", -1: "reversed"}
        for first, second in permutations(range(len(short)), 2):
            is_wanted = (second - first) % len(short) == 1 or slots >= len(short)
            if is_wanted and plain(short[first]) != plain(short[second]):
                kind = kinds.get(second - first, "reordered")
                yield CandidateOption((short[first], short[second]), kind, chances[first][second])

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
        state, start = question.state, question.at - 1
        if not parts:
            return paraphrases.similarity.alike(*paraphrases.sketch.tracks[state].short[start : start + 2])
        return all(paraphrases.fits_state(text, state, at) for at, text in enumerate(parts, start))

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        """To say that nothing changes is to say that each of the key's states holds in the other's place."""
        if text == question.answer:
            parts = question.parts
        elif text == _as_change(()):
            parts = question.parts[::-1]
        if len(parts) != 2:
            return super().claims(question, text, parts, character)
        states = enumerate(parts, question.at - 1)
        return tuple(state_claim(character, question.state, part, at) for at, part in states)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return sketch.tracks[question.state].long[question.at - 1 : question.at + 1]

    def shape(self, question: Question) -> tuple[int, str]:
        return 2, f"two texts, the {question.state} before and the {question.state} after"


class ReasonQuestion(QuestionType):
    name, description = "type_d_why", "why a state changes"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        for number, (state, end, step, change) in enumerate(_steps(sketch, character), 1):
            if change:
                reason = sketch.tracks[state].reasons[end - 2]
                yield Question(f"{self.name}_{number}", self.name, state, end, f"Why does {step}", (reason,))

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield from each_of(sketch.tracks[question.state].reasons, "other_scenario")
        for state in question.others:
            yield from each_of(sketch.tracks[state].reasons, "other_state")

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        """A reason's wording says little of its state, so those of the other states serve too."""
        for state, track in texts.sketch.tracks.items():
            reasons = texts.options("reasons", track.reasons, state, question, question.at - 1)
            yield from (row := [each._replace(step=step) for step, each in enumerate(reasons)])
            yield from texts.of_the_other_character(row)

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return (
            (text,) for state in (question.state, question.others[0]) for text in donor.tracks[state].reasons
        )

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        asked = (parts[0], question.answer, question.at)
        return paraphrases.is_told_better(*asked) or paraphrases.may_explain(*asked)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        """A reason may name nothing that happens."""
        return not any(paraphrases.share_told(question.answer, at) for at in (question.at - 1, question.at))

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
