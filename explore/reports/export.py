"""Writes a run's items out for use elsewhere."""

import json
from pathlib import Path

from explore.errors import ExploreError
from explore.files import replacing
from explore.questions.question import LETTERS
from explore.runs.records import Item
from explore.runs.run import Run


def export_items(run: Run, out: Path) -> int:
    """JSON Lines by story and question id: the same bytes for the same result. Returns the count."""
    if not run.story_ids():
        raise ExploreError(f"{run.path} has no finished story yet. Rerun its search command to go on.")
    run.refuse_to_overwrite(out)
    count = 0
    with replacing(out) as file:
        for result in run.results():
            for item in result.kept:
                file.write(json.dumps(_row(result.story.id, item)).encode() + b"\n")
            count += len(result.kept)
    return count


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
