"""Rebuilds a story's sketch from the answers to its published questions, since valid stories have none."""

from collections.abc import Sequence
from dataclasses import replace

from explore.questions.similarity import plain
from explore.questions.types import questions_of
from explore.stories.story import LINKS, STATES, ChoiceQuestion, Sketch, Story, Track


def with_recovered_sketch(story: Story, questions: Sequence[ChoiceQuestion]) -> Story | None:
    """None unless every state, reason and influence is asked for. Its long wording is the short one."""
    answers = {
        plain(each.question): each.options[each.answer] for each in questions if each.answer is not None
    }
    marked = _marked_sketch(len(story.scenarios))
    found = {
        each.answer: answers.get(plain(each.text)) for each in questions_of(replace(story, sketch=marked))
    }

    def filled(marks: Sequence[str]) -> tuple[str, ...]:
        return tuple(found[mark] or "" for mark in marks)

    tracks = {
        state: Track(filled(track.short), filled(track.short), filled(track.reasons))
        for state, track in marked.tracks.items()
    }
    influences = {state: filled(marks) for state, marks in marked.influences.items()}
    rows = (*influences.values(), *(each.short + each.reasons for each in tracks.values()))
    return replace(story, sketch=Sketch(tracks, influences)) if all(map(all, rows)) else None


def _marked_sketch(scenarios: int) -> Sketch:
    """Each text names its own place, so a question's answer tells which place it asks about."""

    def marks(name: str, count: int) -> tuple[str, ...]:
        return tuple(f"{name} {at}" for at in range(count))

    tracks = {
        state: Track(marks(state, scenarios), (), marks(f"{state} reason", scenarios - 1)) for state in STATES
    }
    return Sketch(tracks, {state: marks(f"{state} influence", scenarios) for state in LINKS.values()})
