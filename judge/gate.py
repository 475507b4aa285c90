"""Planted faults and sound controls, which show whether a judge can tell them apart."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby, islice, product, starmap, zip_longest
from math import inf
from operator import ne
from typing import get_args

from msgspec import structs

from explore.core.seeds import shuffled, stream
from explore.judge.verification import Decision, JudgeInput, anchor_case, may_last
from explore.questions.composing import Anchor, find_anchors
from explore.questions.features import split_options
from explore.questions.pools import WidePools
from explore.questions.question import Question, sketch_of
from explore.questions.similarity import ParaphraseFilter, plain
from explore.questions.types import GIVEN, TYPES, published_distractors, questions_of
from explore.runs.records import Item, StoryResult
from explore.runs.verdicts import STATE_ANCHOR, Gate, GateItemKind, GateItemResult
from explore.stories.story import STATES, Sketch, Story, Track

_KINDS: tuple[GateItemKind, ...] = get_args(GateItemKind)
# Of each kind and type. With fewer, the interval of a judge that makes no mistake still reaches chance.
FEWEST_PLANTED = 4
_MOST_DISTRACTORS = 5
_RESTATED = ("In short: {}", "Most likely: {}", "By the story: {}")


@dataclass(frozen=True)
class GateItem:
    """`twin` is the place of a planted second right option. `story` may be doctored too."""

    story: Story
    kind: GateItemKind
    case: JudgeInput
    twin: int | None = None

    def is_met_by(self, decision: Decision) -> bool:
        """A fault counts as caught only if it could not have reached training, even after a repair."""
        if self.kind == "control":
            return decision.is_accepted
        if self.case.type == STATE_ANCHOR:  # No anchor is repaired.
            return decision.outcome in ("unsupported", "second_right")
        return decision.outcome == "unsupported" or self.twin in decision.also_right

    def result(self, is_right: bool) -> GateItemResult:
        return GateItemResult(self.story.id, self.case.question.id, self.kind, is_right, self.case.type)


def by_telling(items: Iterable[GateItem]) -> list[tuple[Story, list[GateItem]]]:
    """One story's items, in their order, with the version of the story that each run of them is about."""
    return [(story, list(own)) for story, own in groupby(items, lambda item: item.story)]


def passable_types(plants: Iterable[GateItemResult]) -> set[str]:
    """Those that a judge would pass for if it got every one of these items right."""
    perfect = Gate(tuple(replace(plant, right=True) for plant in plants))
    return set(filter(perfect.trusts, perfect.by_type))


def draw_gate_items(results: Sequence[StoryResult], count: int, seed: int) -> list[GateItem]:
    """`count` of each kind and type, spread evenly over the stories, or as many as the stories can give."""
    kept = [item for result in results for item in result.kept]
    sources = {name: _KeptOptions.of([item for item in kept if item.type == name]) for name in TYPES}
    makers = [
        _GivenItemMaker(story, seed) if story.given else _GateItemMaker(story, seed, sources)
        for story in (result.story for result in results)
    ]
    items: list[GateItem] = []
    for name, kind in product((*TYPES, GIVEN.name), _KINDS):
        items += _in_turn([maker.items(name, kind) for maker in makers], count)
    if any(item.reference for item in kept):
        anchors = [_AnchorItemMaker(result.story, seed) for result in results if result.story.sketch]
        for kind in _KINDS:
            items += _in_turn([maker.items(kind) for maker in anchors], count)
    return items


def _in_turn(by_story: Sequence[Iterator[GateItem]], count: int) -> Iterator[GateItem]:
    return islice((item for turn in zip_longest(*by_story) for item in turn if item), count)


@dataclass(frozen=True)
class _KeptOptions:
    """The kinds of option in one type's kept items, and the fewest parts that make one of them wrong."""

    kinds: frozenset[str]
    nearest: float

    @classmethod
    def of(cls, items: Sequence[Item]) -> "_KeptOptions":
        wrong = (
            count for item in items for count in _wrong_parts(item.texts[item.answer], item.texts) if count
        )
        return cls(
            frozenset(option.kind for item in items for option in item.options), min(wrong, default=inf)
        )


