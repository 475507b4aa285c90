"""Writes the review page. `reports/templates/review.js` reads these shapes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.core.stats import student_t
from explore.prompts.render import render_story_blocks
from explore.questions.composing import Anchor
from explore.questions.types.change import ChangeQuestion, ReasonQuestion
from explore.reports.html import packed, write_offline_page
from explore.reports.summary import reference_in_words
from explore.review.cases import ReviewCase, by_item, cases_of, run_id
from explore.review.rows import UNCLEAR
from explore.runs.records import Item
from explore.runs.reviews import Review
from explore.runs.run import Run
from explore.runs.trials import public_id

log = logging.getLogger(__name__)

# From the most doubtful to the least.
_OUTCOMES = (
    "unreadable",
    "adjudicated",
    "unverified",
    "second_right",
    "bad_anchor",
    "unsupported",
    "verified",
)
_NUMBERED = re.compile(r"\bscenario (\d+)")
_REJECTED = -1


@dataclass(frozen=True)
class BlindSample:
    size: int
    seed: int


def write_review_page(run: Run, out: Path, blind: BlindSample | None) -> int:
    """Returns the count of items on it."""
    found, judged = list(cases_of(run)), set(run.judged)
    if 0 < len(judged) < len(run.results):
        log.warning("Some stories are not judged yet%s.", ", and are left out of the sample" if blind else "")
        found = [case for case in found if case.story.id in judged or not blind]
    cases = _drawn(found, blind) if blind else sorted(found, key=_certainty)
    if not cases:
        raise ExploreError(f"{run.path} has no {'accepted' if found else 'kept'} item to review.")
    stories = {case.story.id: case.story for case in cases}
    name, identity, undone = run.path.resolve().name, run_id(run), by_item(run.reviews.undone())
    content = {
        "run": identity,
        "storage": f"{identity}/{f'blind{blind.seed}' if blind else 'open'}",
        "file": f"{name}-{identity}-{'blind-' if blind else ''}decisions.csv",
        "isBlind": blind is not None,
        "unclear": UNCLEAR,
        "studentT": [student_t(count) for count in range(1, len(stories))] if blind else [],
        "stories": [[key, render_story_blocks(story)] for key, story in stories.items()],
        "items": [_shown(case, undone[case.story.id, case.item.id]) for case in cases],
    }
    write_offline_page(out, "review.html", "review.js", name=name, blind=blind, content=packed(content))
    return len(cases)


def _drawn(cases: Sequence[ReviewCase], blind: BlindSample) -> list[ReviewCase]:
    """From what the judge accepted, reviewed or not, so that every sample is of the same items.

    A larger sample begins with the smaller one.
    """
    accepted = [case for case in cases if case.verdict.accepted]
    return shuffled(accepted, stream(blind.seed, "blind review"))[: blind.size]


def _certainty(case: ReviewCase) -> tuple[bool, float, int, bool, float]:
    """An item with no confidence counts as wholly in doubt. The hardest hold the most wrong keys."""
    verdict = case.verdict
    sureness = 0.0 if verdict.confidence is None else abs(verdict.confidence - 0.5)
    outcome = _OUTCOMES.index(verdict.cause or verdict.status)
    return case.earlier is not None, sureness, outcome, not verdict.repairs, case.item.p_correct


def _shown(case: ReviewCase, undone: Sequence[tuple[str, Review]]) -> dict[str, object]:
    item = case.item
    return {
        "story": case.story.id,
        "id": public_id(item),
        "version": item.version,
        "question": item.question,
        "options": [(option.text, round(option.p, 3)) for option in item.options],
        "key": item.answer,
        "imported": _decision(case.earlier) if case.earlier else None,
        "undone": [_decision(review) for _, review in undone],
        "isDropped": not case.verdict.accepted,
        "scenarios": [_block(case, number) for number in _scenarios(item)],
        "anchor": item.reference and _anchor(case, item.reference.anchor),
        "passages": case.verdict.passages,
        "notes": [note for note in _notes(case) if note[1]],
    }


def _decision(review: Review) -> dict[str, int]:
    return {"answer": _REJECTED if review.answer is None else review.answer, "time": review.time}


def _block(case: ReviewCase, scenario: int) -> int:
    """The scenario's place among the story's blocks."""
    return bool(case.story.characters) + scenario - 1


def _scenarios(item: Item) -> list[int]:
    """The numbers of those that the question is about."""
    if item.scenario is None:
        return []
    if item.type == ReasonQuestion.name:
        return [item.scenario - 1, item.scenario]
    if item.type != ChangeQuestion.name:
        return [item.scenario]
    found = [item.reference.scenario] if item.reference else []
    return sorted([*found, *map(int, _NUMBERED.findall(item.question))])


def _anchor(case: ReviewCase, anchor: Anchor) -> dict[str, object]:
    """Its block, and the speaker's lines that have what it quotes. A word is marked wherever it is used."""
    quoted = anchor.clause.split('"')[1:2]
    lines = [
        line
        for scenario in case.story.scenarios
        for turn in scenario.dialogue
        if anchor.clause.startswith(f"{turn.speaker} ")
        for line in f"{turn.speaker}: {turn.line}".splitlines()
        if any(words in line for words in quoted)
    ]
    return {"block": _block(case, anchor.scenario), "lines": lines}


def _notes(case: ReviewCase) -> list[tuple[str, str | None]]:
    verdict = case.verdict
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    return [
        ("The reference", reference_in_words(case.item.reference)),
        ("The judge", f"{verdict.status}{cause}. {verdict.explanation}"),
        ("Ruled right too", "\n".join(verdict.barred)),
        ("Rationale", verdict.rationale),
    ]
