"""Planted faults and sound controls, which show whether a judge can tell them apart."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, groupby, islice, product, starmap, zip_longest
from math import inf
from operator import ne
from typing import get_args

from msgspec import structs

from explore.core.seeds import shuffled, stream
from explore.judge.verification import Decision, JudgeInput, make_anchor_case, may_last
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
# With fewer items of each kind and type, the interval of a judge that makes no mistake still reaches chance.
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


def group_by_telling(items: Iterable[GateItem]) -> list[tuple[Story, list[GateItem]]]:
    """Splits one story's items, in their order, by the version of the story that they are about."""
    return [(story, list(own)) for story, own in groupby(items, lambda item: item.story)]


def find_passable_types(plants: Iterable[GateItemResult]) -> set[str]:
    """Finds the types that a judge would pass for if it got every one of these items right."""
    perfect = Gate(tuple(replace(plant, right=True) for plant in plants))
    return set(filter(perfect.trusts, perfect.by_type))


def draw_gate_items(results: Sequence[StoryResult], count: int, seed: int) -> list[GateItem]:
    """Draws up to `count` items of each kind and type, spread evenly over the stories."""
    stories = [result.story for result in results]
    kept = [item for result in results for item in result.kept]
    likes = {name: _describe_options([item for item in kept if item.type == name]) for name in TYPES}
    planters = [_SketchPlanter(story, seed, likes) for story in stories if not story.given]
    groups = [[planter.plant(name, kind) for planter in planters] for name, kind in product(TYPES, _KINDS)]
    groups += [[_plant_given(story, kind, seed) for story in stories if story.given] for kind in _KINDS]
    if any(item.reference for item in kept):
        anchored = [(story, _draw_state_anchors(story, seed)) for story in stories if story.sketch]
        groups += [[_plant_anchors(*pair, kind, seed) for pair in anchored] for kind in _KINDS]
    return [item for by_story in groups for item in _take_in_turn(by_story, count)]


def _take_in_turn(by_story: Sequence[Iterator[GateItem]], count: int) -> Iterator[GateItem]:
    return islice((item for turn in zip_longest(*by_story) for item in turn if item), count)


def _describe_options(items: Sequence[Item]) -> tuple[set[str], float]:
    """Returns the kinds of option in the items, and the fewest parts that make one of their options wrong."""
    counts = (count for item in items for count in _count_wrong_parts(item.texts[item.answer], item.texts))
    return {option.kind for item in items for option in item.options}, min(filter(None, counts), default=inf)


def _count_wrong_parts(answer: str, options: Sequence[str]) -> list[int]:
    right, *others = split_options([answer, *options])
    return [sum(starmap(ne, zip_longest(right, parts))) for parts in others]


