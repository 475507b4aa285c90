"""What the rest of the program needs to know of a type of question."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, cast

from explore.questions.blind_model import CandidateOption, StoryTexts
from explore.questions.question import LETTERS, OTHER, Claim, Distractor, Kind, Parts, Question
from explore.questions.similarity import ParaphraseFilter, plain
from explore.stories.story import GivenSet, Sketch, State, depends_on_others

# Possible distractors. The pools drop the answer and any repeats.
Distractors = Iterable[tuple[Parts, Kind]]


class QuestionType(ABC):
    """A type needs only the abstract methods. The defaults suit an answer that is one short text."""

    name: ClassVar[str]
    # It completes "This type asks for ...".
    description: ClassVar[str]
    # Three ways to ask, with a numbered field for each of `scenarios`. A type with none is never composed.
    wordings: ClassVar[tuple[str, ...]] = ()
    # The size of a shortcut-proof pool. The default is small enough to weigh every item that it allows.
    pool_size: ClassVar[int] = 10
    # The share of composed items that should take no step, as a multiple of chance. A solver that ignores the
    # steps also strays onto the key of some that take one.
    at_anchor: ClassVar[float] = 0.75

    @abstractmethod
    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        """Each question's id is the type's name and a number."""

    def further_questions(self, sketch: Sketch, character: str) -> Iterable[Question]:
        """Gives the questions that DynToM does not ask, but that shortcut-proof items need."""
        return ()

    def scenarios(self, question: Question) -> tuple[int, ...]:
        """Gives the numbers of the scenarios that it names. A reference can stand for any one of them."""
        return (question.scenario,) if question.scenario and self.wordings else ()

    def needs(self, question: Question, referred: int, options: Sequence[Parts]) -> bool:
        """Whether a reader must find the scenario numbered `referred` to rule these distractors out."""
        return True

    def places(self, question: Question, referred: int) -> Sequence[str]:
        """Names each of the question's scenarios, once a reference has led to the one numbered `referred`."""
        return ["this scenario" if at == referred else f"scenario {at}" for at in self.scenarios(question)]

    def states(self, question: Question) -> Sequence[State]:
        """Gives the states that the answer tells of."""
        return (question.state,)

    def worded(self, question: Question, character: str, wording: int, places: Sequence[str]) -> str:
        fields = {"state": question.state, "name": character, "count": len(question.parts)}
        return self.wordings[wording].format(*places, **fields)

    @abstractmethod
    def published(self, sketch: Sketch, question: Question) -> Distractors:
        """Gives the distractors of an ordinary item."""

    def published_item(
        self, sketch: Sketch, question: Question, rng: random.Random
    ) -> tuple[Distractor, ...]:
        return drop_repeats(question, self.published(sketch, question))

    def shortcut_proof(self, texts: StoryTexts, question: Question) -> Iterable[CandidateOption]:
        """Gives the default pool's options. If the answer is not among them, the question is skipped."""
        options: Distractors = [(question.parts, "other_scenario"), *self.published(texts.sketch, question)]
        return (CandidateOption(parts, kind, 1.0) for parts, kind in options)

    def wide(self, sketch: Sketch, question: Question, rng: random.Random) -> Distractors:
        """Gives more of the story's own texts, for `--allow-shortcuts`."""
        return ()

    def foreign(self, donor: Sketch, question: Question) -> Iterable[Parts]:
        """Gives another story's texts, for `--allow-shortcuts`."""
        return ()

    def also_right(self, paraphrases: ParaphraseFilter, question: Question, parts: Parts) -> bool:
        return self.say_the_same(paraphrases, question.parts, parts)

    def say_the_same(self, paraphrases: ParaphraseFilter, first: Parts, second: Parts) -> bool:
        return len(first) == len(second) and all(map(paraphrases.similarity.alike, first, second))

    def matches_grammar(self, question: Question, parts: Parts) -> bool:
        """Whether the option reads as an answer in the key's form. Capitals and stops are mended later."""
        return True

    def tidied(self, parts: Parts) -> Parts:
        """Gives the parts as a shortcut-proof item shows them. DynToM's own items keep their slips."""
        return parts

    def is_unsupported(self, paraphrases: ParaphraseFilter, question: Question) -> bool:
        """Whether the story fails to bear the answer out."""
        return len(question.parts) == 1 and paraphrases.is_told_elsewhere(question.answer, question.at)

    def claims(self, question: Question, text: str, parts: Parts, character: str) -> tuple[Claim, ...]:
        """Lists what must all be true for this option to be right. A judge tells narrow claims best."""
        return (Claim(f'The answer to "{question.text}" is: {text}'),)

    def reworded(self, sketch: Sketch, question: Question) -> Parts:
        """Gives the answer in the sketch's other words. The judge's gate plants it as a second key."""
        return question.parts

    def excerpt(self, sketch: Sketch, question: Question) -> Iterable[str]:
        """Gives what the judge must see of the sketch, besides that state in every scenario."""
        return ()

    def shape(self, question: Question) -> tuple[int, str]:
        """Gives an option's number of parts, and how to tell that to a judge who writes distractors."""
        return 1, "one text"


class GivenQuestionType(QuestionType):
    """These questions came with their story, as in a table. No sketch gives any, so `TYPES` omits it."""

    name, description = "given", "what its author wrote"

    def questions(self, sketch: Sketch, character: str) -> Iterator[Question]:
        return iter(())

    def published(self, sketch: Sketch, question: Question) -> Distractors:
        return ()

    def questions_in(self, given: GivenSet) -> list[Question]:
        """Leaves out any with an option such as "None of these", whose meaning other options would change."""
        # A state is looked up only in a sketch.
        state = cast(State, OTHER)
        return [
            Question(asked.id, self.name, state, None, asked.text, (asked.answer,))
            for asked in given.questions
            if not depends_on_others((asked.answer, *asked.distractors), asked.text)
        ]

    def own_distractors(self, given: GivenSet, question: Question) -> tuple[Distractor, ...]:
        """Texts are compared as they are written, since `5` and `-5` differ only in punctuation."""
        texts = dict.fromkeys(given.named(question.id).distractors)
        return tuple(Distractor(text, "given") for text in texts if text != question.answer)


def each_of(texts: Iterable[str], kind: Kind) -> Distractors:
    return (((text,), kind) for text in texts)


def drop_repeats(question: Question, options: Distractors) -> tuple[Distractor, ...]:
    by_text: dict[str, Distractor] = {}
    for parts, kind in options:
        by_text.setdefault(plain(text := question.word(parts)), Distractor(text, kind))
    by_text.pop(plain(question.answer), None)
    return tuple(by_text.values())[: len(LETTERS) - 1]
