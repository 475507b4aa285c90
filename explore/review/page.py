"""Writes the review page. `reports/templates/review.js` reads these shapes."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.core.stats import student_t
from explore.prompts.render import story_blocks
from explore.questions.types.change import ChangeQuestion, ReasonQuestion
from explore.reports.pages import packed, write_offline_page
from explore.review.cases import ReviewCase, by_item, cases_of, run_id
from explore.review.rows import UNCLEAR
from explore.runs.reviews import Review
from explore.runs.run import Run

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
_CHANGES = (ChangeQuestion.name, ReasonQuestion.name)
_START = re.compile(r"from scenario (\d+) to scenario")
_REJECTED = -1


@dataclass(frozen=True)
class BlindSample:
    size: int
    seed: int


def write_review_page(run: Run, out: Path, blind: BlindSample | None) -> int:
    """Returns the count of items on it."""
    found, judged = list(cases_of(run)), set(run.story_ids("judge"))
    if 0 < len(judged) < len(run.story_ids()):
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
        "stories": [[key, story_blocks(story)] for key, story in stories.items()],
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
        "id": item.id,
        "version": item.version,
        "question": item.question,
        "options": [(option.text, round(option.p, 3)) for option in item.options],
        "key": item.answer,
        "imported": _decision(case.earlier) if case.earlier else None,
        "undone": [_decision(review) for _, review in undone],
        "isDropped": not case.verdict.accepted,
        "scenarios": _scenarios(case),
        "passages": case.verdict.passages,
        "notes": [note for note in _notes(case) if note[1]],
    }


def _decision(review: Review) -> dict[str, int]:
    return {"answer": _REJECTED if review.answer is None else review.answer, "time": review.time}


def _scenarios(case: ReviewCase) -> list[int]:
    """The blocks of the story that the question is about."""
    if (scenario := case.item.scenario) is None:
        return []
    first = bool(case.story.characters) - 1
    start = _START.search(case.item.question) if case.item.type in _CHANGES else None
    return [first + number for number in ((int(start[1]), scenario) if start else (scenario,))]


def _notes(case: ReviewCase) -> list[tuple[str, str | None]]:
    verdict = case.verdict
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    return [
        ("The judge", f"{verdict.status}{cause}. {verdict.explanation}"),
        ("Ruled right too", "\n".join(verdict.barred)),
        ("Rationale", verdict.rationale),
    ]
