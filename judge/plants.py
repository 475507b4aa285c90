"""Planted faults and sound controls, which show whether a judge can tell them apart."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import get_args

from explore.judge.ruling import Case, Ruling
from explore.questions.pool import Pools, long_forms
from explore.questions.published import published_distractors
from explore.questions.question import Question, questions_of, sketch_of
from explore.questions.similarity import plain
from explore.runs.verdicts import PlantKind
from explore.seeds import stream
from explore.stories.story import Sketch, Story, Track

_KINDS: tuple[PlantKind, ...] = get_args(PlantKind)


@dataclass(frozen=True)
class Plant:
    """`twin` is the place of a planted second right option."""

    story: Story
    kind: PlantKind
    case: Case
    twin: int | None = None

    def is_met_by(self, ruling: Ruling) -> bool:
        """A fault counts as caught only if it could not have reached training, even after a repair."""
        if self.kind == "control":
            return ruling.outcome in ("verified", "adjudicated")
        return ruling.outcome == "unsupported" or self.twin in ruling.also_right


def draw_plants(stories: Sequence[Story], count: int, seed: int) -> list[Plant]:
    """`count` of each kind, spread evenly over the stories, or as many as the stories can give."""
    plants: list[Plant] = []
    for kind in _KINDS:
        in_turn = zip_longest(*(_Planter(story, seed).plants(kind) for story in stories))
        plants += islice((plant for turn in in_turn for plant in turn if plant), count)
    return plants


class _Planter:
    def __init__(self, story: Story, seed: int) -> None:
        self._story, self._seed, self._sketch = story, seed, sketch_of(story)
        self._pools = Pools(story, (), seed)

    def plants(self, kind: PlantKind) -> Iterator[Plant]:
        rng, questions = stream(self._seed, self._story.id, "plants", kind), questions_of(self._story)
        make = {"control": self._control, "wrong_key": self._wrong_key, "second_right": self._second_right}
        for question in rng.sample(questions, len(questions)):
            if plant := make[kind](question, rng):
                yield plant

    def _control(self, question: Question, rng: random.Random) -> Plant | None:
        wrong = self._wrong_options(question)
        return Plant(self._story, "control", _case(question, wrong, self._sketch, rng)) if wrong else None

    def _wrong_key(self, question: Question, rng: random.Random) -> Plant | None:
        """The sketch backs the wrong key, as it does when a story departs from it. Only the story tells."""
        sketch = _shifted(self._sketch, rng.randrange(1, len(self._story.scenarios)))
        false = next(
            (q for q in questions_of(replace(self._story, sketch=sketch)) if q.id == question.id), None
        )
        if false is None or false.answer not in {each.text for each in self._pools.of(question)}:
            return None
        wrong = self._wrong_options(question)
        others = [question.answer, *(text for text in wrong if text != false.answer)][: max(1, len(wrong))]
        return Plant(self._story, "wrong_key", _case(false, others, sketch, rng))

    def _second_right(self, question: Question, rng: random.Random) -> Plant | None:
        """The second option is the sketch's long wording, which the judge is then not shown."""
        twin, wrong = question.word(long_forms(self._sketch, question)), self._wrong_options(question)
        if not question.parts or plain(twin) == plain(question.answer) or not wrong:
            return None
        tracks = {state: replace(track, long=track.short) for state, track in self._sketch.tracks.items()}
        case = _case(question, [twin, *wrong[:-1]], replace(self._sketch, tracks=tracks), rng)
        return Plant(self._story, "second_right", case, case.options.index(twin))

    def _wrong_options(self, question: Question) -> list[str]:
        """As many as were published, but from the pool, which has no option that is the answer reworded."""
        count = len(published_distractors(self._story, question, self._seed))
        return [each.text for each in self._pools.of(question)[:count]]


def _case(question: Question, others: Sequence[str], sketch: Sketch, rng: random.Random) -> Case:
    options = rng.sample([question.answer, *others], len(others) + 1)
    return Case(question, tuple(options), options.index(question.answer), sketch)


def _shifted(sketch: Sketch, by: int) -> Sketch:
    def moved(texts: tuple[str, ...]) -> tuple[str, ...]:
        return texts[by:] + texts[:by]

    return Sketch(
        {state: Track(moved(t.short), moved(t.long), moved(t.reasons)) for state, t in sketch.tracks.items()},
        {state: moved(texts) for state, texts in sketch.influences.items()},
    )
