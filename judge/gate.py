"""Planted faults and sound controls, which show whether a judge can tell them apart."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import get_args

from explore.core.seeds import stream
from explore.judge.verification import Decision, JudgeInput
from explore.questions.question import Question, sketch_of
from explore.questions.similarity import plain
from explore.questions.types import TYPES, published_distractors, questions_of
from explore.questions.wide_pool import WidePools
from explore.runs.verdicts import GateItemKind
from explore.stories.story import Sketch, Story, Track

_KINDS: tuple[GateItemKind, ...] = get_args(GateItemKind)


@dataclass(frozen=True)
class GateItem:
    """`twin` is the place of a planted second right option."""

    story: Story
    kind: GateItemKind
    case: JudgeInput
    twin: int | None = None

    def is_met_by(self, decision: Decision) -> bool:
        """A fault counts as caught only if it could not have reached training, even after a repair."""
        if self.kind == "control":
            return decision.outcome in ("verified", "adjudicated")
        return decision.outcome == "unsupported" or self.twin in decision.also_right


def draw_gate_items(stories: Sequence[Story], count: int, seed: int) -> list[GateItem]:
    """`count` of each kind, spread evenly over the stories, or as many as the stories can give."""
    items: list[GateItem] = []
    for kind in _KINDS:
        in_turn = zip_longest(*(_GateItemMaker(story, seed).items(kind) for story in stories))
        items += islice((item for turn in in_turn for item in turn if item), count)
    return items


class _GateItemMaker:
    def __init__(self, story: Story, seed: int) -> None:
        self._story, self._seed, self._sketch = story, seed, sketch_of(story)
        self._pools = WidePools(story, (), seed)

    def items(self, kind: GateItemKind) -> Iterator[GateItem]:
        rng, questions = stream(self._seed, self._story.id, "plants", kind), questions_of(self._story)
        make = {"control": self._control, "wrong_key": self._wrong_key, "second_right": self._second_right}
        for question in rng.sample(questions, len(questions)):
            if item := make[kind](question, rng):
                yield item

    def _control(self, question: Question, rng: random.Random) -> GateItem | None:
        wrong = self._wrong_options(question)
        return GateItem(self._story, "control", _case(question, wrong, self._sketch, rng)) if wrong else None

    def _wrong_key(self, question: Question, rng: random.Random) -> GateItem | None:
        """The sketch backs the wrong key, as it does when a story departs from it. Only the story tells."""
        sketch = _shifted(self._sketch, rng.randrange(1, len(self._story.scenarios)))
        false = next(
            (q for q in questions_of(replace(self._story, sketch=sketch)) if q.id == question.id), None
        )
        if false is None or false.answer not in {each.text for each in self._pools.of(question)}:
            return None
        wrong = self._wrong_options(question)
        others = [question.answer, *(text for text in wrong if text != false.answer)][: max(1, len(wrong))]
        return GateItem(self._story, "wrong_key", _case(false, others, sketch, rng))

    def _second_right(self, question: Question, rng: random.Random) -> GateItem | None:
        """The second option is the sketch's long wording, which the judge is then not shown."""
        twin = question.word(TYPES[question.type].reworded(self._sketch, question))
        wrong = self._wrong_options(question)
        if not question.parts or plain(twin) == plain(question.answer) or not wrong:
            return None
        tracks = {state: replace(track, long=track.short) for state, track in self._sketch.tracks.items()}
        case = _case(question, [twin, *wrong[:-1]], replace(self._sketch, tracks=tracks), rng)
        return GateItem(self._story, "second_right", case, case.options.index(twin))

    def _wrong_options(self, question: Question) -> list[str]:
        """As many as were published, but from the pool, which has no option that is the answer reworded."""
        count = len(published_distractors(self._story, question, self._seed))
        return [each.text for each in self._pools.of(question)[:count]]


def _case(question: Question, others: Sequence[str], sketch: Sketch, rng: random.Random) -> JudgeInput:
    options = rng.sample([question.answer, *others], len(others) + 1)
    return JudgeInput(question, tuple(options), options.index(question.answer), sketch)


def _shifted(sketch: Sketch, by: int) -> Sketch:
    def moved(texts: tuple[str, ...]) -> tuple[str, ...]:
        return texts[by:] + texts[:by]

    return Sketch(
        {state: Track(moved(t.short), moved(t.long), moved(t.reasons)) for state, t in sketch.tracks.items()},
        {state: moved(texts) for state, texts in sketch.influences.items()},
    )
