"""Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere."""

from pathlib import Path

from explore.core.errors import DataError
from explore.core.seeds import stream
from explore.stories.choice_rows import question_rows, read_choice_rows
from explore.stories.columns import ColumnNames
from explore.stories.story import Story, StoryQuestion


def read_eval_items(path: Path, columns: ColumnNames | None = None) -> list[StoryQuestion]:
    """It needs no story. Questions that share one share an interval."""
    items, given = [], columns or {}
    rows = question_rows(path, given, needs_story=False)
    for at, row in enumerate(read_choice_rows(rows, given, needs_story=False)):
        if (asked := row.asked).answer is None:
            raise DataError(str(path), "", "has no answers. Name their column with --columns answer=NAME")
        asked = asked if asked.lettered else asked.shuffled(stream(0, str(at), "forgetting"))
        items.append((Story.of_text(row.story or str(at), row.story), asked))
    return items
