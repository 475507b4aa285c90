"""Questions such as: What is the emotion of Ada in scenario 2?"""

import random
from collections.abc import Iterable, Iterator
from math import sqrt

from explore.questions.paraphrases import TWIN_STATES, ParaphraseFilter
from explore.questions.question import Claim, Parts, Question, state_claim
from explore.questions.recombine import feelings, recombinations
from explore.questions.story_texts import CandidateOption, StoryTexts
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import STATES, Sketch


class StateQuestion(QuestionType):
    name, description = "type_a_what", "one state in one scenario"
    wordings = (
        "What is the {state} of {name} in {0}?",
        "In {0}, what is {name}'s {state}?",
        "How would you describe the {state} of {name} in {0}?",
    )

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        cells = [(state, *cell) for state in STATES for cell in enumerate(sketch.tracks[state].short, 1)]
        for number, (state, scenario, answer) in enumerate(cells, 1):
            text = f"What is the {state} of {character} in scenario {scenario}?"
            yield Question(f"{self.name}_{number}", self.name, state, scenario, text, (answer,))

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        yield from each_of(sketch.tracks[question.state].short, "other_scenario")
        yield from each_of(
            (sketch.tracks[each].short[question.at] for each in question.others), "other_state"
        )

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        state, tracks = question.state, texts.sketch.tracks
        own = texts.options("short", tracks[state].short, state, question, question.at)
        yield from own
        if twin := TWIN_STATES.get(state):
            yield from texts.options("short", tracks[twin].short, twin, question, question.at)
        if state == "belief":
            yield from texts.of_the_other_character(own)
        if state == "emotion":
            for text, first, second in recombinations(tracks[state].short, feelings):
                # One feeling that is right makes half a right answer.
                if not any(
                    self.also_right(texts.paraphrases, question, own[at].parts) for at in (first, second)
                ):
                    yield CandidateOption((text,), "recombined", sqrt(own[first].guess * own[second].guess))

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        return each_of(
            (text for each in question.others for text in sketch.tracks[each].short), "other_state"
        )

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for text in donor.tracks[question.state].short)

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        text, at = parts[0], question.at
        return paraphrases.is_told_better(text, question.answer, at) or paraphrases.fits_state(
            text, question.state, at
        )

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        return (state_claim(character, question.state, text, question.at),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return (sketch.tracks[question.state].long[question.at],)
