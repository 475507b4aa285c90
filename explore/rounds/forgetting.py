"""Reads a multiple-choice file of the user's, such as MMLU, to watch what tuning costs elsewhere."""

from pathlib import Path

from explore.core.errors import DataError
from explore.core.seeds import stream
from explore.infer.evaluate import EvalItem
from explore.prompts.render import Prompt
from explore.stories.choice_rows import question_rows, read_choice_rows
from explore.stories.columns import ColumnNames


def read_eval_items(path: Path, columns: ColumnNames | None = None) -> list[EvalItem]:
    """It needs no story. Questions that share one share an interval."""
    items, given = [], columns or {}
    rows = question_rows(path, given, needs_story=False)
    for at, row in enumerate(read_choice_rows(rows, given, needs_story=False)):
        if (asked := row.asked).answer is None:
            raise DataError(str(path), "", "has no answers. Name their column with --columns answer=NAME")
        asked = asked if asked.lettered else asked.shuffled(stream(0, str(at), "forgetting"))
        items.append(
            EvalItem(row.story or str(at), Prompt(row.story, asked.question, asked.options), asked.key)
        )
    return items
