"""A run's items as a reviewer gets them, and the page that shows them.

`reports/templates/review.js` reads the shapes that the page holds.
"""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.core.stats import student_t
from explore.prompts.render import render_story_blocks
from explore.questions.composing import Anchor
from explore.questions.types.change import ChangeQuestion, ReasonQuestion
from explore.reports.files import pack_json, write_offline_page
from explore.reports.summary import describe_reference
from explore.runs.manifest import MANIFEST
from explore.runs.records import Item
from explore.runs.reviews import REVIEW, Review, ReviewImport
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.runs.verdicts import Verdict, unjudged
from explore.stories.story import Story
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

UNCLEAR = "unclear"
_ID_FILE = Path(REVIEW, "id.json")
# These run from the most doubtful to the least.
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

# One item's decisions in turn, each with the name of the file that it came from.
History = list[tuple[str, Review]]


@dataclass(frozen=True)
class ReviewCase:
    """`verdict` is from before any review, and `earlier` is the imported decision that stands."""

    story: Story
    verdict: Verdict
    earlier: Review | None

    @property
    def item(self) -> Item:
        return self.earlier.seen(self.verdict) if self.earlier else self.verdict.item


@dataclass(frozen=True)
class _RunId:
    """`folder` is where the run last was."""

    id: str
    folder: str


def write_review_page(run: Run, out: Path, sample: int | None, seed: int) -> int:
    """Returns the count of items on the page. With a `sample`, the page is blind."""
    kept, judged, blind = list(read_cases(run)), set(run.judged), sample is not None
    if 0 < len(judged) < len(run.results):
        log.warning("Some stories are not judged yet%s.", ", and are left out of the sample" if blind else "")
        kept = [case for case in kept if case.story.id in judged or not blind]
    if blind:
        # Reviewed items stay in, so that every sample is of the same items and begins with any smaller one.
        accepted = [case for case in kept if case.verdict.accepted]
        cases = shuffled(accepted, stream(seed, "blind review"))[:sample]
    else:
        cases = sorted(kept, key=_rate_certainty)
    if not cases:
        raise ExploreError(f"{run.path} has no {'accepted' if kept else 'kept'} item to review.")
    stories = {case.story.id: case.story for case in cases}
    name, identity, undone = run.path.resolve().name, identify_run(run), group_reviews(run.reviews.undone())
    content = {
        "run": identity,
        "storage": f"{identity}/{f'blind{seed}' if blind else 'open'}",
        "file": f"{name}-{identity}-{'blind-' if blind else ''}decisions.csv",
        "isBlind": blind,
        "unclear": UNCLEAR,
        "studentT": [student_t(count) for count in range(1, len(stories))] if blind else [],
        "stories": [[key, render_story_blocks(story)] for key, story in stories.items()],
        "items": [_encode_case(case, undone[case.story.id, case.item.id]) for case in cases],
    }
    write_offline_page(out, "review.html", "review.js", name=name, blind=blind, content=pack_json(content))
    return len(cases)


def read_cases(run: Run) -> Iterator[ReviewCase]:
    run.search_settings()
    if run.kind.is_proved:
        raise ExploreError(f"The tracker has proved the answers of {run.path}, so they need no review.")
    for result in run.results.values():
        earlier = run.reviews.of(result.story.id)
        for verdict in (run.judged.get(result.story.id) or unjudged(result)).verdicts:
            yield ReviewCase(result.story, verdict, earlier.get(verdict.item.id))


def group_reviews(imports: Iterable[ReviewImport]) -> dict[tuple[str, str], History]:
    histories = defaultdict(list)
    for imported in imports:
        for review in imported.reviews:
            histories[review.story, review.item.id].append((imported.source, review))
    return histories


def identify_run(run: Run) -> str:
    """The id tells runs apart in a browser and in a file. It follows a move, but not a copy."""
    folder = run.path.resolve()
    known = _read_id(folder)
    if known and known.folder == str(folder):
        return known.id
    if known and _read_id(Path(known.folder)) != known:
        name = known.id
    else:
        made = f"{folder} {(folder / MANIFEST).stat().st_ctime_ns}"
        name = "r" + hashlib.sha256(os.fsencode(made)).hexdigest()[:8]
    with suppress(OSError):  # A run that cannot be written to gets the same id every time.
        write_record(folder / _ID_FILE, _RunId(name, str(folder)))
    return name


def _read_id(folder: Path) -> _RunId | None:
    return read_record(folder / _ID_FILE, _RunId) if os.access(folder / _ID_FILE, os.R_OK) else None


def _rate_certainty(case: ReviewCase) -> tuple[bool, float, int, bool, float]:
    """An item with no confidence counts as wholly in doubt. The hardest hold the most wrong keys."""
    verdict = case.verdict
    sureness = 0.0 if verdict.confidence is None else abs(verdict.confidence - 0.5)
    outcome = _OUTCOMES.index(verdict.cause or verdict.status)
    return case.earlier is not None, sureness, outcome, not verdict.repairs, case.item.p_correct


def _encode_case(case: ReviewCase, undone: History) -> dict[str, object]:
    item, verdict = case.item, case.verdict
    cause = f" ({verdict.cause.replace('_', ' ')})" if verdict.cause else ""
    notes = {
        "The reference": describe_reference(item.reference),
        "The judge": f"{verdict.status}{cause}. {verdict.explanation}",
        "Ruled right too": "\n".join(verdict.barred),
        "Rationale": verdict.rationale,
    }
    return {
        "story": case.story.id,
        "id": public_id(item),
        "version": item.version,
        "question": item.question,
        "options": [(option.text, round(option.p, 3)) for option in item.options],
        "key": item.answer,
        "imported": _encode_decision(case.earlier) if case.earlier else None,
        "undone": [_encode_decision(review) for _, review in undone],
        "isDropped": not verdict.accepted,
        "scenarios": [_locate_block(case, number) for number in _list_scenarios(item)],
        "anchor": item.reference and _encode_anchor(case, item.reference.anchor),
        "passages": verdict.passages,
        "notes": [(heading, text) for heading, text in notes.items() if text],
    }


def _encode_decision(review: Review) -> dict[str, int]:
    return {"answer": _REJECTED if review.answer is None else review.answer, "time": review.time}


def _locate_block(case: ReviewCase, scenario: int) -> int:
    """A story's first block lists its characters, if it has any."""
    return bool(case.story.characters) + scenario - 1


def _list_scenarios(item: Item) -> list[int]:
    """Returns the numbers of the scenarios that the question is about."""
    if item.scenario is None:
        return []
    if item.type == ReasonQuestion.name:
        return [item.scenario - 1, item.scenario]
    if item.type != ChangeQuestion.name:
        return [item.scenario]
    referenced = [item.reference.scenario] if item.reference else []
    return sorted([*referenced, *map(int, _NUMBERED.findall(item.question))])


def _encode_anchor(case: ReviewCase, anchor: Anchor) -> dict[str, object]:
    """Every line of the speaker's that has the quoted words is marked, in any scenario."""
    quoted = anchor.clause.split('"')[1:2]
    lines = [
        line
        for scenario in case.story.scenarios
        for turn in scenario.dialogue
        if anchor.clause.startswith(f"{turn.speaker} ")
        for line in f"{turn.speaker}: {turn.line}".splitlines()
        if any(words in line for words in quoted)
    ]
    return {"block": _locate_block(case, anchor.scenario), "lines": lines}
