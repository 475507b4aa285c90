"""Writes a run's items as a task of another harness. The task's own files are in `tasks/`."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from explore.models.style import Style, spelled
from explore.prompts.render import Prompt, render_question, render_story
from explore.questions.question import LETTERS
from explore.runs.records import Item
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.stories.story import Story

log = logging.getLogger(__name__)

_TASKS = Path(__file__).with_name("tasks")


def write_task(harness: str, run: Run, items: Iterable[tuple[Story, Item]], folder: Path) -> int:
    """They are asked as the target was, under `letter`. Returns the count."""
    search, count = run.search_stage(), 0
    style = search.model.style or Style()
    if search.fixed["target.scoring"] != "letter":
        log.warning("The task asks for a letter, but the search scored by cloze. Its figures will differ.")
    system = style.system_prompt(search.fixed["target.system_prompt"])
    for template in (_TASKS / harness).glob("[!_]*"):
        (folder / template.name).write_bytes(template.read_bytes())
    with (folder / "items.jsonl").open("w") as file:
        for story, item in items:
            file.write(json.dumps(_row(story, item, system, style)) + "\n")
            count += 1
    return count


def reference_fields(item: Item) -> dict[str, object]:
    """Null for a plain question."""
    reference = item.reference
    return {"anchor": reference and reference.anchor.kind, "steps": reference and reference.steps}


def _row(story: Story, item: Item, system: str, style: Style) -> dict[str, object]:
    letters = LETTERS[: len(item.options)]
    return {
        "story": story.id,
        "id": public_id(item),
        "type": item.groups(story)[0],
        **reference_fields(item),
        "system": system,
        "prompt": render_question(Prompt(render_story(story), item.question, item.texts), "letter"),
        "options": item.texts,
        "answer": letters[item.answer],
        "label": item.answer,
        # The answer prefix is as likely before one letter as before another, so it changes no choice.
        "replies": [
            style.answer_prefix + spelled(letter, spelling)
            for spelling in style.spellings or ("a",)
            for letter in letters
        ],
    }
