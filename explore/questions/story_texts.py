"""One story's own texts as options, each with the chance that a blind guess gives it."""

from collections.abc import Sequence
from typing import NamedTuple

from explore.questions.blind_model import Table
from explore.questions.corpus_index import IndexedStory
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Kind, Parts, Question
from explore.stories.story import STATES, State, Story


class CandidateOption(NamedTuple):
    """`step` is a reason's. One event moves all four states, so reasons for one step say much the same."""

    parts: Parts
    kind: Kind
    guess: float
    step: int | None = None
    # If it is in any, it may share an item only with options of one of them.
    families: tuple[int, ...] = ()


class StoryTexts:
    def __init__(self, story: Story, indexed: IndexedStory) -> None:
        self.sketch, self.guesses, self.paraphrases = indexed.sketch, indexed.guesses, ParaphraseFilter(story)
        self.names = {word for character in indexed.characters for word in character.name.split()}

    def options(
        self, table: Table, texts: Sequence[str], state: State, question: Question, place: int
    ) -> list[CandidateOption]:
        """One state's `texts`, as answers to a question about that `place` among them."""
        guess, asked = self.guesses[table][state], STATES.index(question.state)
        kind: Kind = "other_scenario" if state == question.state else "other_state"
        chances = (guess.places[place] * guess.states[asked]).tolist()
        return [CandidateOption((text,), kind, chance) for text, chance in zip(texts, chances, strict=True)]
