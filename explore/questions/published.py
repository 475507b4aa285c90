"""Distractors as DynToM published them, but with no option repeated.

The shortcuts that answer `type_d_whether` and `type_d_how` without the story are kept on purpose:
the test set has them.
"""

import random
from collections.abc import Iterator
from itertools import pairwise

from explore.questions.question import LETTERS, Distractor, Kind, Parts, Question, sketch_of
from explore.questions.similarity import plain
from explore.seeds import stream
from explore.stories.story import STATES, Sketch, State, Story

Candidates = Iterator[tuple[Parts, Kind]]

_SEQUENCE_DISTRACTORS = 7
_REDRAWS = 20


def published_distractors(story: Story, question: Question, seed: int) -> tuple[Distractor, ...]:
    sketch = sketch_of(story)
    if question.type != "type_d_how":
        return _distinct(question, published_candidates(sketch, question))
    rng = stream(seed, story.id, question.id, "published")
    best: tuple[Distractor, ...] = ()
    for _ in range(_REDRAWS):
        best = max(best, _distinct(question, _sequences(sketch, question, rng)), key=len)
        if len(best) == _SEQUENCE_DISTRACTORS:
            break
    return best


def published_candidates(sketch: Sketch, question: Question) -> Candidates:
    """The distractors that take no random draw, which is all but those of `type_d_how`."""
    track, at = sketch.tracks[question.state], question.at
    match question.type:
        case "type_a_what":
            yield from (((text,), "other_scenario") for text in track.short)
            yield from (((sketch.tracks[state].short[at],), "other_state") for state in others(question))
        case "type_c_how":
            links = sketch.influences
            yield from (((links[state][at],), "other_state") for state in links if state != question.state)
            # The published questions never borrow from the last scenario.
            yield from (((text,), "other_scenario") for text in links[question.state][:-1])
        case "type_d_why":
            yield from (((text,), "other_scenario") for text in track.reasons)
            for state in others(question):
                yield from (((text,), "other_state") for text in sketch.tracks[state].reasons)
        case "type_d_whether":
            yield (), "no_change"
            changes = (pair for pair in pairwise(track.short) if plain(pair[0]) != plain(pair[1]))
            yield from ((pair, "other_scenario") for pair in changes)


def others(question: Question) -> list[State]:
    return [state for state in STATES if state != question.state]


def swapped(parts: Parts, first: int, second: int) -> Parts:
    return replaced(replaced(parts, first, parts[second]), second, parts[first])


def replaced(parts: Parts, at: int, *texts: str) -> Parts:
    return (*parts[:at], *texts, *parts[at + 1 :])


def _sequences(sketch: Sketch, question: Question, rng: random.Random) -> Candidates:
    count = len(question.parts)
    yield tuple(rng.sample(question.parts, count)), "reordered"
    # All the rest derive from one wrong order, and not from the answer, as the published ones do.
    wrong = swapped(question.parts, *rng.sample(range(count), 2))
    yield wrong, "reordered"
    yield wrong[::-1], "reversed"
    yield replaced(wrong, rng.randrange(count)), "shortened"
    for state in others(question):
        at = rng.randrange(count)
        yield replaced(wrong, at, sketch.tracks[state].short[at]), "other_state"


def _distinct(question: Question, candidates: Candidates) -> tuple[Distractor, ...]:
    seen = {plain(question.answer)}
    distractors = []
    for parts, kind in candidates:
        text = question.word(parts)
        if plain(text) not in seen:
            seen.add(plain(text))
            distractors.append(Distractor(text, kind))
    return tuple(distractors[: len(LETTERS) - 1])
