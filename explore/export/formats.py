"""Writes a run's items out for use elsewhere.

Writes a run's items as a task of another harness. The task's own files are in `tasks/`.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from explore.audit.items import ItemNames
from explore.audit.stage import audit_for_report
from explore.core.errors import ExploreError
from explore.export.dataset_card import data_file, dataset_card, notice, split_of
from explore.models.chat import Style, spell_letter
from explore.models.identity import style_of
from explore.prompts.render import Prompt, Scoring, render_question, render_story
from explore.questions.question import LETTERS
from explore.questions.question_file import encode_questions
from explore.reports.summary import Summary, reference_groups
from explore.runs.records import Exclusion, Item, StoryResult
from explore.runs.run import Run
from explore.runs.trials import as_question, public_id
from explore.runs.verdicts import Verdict
from explore.stories.corpus import LETTERED_FILE, STORY_FILE, name_trial_folders
from explore.stories.dyntom import write_story
from explore.stories.story import ChoiceQuestion, Story
from explore.system.files import new_folder, output_file, write_json, write_text

log = logging.getLogger(__name__)


_TASKS = Path(__file__).with_name("tasks")


def write_task(harness: str, run: Run, items: Iterable[tuple[Story, Item]], folder: Path) -> int:
    """They are asked as the target was, under `letter`. Returns the count."""
    search, count = run.search_stage(), 0
    style = style_of(search.model)
    if search.fixed["target.scoring"] != "letter":
        log.warning("The task asks for a letter, but the search scored by cloze. Its figures will differ.")
    system = style.system_prompt(search.fixed["target.system_prompt"])
    for template in (_TASKS / harness).glob("[!_]*"):
        (folder / template.name).write_bytes(template.read_bytes())
    with (folder / "items.jsonl").open("w") as file:
        for story, item in items:
            file.write(json.dumps(_task_row(story, item, system, style)) + "\n")
            count += 1
    return count


def reference_fields(item: Item) -> dict[str, object]:
    """Null for a plain question."""
    reference = item.reference
    return {"anchor": reference and reference.anchor.kind, "steps": reference and reference.steps}


def _task_row(story: Story, item: Item, system: str, style: Style) -> dict[str, object]:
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
            style.answer_prefix + spell_letter(letter, spelling)
            for spelling in style.spellings or ("a",)
            for letter in letters
        ],
    }


_NOTICE = "NOTICE.md"


def export_items(run: Run, out: Path) -> int:
    """JSON Lines by story and question id: the same bytes for the same result. Returns the count."""
    if out.suffix.lower() in (".csv", ".tsv", ".parquet"):
        log.warning("%s will hold JSON Lines. Name it .jsonl, or it will not be read back.", out)
    count = 0
    with output_file(out) as file:
        for row in item_rows(run):
            file.write(json.dumps(row).encode() + b"\n")
            count += 1
    return count


def item_rows(run: Run) -> Iterator[dict[str, object]]:
    for result, verdicts in _accepted(run):
        yield from (_row(result.story, verdict, result.exclusion) for verdict in verdicts)


def export_dyntom(run: Run, out: Path) -> int:
    """Trial folders with answers and no sketch."""
    count, names = 0, name_trial_folders(list(run.results), _NOTICE)
    with new_folder(out) as folder:
        for result, verdicts in _accepted(run):
            if questions := [_trial_question(result.story, each.item) for each in verdicts]:
                write_json(folder / names[result.story.id] / STORY_FILE, write_story(result.story))
                write_json(folder / names[result.story.id] / LETTERED_FILE, encode_questions(questions))
            count += len(questions)
        _need_items(run, count)
        if sources := run.table_sources():
            write_text(folder / _NOTICE, notice(run, sources))
    return count


def _trial_question(story: Story, item: Item) -> ChoiceQuestion:
    """Groups are all the metadata that the format has."""
    question = as_question(story, item)
    return (
        replace(question, groups=(*item.groups(story), *reference_groups(item)))
        if item.reference
        else question
    )


def export_hf(run: Run, out: Path) -> int:
    """A folder for `datasets.load_dataset`, with its card."""
    summary, statuses, audit_items = Summary.empty(run), Counter[str](), ItemNames()
    scoring, split = run.search_stage().fixed["target.scoring"], split_of(run.table_sources())
    with new_folder(out) as folder:
        (folder / "data").mkdir()
        for result, verdicts in _accepted(run):
            summary.add(result, items := [each.item for each in verdicts])
            audit_items.add(result.story.id, items)
            statuses.update(each.status for each in verdicts)
            if verdicts:
                excluded = result.exclusion
                with (folder / data_file(split)).open("a") as file:
                    file.writelines(
                        json.dumps(_hub_row(result.story, each, excluded, scoring)) + "\n"
                        for each in verdicts
                    )
        _need_items(run, statuses.total())
        audit = audit_for_report(run, audit_items)
        stories = len({name.story for name in audit_items.names})
        write_text(folder / "README.md", dataset_card(run, summary, statuses, stories, audit))
    return statuses.total()


def export_task(harness: str, run: Run, out: Path) -> int:
    items = ((result.story, each.item) for result, verdicts in _accepted(run) for each in verdicts)
    with new_folder(out) as folder:
        _need_items(run, count := write_task(harness, run, items, folder))
        if not run.kind.is_proved:
            write_text(folder / _NOTICE, notice(run, run.table_sources()))
    return count


def _hub_row(
    story: Story, verdict: Verdict, excluded: Exclusion | None, scoring: Scoring
) -> dict[str, object]:
    item = verdict.item
    prompt = render_question(Prompt(render_story(story), item.question, item.texts), scoring)
    return _row(story, verdict, excluded) | {"label": item.answer, "prompt": prompt}


@dataclass(frozen=True)
class Format:
    """`write` returns the count of items. Training data has none, as it needs the train stage's settings."""

    description: str
    write: Callable[[Run, Path], int] | None


