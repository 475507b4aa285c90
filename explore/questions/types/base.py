"""What the rest of the program needs to know of a type of question.

The questions that came with a story which has no sketch, as those of a table do.
"""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, cast

from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import LETTERS, OTHER, Claim, Distractor, Kind, Parts, Question
from explore.questions.similarity import plain
from explore.stories.lettering import depends_on_others
from explore.stories.story import GivenSet, Sketch, State

# Possible distractors. The pools drop the answer and any repeats.
Distractors = Iterable[tuple[Parts, Kind]]


class QuestionType(ABC):
    """A type needs only the abstract methods. The defaults suit an answer that is one short text."""

    name: ClassVar[str]
    # Completes "This type asks for ...".
    description: ClassVar[str]
    # Three ways to ask, with a numbered field for each of `scenarios`. A type with none is never composed.
    wordings: ClassVar[tuple[str, ...]] = ()
    # Of a shortcut-proof pool. The default is small enough to weigh every item that a pool allows.
    pool_size: ClassVar[int] = 10
    # The share of composed items that should take no step, as a multiple of chance. A solver that ignores the
    # steps also strays onto the key of some that take one.
    at_anchor: ClassVar[float] = 0.75

    @abstractmethod
    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        """Each one's id is the type's name and a number."""

    def further_questions(self, sketch: Sketch, character: str) -> Iterable[Question]:
        """Those that DynToM does not ask, and that shortcut-proof items need beside the others."""
        return ()

    def scenarios(self, question: Question) -> tuple[int, ...]:
        """The numbers of those that it names. A reference can stand for any one of them."""
        return (question.scenario,) if question.scenario and self.wordings else ()

    def needs(self, question: Question, found: int, options: Sequence[Parts]) -> bool:
        """Whether a reader must find that one of its scenarios to rule these distractors out."""
        return True

    def places(self, question: Question, found: int) -> Sequence[str]:
        """What it calls each of its scenarios, once a reference has led to the one numbered `found`."""
        return ["this scenario" if each == found else f"scenario {each}" for each in self.scenarios(question)]

    def states(self, question: Question) -> Sequence[State]:
        """Those that its answer tells of."""
        return (question.state,)

    def worded(self, question: Question, character: str, wording: int, places: Sequence[str]) -> str:
        fields = {"state": question.state, "name": character, "count": len(question.parts)}
        return self.wordings[wording].format(*places, **fields)

    @abstractmethod
    def published(self, sketch: Sketch, question: Question) -> Distractors:
        """The distractors of an ordinary item."""

    def published_item(
        self, sketch: Sketch, question: Question, rng: random.Random
    ) -> tuple[Distractor, ...]:
        return distinct(question, self.published(sketch, question))

    def shortcut_proof(self, texts: StoryTexts, question: Question, slots: int) -> Iterable[CandidateOption]:
        """The default pool's sources. The answer must be among them, or the question is not searched."""
        options: Distractors = [(question.parts, "other_scenario"), *self.published(texts.sketch, question)]
        return (CandidateOption(parts, kind, 1.0) for parts, kind in options)

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        """More of the story's own, for `--allow-shortcuts`."""
        return ()

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        """From another story, for `--allow-shortcuts`."""
        return ()

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        return self.say_the_same(paraphrases, question.parts, parts)

    def say_the_same(self, paraphrases: ParaphraseFilter, one: Parts, other: Parts) -> bool:
        return len(one) == len(other) and all(map(paraphrases.similarity.alike, one, other))

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        """Whether it reads as an answer, in the key's form. Capitals and full stops are mended later."""
        return True

    def tidied(self, parts: Parts) -> Parts:
        """As a shortcut-proof item shows them. DynToM's own items keep their slips."""
        return parts

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        """Whether the story fails to bear the answer out."""
        return len(question.parts) == 1 and paraphrases.is_told_elsewhere(question.answer, question.at)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        """What must all be true for this option to be right. The narrower, the better a judge tells."""
        return (Claim(f'The answer to "{question.text}" is: {text}'),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        """The answer in the sketch's other words, which the judge's gate plants as a second right option."""
        return question.parts

    def excerpt(self, sketch: Sketch, question: Question) -> Iterable[str]:
        """What the judge must see of the sketch, besides that state in every scenario."""
        return ()

    def shape(self, question: Question) -> tuple[int, str]:
        """How many parts an option has, and how to tell that to a judge who writes distractors."""
        return 1, "one text"


def distinct(question: Question, options: Distractors) -> tuple[Distractor, ...]:
    found = {plain(question.answer): Distractor(question.answer, "other_scenario")}
    for parts, kind in options:
        found.setdefault(plain(text := question.word(parts)), Distractor(text, kind))
    return tuple(found.values())[1 : len(LETTERS)]


def each_of(texts: Iterable[str], kind: Kind) -> Distractors:
    return (((text,), kind) for text in texts)


class GivenQuestionType(QuestionType):
    """It is not among `TYPES`, since no sketch gives any."""

    name, description = "given", "what its author wrote"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        return iter(())

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        return ()

    def questions_in(self, given: GivenSet) -> list[Question]:
        """Less any with an option such as "None of these", which other options would give another meaning."""
        # A state is looked up only in a sketch.
        state = cast(State, OTHER)
        return [
            Question(each.id, self.name, state, None, each.text, (each.answer,))
            for each in given.questions
            if not depends_on_others((each.answer, *each.distractors), each.text)
        ]

    def own_distractors(self, given: GivenSet, question: Question) -> tuple[Distractor, ...]:
        """Compared as they are written, since `5` and `-5` differ only in punctuation."""
        texts = dict.fromkeys(given.named(question.id).distractors)
        return tuple(Distractor(text, "given") for text in texts if text != question.answer)
