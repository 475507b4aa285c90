"""What can be measured of options without working the question out. Any of it could give the answer away.

The search weighs hundreds of items for each question, so a measure takes many sets of options at once. Each
row of `sets` holds indexes into the options, and the result has a value in each of its places.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from explore.questions.blind_model import Floats
from explore.questions.composing import read_question
from explore.questions.similarity import characters_of, meaningful, roots
from explore.stories.story import Story

Sets = NDArray[np.intp]

_CHANGE = re.compile(r"yes\W+from (.*)", re.IGNORECASE)
_ARROW = re.compile(r"\s*->\s*")
_TIE = 1e-9


@dataclass(frozen=True)
class StoryWords:
    """The roots of the characters' names, and of each scenario's other meaningful words."""

    names: frozenset[str]
    scenarios: tuple[frozenset[str], ...]

    @classmethod
    def of(cls, story: Story) -> "StoryWords":
        names = frozenset(word for character in characters_of(story) for word in roots(character.name))
        return cls(names, tuple(meaningful(scenario.words()) - names for scenario in story.scenarios))


class Options:
    """A question's options, with no word of which is right.

    `anchor` is the number of the scenario that a composed question starts from. Only a reader of the story
    could know it, so none of `MEASURES` uses it.
    """

    def __init__(
        self, question: str, texts: Sequence[str], story: StoryWords, anchor: int | None = None
    ) -> None:
        self.question, self.texts, self.story, self.anchor = question, texts, story, anchor
        self.words = [roots(text) for text in texts]
        self.state, self.scenarios, self.lead_in = read_question(question)
        # The first scenario that is named. If only a later one has a number, it is taken to be one step on.
        self.scenario = next((n - at for at, n in enumerate(self.scenarios) if n is not None), None)

    @property
    def all(self) -> Sets:
        return np.arange(len(self.texts))[None]

    @cached_property
    def parts(self) -> list[tuple[str, ...]]:
        return split_options(self.texts)

    @cached_property
    def overlap(self) -> Floats:
        """The share of words and of word pairs that each two options have in common."""
        shared = _count_shared([{*words, *pairwise(words)} for words in self.words])
        sizes = shared.diagonal()
        shares: Floats = shared / np.maximum(1, sizes + sizes[:, None] - shared)
        np.fill_diagonal(shares, 0)
        return shares

    @cached_property
    def agreement(self) -> Floats:
        """The number of places in which each two options have the same state."""
        places = _count_shared([list(enumerate(parts)) for parts in self.parts])
        np.fill_diagonal(places, 0)
        return places

    @cached_property
    def claims(self) -> list[list[str]]:
        """Each option's words: alone, with the state asked about, and with the time they are claimed for."""

        @cache
        def claimed(part: str, at: int, parts: int) -> list[str]:
            words = ["#name" if word in self.story.names else word for word in roots(part)]
            ends = ["", *(f" {time}" for time in self._name_times(at, parts))]
            return [
                f"{word}{state}{end}" for state in ("", f" {self.state}") for end in ends for word in words
            ]

        return [
            sorted(set().union(*(claimed(part, at, len(parts)) for at, part in enumerate(parts))))
            for parts in self.parts
        ]

    def _name_times(self, at: int, parts: int) -> tuple[int | str, ...]:
        """Gives the number of the scenario that a part is about, or else what the lead-in tells of it."""
        if len(self.scenarios) == parts and (number := self.scenarios[at]) is not None:
            return (number,)
        if not self.lead_in:
            return ((self.scenario or 1) + at,)
        kind, steps, place = self.lead_in
        return kind, f"{steps + at - place:+}"

    @cached_property
    def paraphrases(self) -> list[frozenset[str]]:
        return [meaningful(" ".join(parts)) - self.story.names for parts in self.parts]

    @cached_property
    def told(self) -> list[list[list[float]]]:
        """For each part of each option, the share of its meaningful words that is in each scenario."""

        def shares(part: str) -> list[float]:
            words = meaningful(part) - self.story.names
            return [len(words & scenario) / max(1, len(words)) for scenario in self.story.scenarios]

        known = {part: shares(part) for part in {part for parts in self.parts for part in parts}}
        return [[known[part] for part in parts] for parts in self.parts]


Measure = Callable[[Options, Sets], Floats]


def length(options: Options, sets: Sets) -> Floats:
    return _lay_out([len(text) for text in options.texts], sets)


def word_count(options: Options, sets: Sets) -> Floats:
    return _lay_out([len(words) for words in options.words], sets)


def names(options: Options, sets: Sets) -> Floats:
    return _lay_out([sum(word in options.story.names for word in words) for words in options.words], sets)


def closeness(options: Options, sets: Sets) -> Floats:
    return np.asarray(_lay_out_pairs(options.overlap, sets).sum(axis=2))


def twin(options: Options, sets: Sets) -> Floats:
    return np.asarray(_lay_out_pairs(options.overlap, sets).max(axis=2))


def consensus(options: Options, sets: Sets) -> Floats:
    return np.asarray(_lay_out_pairs(options.agreement, sets).sum(axis=2))


def beside_the_centre(options: Options, sets: Sets) -> Floats:
    """Where wrong options are variations on one wrong order, the answer is its nearest reordering."""
    centres = np.take_along_axis(sets, consensus(options, sets).argmax(axis=1)[:, None], axis=1)
    states = [sorted(parts) for parts in options.parts]
    kinds = np.array(list(map(states.index, states)))
    return np.where((sets != centres) & (kinds[sets] == kinds[centres]), options.agreement[centres, sets], -1)