FORMATS = {
    "items": Format("JSON Lines", export_items),
    "training": Format("for LLaMA-Factory", None),
    "dyntom": Format("trial folders", export_dyntom),
    "hf": Format("for datasets", export_hf),
    "lm-eval": Format("a task for lm-evaluation-harness", partial(export_task, "lm-eval")),
    "inspect": Format("a task for inspect_ai", partial(export_task, "inspect")),
}


def _need_items(run: Run, count: int) -> None:
    if not count:
        was_any_kept = any(result.kept for result in run.results.values())
        who = "The judge and reviewers" if run.reviews else "The judge"
        cause = f"{who} rejected every item of" if was_any_kept else "No item was kept in"
        raise ExploreError(f"{cause} {run.path}. `explore report` shows why.")


def _accepted(run: Run) -> Iterator[tuple[StoryResult, list[Verdict]]]:
    """Rejected items are left out, and repaired or corrected ones replace the originals."""
    for result in run.results.values():
        yield result, [verdict for verdict in run.verdicts(result) if verdict.accepted]


def _row(story: Story, verdict: Verdict, excluded: Exclusion | None) -> dict[str, object]:
    item, is_measured = verdict.item, verdict.item.is_measured
    return {
        "story": story.id,
        "id": public_id(item),
        "type": item.groups(story)[0],
        "state": item.state,
        "scenario": item.scenario,
        **reference_fields(item),
        "anchor_scenario": item.reference and item.reference.anchor.scenario,
        "question": item.question,
        "options": [option.text for option in item.options],
        "answer": LETTERS[item.answer],
        "p_correct": item.p_correct if is_measured else None,
        "accuracy": item.accuracy if is_measured else None,
        "chance": item.chance,
        "orders": len(item.choices),
        "excluded": excluded,
        "kinds": [option.kind for option in item.options],
        "probabilities": [option.p for option in item.options] if is_measured else None,
        "status": verdict.status,
        "rationale": verdict.rationale,
        "confidence": verdict.confidence,
        "passages": list(verdict.passages),
        "version": item.version,
        "order": item.order,
        "needs_tom": item.needs_tom,
        "source": story.given.source if story.given else None,
        "groups": list(story.groups_of(item.id)),
        "context": render_story(story),
    }
