"""Questions about one scenario: what a state is, and how one state influences the next."""

import random
from collections.abc import Iterable, Iterator, Sequence

from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.question import Claim, Parts, Question, claim_state, have_one_form, is_fragment
from explore.questions.similarity import ParaphraseFilter, plain, share_most_words, shorten_name
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import LINKS, STATES, Sketch, State

_CAUSES = {to: [state for state in STATES if state in cause.split("&")] for cause, to in LINKS.items()}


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
        for state in question.others:
            yield (sketch.tracks[state].short[question.at],), "other_state"

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterable[CandidateOption]:
        return texts.options("short", question.state, question, question.at)

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        for state in question.others:
            yield from each_of(sketch.tracks[state].short, "other_state")

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for text in donor.tracks[question.state].short)

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        return paraphrases.may_hold(parts[0], question.state, question.at)

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        [text] = parts
        return have_one_form(question.state, question.answer, text) and not is_fragment(question.state, text)

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        return not paraphrases.bears_out(question.state, question.at)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        return (claim_state(character, question.state, text, question.at),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        return (sketch.tracks[question.state].long[question.at],)


class InfluenceQuestion(QuestionType):
    name, description = "type_c_how", "how one state influences the next"
    wordings = (
        "In {0}, how {do} the {causes} of {name} influence the {state} of {name}?",
        "In {0}, how {do} {name}'s {causes} affect {first}'s {state}?",
        "What effect {do} the {causes} of {name} have on {first}'s {state} in {0}?",
    )

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        cells = [
            (cause, to, *cell) for cause, to in LINKS.items() for cell in enumerate(sketch.influences[to], 1)
        ]
        for number, (cause, state, scenario, answer) in enumerate(cells, 1):
            link = f"the {cause} of {character} influence the {state} of {character}"
            text = f"In scenario {scenario}, how does {link}?"
            yield Question(f"{self.name}_{number}", self.name, state, scenario, text, (answer,))

    def states(self, question: Question) -> Sequence[State]:
        return (*_CAUSES[question.state], question.state)

    def worded(self, question: Question, character: str, wording: int, places: Sequence[str]) -> str:
        causes = _CAUSES[question.state]
        fields = {
            "causes": " and ".join(causes),
            "do": "do" if causes[1:] else "does",
            "first": shorten_name(character),
        }
        return self.wordings[wording].format(*places, state=question.state, name=character, **fields)

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        for state, texts in sketch.influences.items():
            if state != question.state:
                yield (texts[question.at],), "other_state"
        # The published questions never borrow from the last scenario.
        yield from each_of(sketch.influences[question.state][:-1], "other_scenario")

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterable[CandidateOption]:
        return texts.options("influences", question.state, question, question.at)

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        yield from each_of(sketch.influences[question.state], "other_scenario")
        yield from each_of((text for row in sketch.influences.values() for text in row), "other_state")

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for text in donor.influences[question.state])

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        """Another scenario's influence may be right where a cause of it and its effect may both hold."""
        if self.say_the_same(paraphrases, question.parts, parts) or _is_vague(paraphrases, parts[0]):
            return True
        sketch, links = paraphrases.sketch, paraphrases.sketch.influences[question.state]
        if parts[0] not in links:
            return paraphrases.may_hold(parts[0], question.state, question.at)
        *causes, effect = (
            paraphrases.may_hold(sketch.tracks[state].short[links.index(parts[0])], state, question.at)
            for state in self.states(question)
        )
        return effect and any(causes)

    def say_the_same(self, paraphrases: ParaphraseFilter, first: Parts, second: Parts) -> bool:
        words = (frozenset(plain(parts[0]).split()) for parts in (first, second))
        return share_most_words(*words) or paraphrases.share_specifics(first[0], second[0])

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        is_told = paraphrases.bears_out(question.state, question.at)
        return not is_told or _is_vague(paraphrases, question.answer)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        causes = " and ".join(_CAUSES[question.state])
        link = f"this is how the {causes} of {character} influence the {question.state}"
        return (Claim(f"In this scenario, {link}: {text}", range(question.at, question.at + 1)),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        """Joins the states themselves into a sentence."""
        texts = {state: sketch.tracks[state].short[question.at] for state in self.states(question)}
        *causes, effect = (f'{state} "{text.rstrip(".")}"' for state, text in texts.items())
        return (f"From the {' and the '.join(causes)} comes the {effect}.",)

    def excerpt(self, sketch: Sketch, question: Question) -> Iterable[str]:
        causes = enumerate(sketch.influences[question.state], 1)
        return (f"What leads to it in scenario {number}: {cause}" for number, cause in causes)


def _is_vague(paraphrases: ParaphraseFilter, influence: str) -> bool:
    """ "Her intention leads directly to her action" is vague, since it names no cause and no effect."""
    return paraphrases.specifics(influence).bit_count() < 2
