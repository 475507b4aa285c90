"""Questions such as: In scenario 2, how does the belief of Ada influence the emotion of Ada?"""

import random
from collections.abc import Iterable, Iterator, Sequence
from math import sqrt

from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Claim, Parts, Question
from explore.questions.recombine import cause_and_effect, recombinations
from explore.questions.similarity import plain, share_most_words
from explore.questions.story_texts import CandidateOption, StoryTexts
from explore.questions.types.base import Distractors, QuestionType, each_of
from explore.stories.story import LINKS, STATES, Sketch, State

_CAUSES = {state: [each for each in STATES if each in cause.split("&")] for cause, state in LINKS.items()}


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
            "first": character.split()[0],
        }
        return self.wordings[wording].format(*places, state=question.state, name=character, **fields)

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        links = sketch.influences
        yield from each_of(
            (links[each][question.at] for each in links if each != question.state), "other_state"
        )
        # The published questions never borrow from the last scenario.
        yield from each_of(links[question.state][:-1], "other_scenario")

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterator[CandidateOption]:
        links = texts.sketch.influences[question.state]
        yield from (own := texts.options("influences", links, question.state, question, question.at))
        for text, cause, effect in recombinations(links, cause_and_effect):
            if not self.also_right(texts.paraphrases, question, own[effect].parts):
                yield CandidateOption((text,), "recombined", sqrt(own[cause].guess * own[effect].guess))

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        yield from each_of(sketch.influences[question.state], "other_scenario")
        yield from each_of((text for each in sketch.influences.values() for text in each), "other_state")

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        return ((text,) for text in donor.influences[question.state])

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        truth, text = _claims(question.answer, parts[0])
        return (
            share_most_words(*(frozenset(plain(each).split()) for each in (question.answer, parts[0])))
            or paraphrases.is_told_better(text, truth, question.at)
            or paraphrases.similarity.alike(text, truth)
            or paraphrases.fits(text, question.at)
        )

    def say_the_same(self, paraphrases: ParaphraseFilter, one: Parts, other: Parts) -> bool:
        return paraphrases.similarity.alike(*_claims(one[0], other[0]))

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        causes = " and ".join(_CAUSES[question.state])
        link = f"this is how the {causes} of {character} influence the {question.state}"
        return (Claim(f"In this scenario, {link}: {text}", range(question.at, question.at + 1)),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        """The states themselves, joined."""
        states = self.states(question)
        *causes, effect = (
            f'{each} "{sketch.tracks[each].short[question.at].rstrip(".")}"' for each in states
        )
        return (f"From the {' and the '.join(causes)} comes the {effect}.",)

    def excerpt(self, sketch: Sketch, question: Question) -> Iterable[str]:
        causes = enumerate(sketch.influences[question.state], 1)
        return (f"What leads to it in scenario {number}: {cause}" for number, cause in causes)


def _claims(first: str, second: str) -> tuple[str, str]:
    """Two influences with the very same cause differ only in their effects."""
    one, other = cause_and_effect(first), cause_and_effect(second)
    return (one.second, other.second) if one and other and one.first == other.first else (first, second)
