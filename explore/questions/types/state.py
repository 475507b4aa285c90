"""Questions such as: What is the emotion of Ada in scenario 2?"""

import random
from collections.abc import Iterable, Iterator

from explore.questions.grammar import have_one_form, is_fragment
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Claim, Parts, Question, state_claim
from explore.questions.story_texts import CandidateOption, StoryTexts
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import STATES, Sketch


class StateQuestion(QuestionType):
    name, description = "type_a_what", "one state in one scenario"
    # A belief or an intention may last from an earlier scenario, so these ask for the main one.
    wordings = (
        "What is the main {state} of {name} in {0}?",
        "In {0}, what is {name}'s main {state}?",
        "How would you describe the main {state} of {name} in {0}?",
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

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterable[CandidateOption]:
        state = question.state
        return texts.options("short", texts.sketch.tracks[state].short, state, question, question.at)

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        return each_of(
            (text for each in question.others for text in sketch.tracks[each].short), "other_state"
        )

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for text in donor.tracks[question.state].short)

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        return paraphrases.may_hold(parts[0], question.state, question.at)

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        state, [text] = question.state, parts
        return have_one_form(state, question.answer, text) and not is_fragment(state, text)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        return not paraphrases.bears_out(question.state, question.at)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        return (state_claim(character, question.state, text, question.at),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return (sketch.tracks[question.state].long[question.at],)