class _SketchPlanter:
    """Plants items in a story that has a sketch. `likes` describes the options of each type's kept items."""

    def __init__(self, story: Story, seed: int, likes: Mapping[str, tuple[set[str], float]]) -> None:
        self._story, self._seed, self._sketch, self._likes = story, seed, sketch_of(story), likes
        self._pools = WidePools(ParaphraseFilter(story), (), seed)
        self._states = shuffled(STATES, stream(seed, story.id, "plants"))

    def plant(self, question_type: str, kind: GateItemKind) -> Iterator[GateItem]:
        """Takes one state at a time, since its questions share their claims."""
        rng = stream(self._seed, self._story.id, "plants", question_type, kind)
        make = {"control": self._control, "wrong_key": self._wrong_key, "second_right": self._second_right}
        questions = shuffled(self._questions(question_type, self._sketch), rng)
        for question in sorted(questions, key=lambda question: self._states.index(question.state)):
            if item := make[kind](question, rng):
                yield item

    def _questions(self, question_type: str, sketch: Sketch) -> list[Question]:
        return list(TYPES[question_type].questions(sketch, self._story.main_character))

    def _control(self, question: Question, rng: random.Random) -> GateItem | None:
        wrong = self._pick_distractors(question)
        return GateItem(self._story, "control", _case(question, wrong, self._sketch, rng)) if wrong else None

    def _wrong_key(self, question: Question, rng: random.Random) -> GateItem | None:
        """The sketch backs the wrong key, as it does when a story departs from it. Only the story tells."""
        wrong_texts = {option.text for option in self._pools.of(question)}
        for order in shuffled(_list_disorders(len(self._story.scenarios)), rng):
            sketch = _reorder_sketch(self._sketch, order)
            false = next((q for q in self._questions(question.type, sketch) if q.id == question.id), None)
            if false is not None and false.answer in wrong_texts:
                wrong = self._pick_distractors(question)
                others = [question.answer, *(t for t in wrong if t != false.answer)][: len(wrong) or 1]
                return GateItem(self._story, "wrong_key", _case(false, others, sketch, rng))
        return None

    def _second_right(self, question: Question, rng: random.Random) -> GateItem | None:
        """The second option is in the sketch's other words. The judge is not shown the long wordings."""
        twin = question.word(TYPES[question.type].reworded(self._sketch, question))
        wrong = self._pick_distractors(question)
        if not question.parts or plain(twin) == plain(question.answer) or not wrong:
            return None
        tracks = {state: replace(track, long=track.short) for state, track in self._sketch.tracks.items()}
        case = _case(question, [twin, *wrong[:-1]], replace(self._sketch, tracks=tracks), rng)
        return GateItem(self._story, "second_right", case, case.options.index(twin))

    def _pick_distractors(self, question: Question) -> list[str]:
        """They are like a kept item's, and from the pool, which has no option that is the answer reworded."""
        count = min(_MOST_DISTRACTORS, len(published_distractors(self._story, question, self._seed)))
        kinds, nearest = self._likes[question.type]
        pool = self._pools.of(question)
        texts = [option.text for option in pool]
        usual = ([option.text for option in pool if option.kind in kinds] or texts)[:count]
        wrong_parts = dict(zip(texts, _count_wrong_parts(question.answer, texts), strict=True))
        if any(wrong_parts[text] <= nearest for text in usual):
            return usual
        # Thresholds that were set on options with two wrong parts would take one with a single for right.
        near = [text for text in texts if wrong_parts[text] == nearest]
        return [*near[: (count + 1) // 2], *usual][:count]


def _plant_given(story: Story, kind: GateItemKind, seed: int) -> Iterator[GateItem]:
    """With no sketch, the author's options serve, and a second right one restates the answer."""
    rng = stream(seed, story.id, "plants", GIVEN.name, kind)
    for question in shuffled(questions_of(story), rng):
        wrong = shuffled([option.text for option in published_distractors(story, question, 0)], rng)
        if not wrong:
            continue
        if kind == "control":
            yield GateItem(story, kind, _case(question, wrong, None, rng))
        elif kind == "wrong_key":
            false = replace(question, parts=(wrong[0],))
            yield GateItem(story, kind, _case(false, [question.answer, *wrong[1:]], None, rng))
        else:
            twin = rng.choice(_RESTATED).format(question.answer)
            case = _case(question, [twin, *wrong[1:]], None, rng)
            yield GateItem(story, kind, case, case.options.index(twin))


def _draw_state_anchors(story: Story, seed: int) -> list[Anchor]:
    """One order serves every kind of item, since the kinds then share most of their claims."""
    anchors = [anchor for anchor in find_anchors(ParaphraseFilter(story)) if anchor.state]
    return shuffled(anchors, stream(seed, story.id, "plants", STATE_ANCHOR))


def _plant_anchors(story: Story, anchors: list[Anchor], kind: GateItemKind, seed: int) -> Iterator[GateItem]:
    rng, count = stream(seed, story.id, "plants", STATE_ANCHOR, kind), len(story.scenarios)
    for anchor in anchors:
        own = anchor.scenario - 1
        if kind == "control":
            yield GateItem(story, kind, make_anchor_case(story, anchor))
        elif kind == "wrong_key":
            # The anchor is true of another scenario than the one in which the sketch has it.
            order = rng.choice([order for order in _list_disorders(count) if order[own] != own])
            case = make_anchor_case(story, structs.replace(anchor, scenario=order.index(own) + 1))
            yield GateItem(story, kind, replace(case, sketch=_reorder_sketch(sketch_of(story), order)))
        elif others := [at for at in range(own if may_last(anchor) else count) if at != own]:
            # The story tells the scenario twice. To join two anchors with "or" would test a judge's logic.
            scenarios, twin = list(story.scenarios), rng.choice(others)
            scenarios[twin] = scenarios[own]
            doubled = replace(story, scenarios=tuple(scenarios))
            yield GateItem(doubled, kind, make_anchor_case(doubled, anchor), twin)


def _case(question: Question, others: Sequence[str], sketch: Sketch | None, rng: random.Random) -> JudgeInput:
    options = rng.sample([question.answer, *others], len(others) + 1)
    return JudgeInput(question, tuple(options), options.index(question.answer), sketch)


def _list_disorders(count: int) -> list[list[int]]:
    """Lists the orders in which the scenarios are shifted, or two of them are exchanged."""
    places = range(count)
    swaps = ({first: second, second: first} for first, second in combinations(places, 2))
    shifted = ([(at + by) % count for at in places] for by in places[1:])
    return [*shifted, *([swap.get(at, at) for at in places] for swap in swaps)]


def _reorder_sketch(sketch: Sketch, order: Sequence[int]) -> Sketch:
    def moved(texts: tuple[str, ...]) -> tuple[str, ...]:
        """There is one reason fewer than there are scenarios."""
        return tuple(texts[at] for at in order if at < len(texts))

    return Sketch(
        {state: Track(moved(t.short), moved(t.long), moved(t.reasons)) for state, t in sketch.tracks.items()},
        {state: moved(texts) for state, texts in sketch.influences.items()},
    )
