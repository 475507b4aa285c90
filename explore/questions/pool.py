"""The wide pool of distractors, with no guard against shortcuts. None is the answer in other words."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, pairwise, permutations

from explore.questions.cast import cast_of
from explore.questions.published import Candidates, others, published_candidates, replaced, swapped
from explore.questions.question import Distractor, Parts, Question, sketch_of
from explore.questions.similarity import Similarity, plain
from explore.seeds import stream
from explore.stories.story import Sketch, Story

# Two probes of 25 distractors and the answer measure a whole pool.
POOL_SIZE = 50
_SHUFFLES = 8


@dataclass(frozen=True)
class Lessons:
    """What judges have said about one story, by question id. `barred` holds options in their `plain` form."""

    written: Mapping[str, Sequence[Parts]] = field(default_factory=dict)
    barred: Mapping[str, set[str]] = field(default_factory=dict)
    unsupported: frozenset[str] = frozenset()

    def bars(self, question_id: str, option: str) -> bool:
        return question_id in self.barred and plain(option) in self.barred[question_id]


NO_LESSONS = Lessons()


class Pools:
    """Builds the pools of one story's questions, sharing the comparisons between its texts."""

    def __init__(
        self, story: Story, donors: Sequence[Sketch], seed: int, lessons: Lessons = NO_LESSONS
    ) -> None:
        self._story, self._donors, self._seed, self._lessons = story, donors, seed, lessons
        self._sketch = sketch_of(story)
        self._meanings = Meanings(story)

    def of(self, question: Question, slots: int = 0) -> tuple[Distractor, ...]:
        """The story's own texts come first, as they are the likeliest to fool a capable model.

        `slots` is taken only as `FairPools.of` takes it: this pool is large enough for any item.
        """
        rng = stream(self._seed, self._story.id, question.id, "pool")
        written: Candidates = ((parts, "written") for parts in self._lessons.written.get(question.id, ()))
        candidates = chain(
            published_candidates(self._sketch, question),
            written,
            _own(self._sketch, question, rng),
            *(_foreign(donor, question) for donor in self._donors),
        )
        pool: dict[str, Distractor] = {}
        for parts, kind in candidates:
            text = question.word(parts)
            key = plain(text)
            if key in pool or not all(parts) or self._lessons.bars(question.id, text):
                continue
            if not self._meanings.also_right(question, parts):
                pool[key] = Distractor(text, kind)
                if len(pool) == POOL_SIZE:
                    break
        return tuple(pool.values())


class Meanings:
    """Tells which of one story's options may say the same."""

    def __init__(self, story: Story) -> None:
        self._sketch = sketch_of(story)
        self.similarity = Similarity(" ".join(character.name for character in cast_of(story)))

    def also_right(self, question: Question, parts: Parts) -> bool:
        truth = question.parts
        # One event moves all four states, so their reasons for one step tend to be the same in other words.
        if question.type == "type_d_why" and any(
            parts == (track.reasons[question.at - 1],) for track in self._sketch.tracks.values()
        ):
            return True
        if question.type == "type_d_whether":
            truth = self._sketch.tracks[question.state].short[question.at - 1 : question.at + 1]
            if not parts:
                return self.similarity.alike(*truth)
        if len(parts) == len(truth):
            return all(map(self._fits, parts, truth, long_forms(self._sketch, question)))
        # A sequence that drops one of two like states in a row still tells the same course of events.
        return any(
            parts == replaced(truth, at) and self.similarity.alike(truth[at], truth[neighbour])
            for pair in pairwise(range(len(truth)))
            for at, neighbour in (pair, pair[::-1])
        )

    def _fits(self, text: str, short: str, long: str) -> bool:
        return self.similarity.alike(text, short) or self.similarity.says(long, text)


def long_forms(sketch: Sketch, question: Question) -> Parts:
    """The sketch's other wording of each state that the question is about."""
    long, at = sketch.tracks[question.state].long, question.at
    match question.type:
        case "type_a_what":
            return (long[at],)
        case "type_d_whether":
            return long[at - 1 : at + 1]
        case "type_d_how":
            return long
        case _:
            return question.parts


def _own(sketch: Sketch, question: Question, rng: random.Random) -> Candidates:
    match question.type:
        case "type_a_what":
            for state in others(question):
                yield from (((text,), "other_state") for text in sketch.tracks[state].short)
        case "type_c_how":
            yield from (((text,), "other_scenario") for text in sketch.influences[question.state])
            for texts in sketch.influences.values():
                yield from (((text,), "other_state") for text in texts)
        case "type_d_whether":
            yield from _changes(sketch, question)
        case "type_d_how":
            yield from _sequences(sketch, question, rng)


def _changes(sketch: Sketch, question: Question) -> Candidates:
    short, at = sketch.tracks[question.state].short, question.at
    yield (short[at], short[at - 1]), "reversed"
    for first, second in permutations(range(len(short)), 2):
        if short[first] != short[second]:
            yield (short[first], short[second]), "reversed" if first == second + 1 else "reordered"
    for state in others(question):
        before, after = sketch.tracks[state].short[at - 1 : at + 1]
        for pair in ((before, after), (short[at - 1], after), (before, short[at])):
            yield pair, "other_state"


def _sequences(sketch: Sketch, question: Question, rng: random.Random) -> Candidates:
    parts, places = question.parts, range(len(question.parts))
    yield parts[::-1], "reversed"
    yield from ((replaced(parts, at), "shortened") for at in places)
    yield from ((swapped(parts, *pair), "reordered") for pair in combinations(places, 2))
    for state in others(question):
        yield from ((replaced(parts, at, sketch.tracks[state].short[at]), "other_state") for at in places)
    yield from ((tuple(rng.sample(parts, len(parts))), "reordered") for _ in range(_SHUFFLES))


def _foreign(donor: Sketch, question: Question) -> Candidates:
    track = donor.tracks[question.state]
    found: Sequence[Parts]
    match question.type:
        case "type_a_what":
            found = [(text,) for text in track.short]
        case "type_c_how":
            found = [(text,) for text in donor.influences[question.state]]
        case "type_d_why":
            tracks = (track, donor.tracks[others(question)[0]])
            found = [(text,) for each in tracks for text in each.reasons]
        case "type_d_whether":
            found = list(pairwise(track.short))[:2]
        case "type_d_how":
            found = [track.short] if len(track.short) == len(question.parts) else []
    yield from ((parts, "other_story") for parts in found)
