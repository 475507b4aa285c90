"""The wide pool of distractors, with no guard against shortcuts. None is the answer in other words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from explore.core.seeds import stream
from explore.questions.paraphrases import ParaphraseFilter
from explore.questions.question import Distractor, Kind, Parts, Question, sketch_of
from explore.questions.similarity import plain
from explore.questions.types import TYPES
from explore.questions.types.base import Distractors
from explore.stories.story import Sketch, Story

# Two probes of 25 distractors and the answer measure a whole pool.
POOL_SIZE = 50


@dataclass(frozen=True)
class JudgeFeedback:
    """What judges have said about one story, by question id. `barred` holds options in their `plain` form.

    `anchors` are the clauses of anchors that do not mark their scenario alone, which no question may use.
    """

    written: Mapping[str, Sequence[Parts]] = field(default_factory=dict)
    barred: Mapping[str, set[str]] = field(default_factory=dict)
    unsupported: frozenset[str] = frozenset()
    anchors: frozenset[str] = frozenset()

    def options(self, question_id: str) -> list[tuple[Parts, Kind]]:
        """All that were written for the question."""
        others = self.written.get(other_characters_key(question_id), ())
        kinds: dict[Parts, Kind] = dict.fromkeys(others, "other_character")
        return [*kinds.items(), *((parts, "written") for parts in self.written.get(question_id, ()))]

    def bars(self, question_id: str, option: str) -> bool:
        return question_id in self.barred and plain(option) in self.barred[question_id]


NO_FEEDBACK = JudgeFeedback()


def other_characters_key(question_id: str) -> str:
    """Among what a judge has written, where another character's state for that question is stored."""
    return f"{question_id} other_character"


@dataclass(frozen=True)
class Pool:
    """A shortcut-proof pool has `guesses`: a blind guess's chance for each distractor, then the answer.

    `alike` has the pairs of indexes that may not be in one item, the lower first. Where there are
    `families` of indexes, an item keeps within one. `answer` is the key's text, where the pool words it.
    """

    distractors: tuple[Distractor, ...] = ()
    guesses: tuple[float, ...] = ()
    alike: frozenset[tuple[int, int]] = frozenset()
    families: tuple[tuple[int, ...], ...] = ()
    answer: str | None = None


class WidePools:
    """Builds the pools of one story's questions, sharing the comparisons between its texts."""

    def __init__(
        self, story: Story, donors: Sequence[Sketch], seed: int, feedback: JudgeFeedback = NO_FEEDBACK
    ) -> None:
        self._story, self._donors, self._seed, self._feedback = story, donors, seed, feedback
        self._sketch = sketch_of(story)
        self._paraphrases = ParaphraseFilter(story)

    def of(self, question: Question) -> tuple[Distractor, ...]:
        """The story's own texts come first, as they are the likeliest to fool a capable model."""
        rng = stream(self._seed, self._story.id, question.id, "pool")
        question_type = TYPES[question.type]
        written = self._feedback.options(question.id)
        foreign: Distractors = (
            (parts, "other_story")
            for donor in self._donors
            for parts in question_type.foreign(donor, question)
        )
        own = question_type.wide(self._sketch, question, rng)
        candidates = chain(question_type.published(self._sketch, question), written, own, foreign)
        pool: dict[str, Distractor] = {}
        for parts, kind in candidates:
            text = question.word(parts)
            key = plain(text)
            if key in pool or not all(parts) or self._feedback.bars(question.id, text):
                continue
            if not question_type.also_right(self._paraphrases, question, parts):
                pool[key] = Distractor(text, kind)
                if len(pool) == POOL_SIZE:
                    break
        return tuple(pool.values())