def echo(options: Options, sets: Sets) -> Floats:
    asked = set(roots(options.question)) - options.story.names
    return _lay_out([len(asked.intersection(words)) for words in options.words], sets)


def asked_name(options: Options, sets: Sets) -> Floats:
    asked = options.story.names.intersection(roots(options.question))
    return _lay_out([len(asked.intersection(words)) for words in options.words], sets)


def chain(options: Options, sets: Sets) -> Floats:
    """Links "from X to Y" options end to end, and counts along the chain to the step that is asked about."""
    pairs = [parts if len(parts) == 2 else None for parts in options.parts]
    if not any(pairs):
        return np.full(sets.shape, -1.0)
    follows = _lay_out_pairs(
        np.array([[bool(a and b and a[0] == b[1]) for b in pairs] for a in pairs], float), sets
    )
    # The links before an option, up to one more than is asked for, which also ends a circle.
    steps = np.zeros(sets.shape)
    for _ in range(min(options.scenario or 0, sets.shape[1])):
        steps = (follows * (steps[:, None, :] + 1)).max(axis=2)
    return np.where(_lay_out(list(map(bool, pairs)), sets), steps == (options.scenario or 0) - 1, -1.0)


def share_in_story(options: Options, sets: Sets) -> Floats:
    story = frozenset[str]().union(*options.story.scenarios)
    return _lay_out([len(words & story) / max(1, len(words)) for words in options.paraphrases], sets)


def count_in_story(options: Options, sets: Sets) -> Floats:
    story = frozenset[str]().union(*options.story.scenarios)
    return _lay_out([len(words & story) for words in options.paraphrases], sets)


def in_one_scenario(options: Options, sets: Sets) -> Floats:
    """A text that the story does not tell in one place is seldom asked about."""
    return _lay_out([sum(map(max, parts)) / len(parts) for parts in options.told], sets)


def place_in_story(options: Options, sets: Sets) -> Floats:
    return _lay_out(
        [sum(part.index(max(part)) for part in parts) / len(parts) for parts in options.told], sets
    )


def told_in_turn(options: Options, sets: Sets) -> Floats:
    """Only a change counts. To match a whole sequence with the story is no shortcut, but the task itself."""

    def fit(before: list[float], after: list[float]) -> float:
        return max(map(float.__add__, before, after[1:]), default=0)

    return _lay_out([fit(*parts) if len(parts) == 2 else 0 for parts in options.told], sets)


def told_at_the_anchor(options: Options, sets: Sets) -> Floats:
    """Takes the anchor's scenario for the one that is meant. Without an anchor, all options tie."""
    if options.anchor is None:
        return np.zeros(sets.shape)
    place = options.lead_in.place if options.lead_in else 0
    return _lay_out([parts[min(place, len(parts) - 1)][options.anchor - 1] for parts in options.told], sets)


OF_OPTIONS = (length, word_count, names, closeness, twin, consensus, beside_the_centre)
WITH_QUESTION = (echo, asked_name, chain)
WITH_STORY = (share_in_story, count_in_story, in_one_scenario, place_in_story, told_in_turn)
MEASURES: tuple[Measure, ...] = (*OF_OPTIONS, *WITH_QUESTION, *WITH_STORY)


def split_options(texts: Sequence[str]) -> list[tuple[str, ...]]:
    """Cuts each option into its states, if it is a change or a sequence."""
    changes = [match[1] if (match := _CHANGE.fullmatch(text)) else "" for text in texts]
    return [
        _cut_change(change, changes) if change else tuple(_ARROW.split(text))
        for text, change in zip(texts, changes, strict=True)
    ]


def place_words(parts: Sequence[str]) -> set[tuple[int, str]]:
    """Gives an option's meaningful words, each with the index of its part."""
    return {(at, word) for at, part in enumerate(parts) for word in meaningful(part)} or {(0, str(parts))}


def rule_credits(scores: Floats) -> Floats:
    """Gives each option's chance of being picked as the highest. Ties share it evenly."""
    is_top = scores >= scores.max(axis=-1, keepdims=True) - _TIE
    shares: Floats = is_top / is_top.sum(axis=-1, keepdims=True)
    return shares


def _count_shared(groups: Sequence[Iterable[Hashable]]) -> Floats:
    """Counts the members that each two groups share."""
    columns: dict[Hashable, int] = {}
    rows = [[columns.setdefault(member, len(columns)) for member in group] for group in groups]
    has = np.zeros((len(rows), len(columns)))
    has[np.repeat(np.arange(len(rows)), list(map(len, rows))), [at for row in rows for at in row]] = 1
    return has @ has.T


def _lay_out(values: Sequence[float], sets: Sets) -> Floats:
    return np.array(values, float)[sets]


def _lay_out_pairs(table: Floats, sets: Sets) -> Floats:
    return table[sets[:, :, None], sets[:, None, :]]


def _cut_change(change: str, changes: Sequence[str]) -> tuple[str, ...]:
    """A state can hold "to" as well. The likeliest cut leaves states that other options start or end with."""
    rest = [other for other in changes if other != change]

    def fit(cut: tuple[str, str]) -> tuple[int, bool, int]:
        shared = sum(
            any(other.startswith(f"{state} to ") or other.endswith(f" to {state}") for other in rest)
            for state in cut
        )
        return shared, cut[1][:1].isupper(), -abs(len(cut[0]) - len(cut[1]))

    cuts = [
        (change[: match.start()], change[match.start() + 4 :]) for match in re.finditer("(?= to )", change)
    ]
    return max(cuts, key=fit) if cuts else (change,)
