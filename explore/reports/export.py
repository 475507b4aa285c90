"""Writes a run's items out for use elsewhere."""

import json
from collections.abc import Iterator
from pathlib import Path

from explore.errors import ExploreError
from explore.files import replacing
from explore.questions.question import LETTERS
from explore.runs.records import Item, StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, Verdict


def export_items(run: Run, out: Path) -> int:
    """JSON Lines by story and question id: the same bytes for the same result. Returns the count."""
    if not run.story_ids():
        raise ExploreError(f"{run.path} has no finished story yet. Rerun its search command to go on.")
    run.refuse_to_overwrite(out)
    count = 0
    with replacing(out) as file:
        for result in run.results():
            for row in _rows(result, run.judgement(result.story.id)):
                file.write(json.dumps(row).encode() + b"\n")
                count += 1
    return count


def _rows(result: StoryResult, judgement: Judgement | None) -> Iterator[dict[str, object]]:
    """Once a story is judged, rejected items are left out and repaired ones replace the originals."""
    verdicts = judgement.verdicts if judgement else [Verdict(item, "unverified") for item in result.kept]
    for verdict in verdicts:
        if verdict.accepted:
            yield _row(result.story.id, verdict.item) | {
                "status": verdict.status,
                "rationale": verdict.rationale,
            }


def _row(story: str, item: Item) -> dict[str, object]:
    return {
        "story": story,
        "id": item.id,
        "type": item.type,
        "state": item.state,
        "scenario": item.scenario,
        "question": item.question,
        "options": [option.text for option in item.options],
        "answer": LETTERS[item.answer],
        "p_correct": item.p_correct,
        "accuracy": item.accuracy,
        "orders": len(item.choices),
        "kinds": [option.kind for option in item.options],
        "probabilities": [option.p for option in item.options],
    }