def _wrong_parts(answer: str, options: Sequence[str]) -> list[int]:
    right, *others = split_options([answer, *options])
    return [sum(starmap(ne, zip_longest(right, parts))) for parts in others]


class _GateItemMaker:
    def __init__(self, story: Story, seed: int, sources: Mapping[str, _KeptOptions]) -> None:
        self._story, self._seed, self._sketch, self._sources = story, seed, sketch_of(story), sources
        self._pools = WidePools(ParaphraseFilter(story), (), seed)
        self._states = shuffled(STATES, stream(seed, story.id, "plants"))

    def items(self, question_type: str, kind: GateItemKind) -> Iterator[GateItem]:
        """One state at a time, since its questions share their claims."""
        rng = stream(self._seed, self._story.id, "plants", question_type, kind)
        make = {"control": self._control, "wrong_key": self._wrong_key, "second_right": self._second_right}
        questions = shuffled(self._questions(question_type, self._sketch), rng)
        for question in sorted(questions, key=lambda each: self._states.index(each.state)):
            if item := make[kind](question, rng):
                yield item

    def _questions(self, question_type: str, sketch: Sketch) -> list[Question]:
        return list(TYPES.get(question_type, GIVEN).questions(sketch, self._story.main_character))

    def _control(self, question: Question, rng: random.Random) -> GateItem | None:
        wrong = self._wrong_options(question)
        return GateItem(self._story, "control", _case(question, wrong, self._sketch, rng)) if wrong else None

    def _wrong_key(self, question: Question, rng: random.Random) -> GateItem | None:
        """The sketch backs the wrong key, as it does when a story departs from it. Only the story tells."""
        wrong_texts = {each.text for each in self._pools.of(question)}
        for order in shuffled(_disorders(len(self._story.scenarios)), rng):
            sketch = _reordered(self._sketch, order)
            false = next((q for q in self._questions(question.type, sketch) if q.id == question.id), None)
            if false is not None and false.answer in wrong_texts:
                break
        else:
            return None
        wrong = self._wrong_options(question)
        others = [question.answer, *(text for text in wrong if text != false.answer)][: max(1, len(wrong))]
        return GateItem(self._story, "wrong_key", _case(false, others, sketch, rng))

    def _second_right(self, question: Question, rng: random.Random) -> GateItem | None:
        """The second option is in the sketch's other words. The judge is not shown the long wordings."""
        twin = question.word(TYPES[question.type].reworded(self._sketch, question))
        wrong = self._wrong_options(question)
        if not question.parts or plain(twin) == plain(question.answer) or not wrong:
            return None
        tracks = {state: replace(track, long=track.short) for state, track in self._sketch.tracks.items()}
        case = _case(question, [twin, *wrong[:-1]], replace(self._sketch, tracks=tracks), rng)
        return GateItem(self._story, "second_right", case, case.options.index(twin))

    def _wrong_options(self, question: Question) -> list[str]:
        """Like a kept item's, and from the pool, which has no option that is the answer reworded."""
        count = min(_MOST_DISTRACTORS, len(published_distractors(self._story, question, self._seed)))
        pool, kept = self._pools.of(question), self._sources[question.type]
        texts = [option.text for option in pool]
        usual = ([option.text for option in pool if option.kind in kept.kinds] or texts)[:count]
        wrong_parts = dict(zip(texts, _wrong_parts(question.answer, texts), strict=True))
        if any(wrong_parts[text] <= kept.nearest for text in usual):
            return usual
        # Thresholds that were set on options with two wrong parts would take one with a single for right.
        near = [text for text in texts if wrong_parts[text] == kept.nearest]
        return [*near[: (count + 1) // 2], *usual][:count]


class _GivenItemMaker:
    """For a story with no sketch. Its author's options serve, and a second right one restates the answer."""

    def __init__(self, story: Story, seed: int) -> None:
        self._story, self._seed = story, seed

    def items(self, question_type: str, kind: GateItemKind) -> Iterator[GateItem]:
        story, rng = self._story, stream(self._seed, self._story.id, "plants", question_type, kind)
        for question in shuffled(questions_of(story), rng) if question_type == GIVEN.name else ():
            if wrong := shuffled([each.text for each in published_distractors(story, question, 0)], rng):
                yield self._planted(question, wrong, kind, rng)

    def _planted(
        self, question: Question, wrong: list[str], kind: GateItemKind, rng: random.Random
    ) -> GateItem:
        if kind == "wrong_key":
            question, wrong = replace(question, parts=(wrong[0],)), [question.answer, *wrong[1:]]
        if kind != "second_right":
            return GateItem(self._story, kind, _case(question, wrong, None, rng))
        twin = rng.choice(_RESTATED).format(question.answer)
        case = _case(question, [twin, *wrong[1:]], None, rng)
        return GateItem(self._story, kind, case, case.options.index(twin))


class _AnchorItemMaker:
    """Of the state anchors that a search may use."""

    def __init__(self, story: Story, seed: int) -> None:
        self._story, self._seed = story, seed

    @cached_property
    def _anchors(self) -> list[Anchor]:
        """In one order for every kind, since the kinds then share most of their claims."""
        found = [anchor for anchor in find_anchors(ParaphraseFilter(self._story)) if anchor.state]
        return shuffled(found, stream(self._seed, self._story.id, "plants", STATE_ANCHOR))

    def items(self, kind: GateItemKind) -> Iterator[GateItem]:
        rng = stream(self._seed, self._story.id, "plants", STATE_ANCHOR, kind)
        for anchor in self._anchors:
            if kind == "control":
                yield GateItem(self._story, kind, anchor_case(self._story, anchor))
            elif item := self._moved(anchor, rng) if kind == "wrong_key" else self._doubled(anchor, rng):
                yield item

    def _moved(self, anchor: Anchor, rng: random.Random) -> GateItem:
        """It is true of another scenario than the one in which the sketch has it."""
        story, own = self._story, anchor.scenario - 1
        order = rng.choice([order for order in _disorders(len(story.scenarios)) if order[own] != own])
        case = anchor_case(story, structs.replace(anchor, scenario=order.index(own) + 1))
        return GateItem(story, "wrong_key", replace(case, sketch=_reordered(sketch_of(story), order)))

    def _doubled(self, anchor: Anchor, rng: random.Random) -> GateItem | None:
        """The story tells its scenario twice. To join two anchors with "or" would test a judge's logic."""
        scenarios, own = list(self._story.scenarios), anchor.scenario - 1
        if not (others := [at for at in range(own if may_last(anchor) else len(scenarios)) if at != own]):
            return None
        twin = rng.choice(others)
        scenarios[twin] = scenarios[own]
        story = replace(self._story, scenarios=tuple(scenarios))
        return GateItem(story, "second_right", anchor_case(story, anchor), twin)


def _case(question: Question, others: Sequence[str], sketch: Sketch | None, rng: random.Random) -> JudgeInput:
    options = rng.sample([question.answer, *others], len(others) + 1)
    return JudgeInput(question, tuple(options), options.index(question.answer), sketch)


def _disorders(count: int) -> list[list[int]]:
    """The scenarios shifted, or with two of them exchanged."""
    places = range(count)
    swaps = ({first: second, second: first} for first, second in combinations(places, 2))
    shifted = ([(at + by) % count for at in places] for by in places[1:])
    return [*shifted, *([swap.get(at, at) for at in places] for swap in swaps)]


def _reordered(sketch: Sketch, order: Sequence[int]) -> Sketch:
    def moved(texts: tuple[str, ...]) -> tuple[str, ...]:
        """There is one reason fewer than there are scenarios."""
        return tuple(texts[at] for at in order if at < len(texts))

    return Sketch(
        {state: Track(moved(t.short), moved(t.long), moved(t.reasons)) for state, t in sketch.tracks.items()},
        {state: moved(texts) for state, texts in sketch.influences.items()},
    )
