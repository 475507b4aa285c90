"""Writes a run's items out for use elsewhere. Each `export_` function returns the count of items."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from explore.audit.items import ItemNames
from explore.audit.stage import audit_for_report
from explore.core.errors import ExploreError
from explore.export.dataset_card import DATA_FILE, choose_split, make_card, make_notice
from explore.models.chat import spell_letter
from explore.models.identity import style_of
from explore.prompts.render import Prompt, Scoring, render_question, render_story
from explore.questions.question import LETTERS
from explore.questions.question_file import encode_questions
from explore.reports.summary import Summary, reference_groups
from explore.runs.records import Item, StoryResult
from explore.runs.run import Run
from explore.runs.trials import as_question, public_id
from explore.runs.verdicts import Verdict
from explore.stories.corpus import LETTERED_FILE, STORY_FILE, name_trial_folders
from explore.stories.dyntom import write_story
from explore.stories.story import ChoiceQuestion, Story
from explore.system.files import new_folder, output_file, write_json, write_text

log = logging.getLogger(__name__)

_TASKS = Path(__file__).with_name("tasks")
_TASK_LABELS = ("story", "id", "type", "anchor", "steps")
_TASK_FIELDS = (*_TASK_LABELS, "system", "prompt", "options", "answer", "label", "replies")
_NOTICE = "NOTICE.md"

ItemRow = dict[str, object]


def export_items(run: Run, out: Path) -> int:
    """Writes JSON Lines by story and question id, so the same result gives the same bytes."""
    if out.suffix.lower() in (".csv", ".tsv", ".parquet"):
        log.warning("%s will hold JSON Lines. Name it .jsonl, or it will not be read back.", out)
    with output_file(out) as file:
        return _write_rows(file, item_rows(run))


def item_rows(run: Run) -> Iterator[ItemRow]:
    for result, verdicts in _read_accepted(run):
        yield from (_make_row(result, verdict) for verdict in verdicts)


def export_dyntom(run: Run, out: Path) -> int:
    """Writes trial folders with answers and no sketch."""
    count, names = 0, name_trial_folders(list(run.results), _NOTICE)
    with new_folder(out) as folder:
        for result, verdicts in _read_accepted(run):
            if questions := [_make_trial_question(result.story, verdict.item) for verdict in verdicts]:
                write_json(folder / names[result.story.id] / STORY_FILE, write_story(result.story))
                write_json(folder / names[result.story.id] / LETTERED_FILE, encode_questions(questions))
            count += len(questions)
        _require_items(run, count)
        if sources := run.table_sources():
            write_text(folder / _NOTICE, make_notice(run, sources))
    return count


def export_hf(run: Run, out: Path) -> int:
    """Writes a folder for `datasets.load_dataset`, with its card."""
    summary, statuses, names = Summary.empty(run), Counter[str](), ItemNames()
    scoring = run.search_stage().fixed["target.scoring"]
    with new_folder(out) as folder:
        (folder / "data").mkdir()
        with (folder / DATA_FILE.format(choose_split(run.table_sources()))).open("wb") as file:
            for result, verdicts in _read_accepted(run):
                summary.add(result, items := [verdict.item for verdict in verdicts])
                names.add(result.story.id, items)
                statuses.update(verdict.status for verdict in verdicts)
                _write_rows(file, (_make_hub_row(result, verdict, scoring) for verdict in verdicts))
        _require_items(run, statuses.total())
        stories = len({name.story for name in names.names})
        audit = audit_for_report(run, names)
        write_text(folder / "README.md", make_card(run, summary, statuses, stories, audit))
    return statuses.total()


def export_task(harness: str, run: Run, out: Path) -> int:
    """Writes a task of another harness, which asks the items as the target was asked under `letter`."""
    with new_folder(out) as folder:
        for template in (_TASKS / harness).glob("[!_]*"):
            (folder / template.name).write_bytes(template.read_bytes())
        with (folder / "items.jsonl").open("wb") as file:
            count = _write_rows(file, _make_task_rows(run))
        _require_items(run, count)
        if not run.kind.is_proved:
            write_text(folder / _NOTICE, make_notice(run, run.table_sources()))
    return count


@dataclass(frozen=True)
class Format:
    """Training data has no `write`, since it needs the train stage's settings."""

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


def _write_rows(file: BinaryIO, rows: Iterable[ItemRow]) -> int:
    count = 0
    for row in rows:
        file.write(json.dumps(row).encode() + b"\n")
        count += 1
    return count


def _require_items(run: Run, count: int) -> None:
    if not count:
        was_any_kept = any(result.kept for result in run.results.values())
        who = "The judge and reviewers" if run.reviews else "The judge"
        cause = f"{who} rejected every item of" if was_any_kept else "No item was kept in"
        raise ExploreError(f"{cause} {run.path}. `explore report` shows why.")


def _read_accepted(run: Run) -> Iterator[tuple[StoryResult, list[Verdict]]]:
    """Rejected items are left out, and repaired or corrected ones replace the originals."""
    for result in run.results.values():
        yield result, [verdict for verdict in run.verdicts(result) if verdict.accepted]


def _make_trial_question(story: Story, item: Item) -> ChoiceQuestion:
    """Groups are all the metadata that the format has."""
    groups = (*item.groups(story), *(reference_groups(item) if item.reference else ()))
    return replace(as_question(story, item), groups=groups)


def _make_task_rows(run: Run) -> Iterator[ItemRow]:
    search = run.search_stage()
    style = style_of(search.model)
    if search.fixed["target.scoring"] != "letter":
        log.warning("The task asks for a letter, but the search scored by cloze. Its figures will differ.")
    system = style.system_prompt(search.fixed["target.system_prompt"])
    for result, verdicts in _read_accepted(run):
        for verdict in verdicts:
            row = _make_hub_row(result, verdict, "letter") | {"system": system}
            # The answer prefix is as likely before one letter as before another, so it changes no choice.
            row["replies"] = [
                style.answer_prefix + spell_letter(letter, spelling)
                for spelling in style.spellings or ("a",)
                for letter in LETTERS[: len(verdict.item.options)]
            ]
            yield {name: row[name] for name in _TASK_FIELDS}


def _make_hub_row(result: StoryResult, verdict: Verdict, scoring: Scoring) -> ItemRow:
    item = verdict.item
    prompt = render_question(Prompt(render_story(result.story), item.question, item.texts), scoring)
    return _make_row(result, verdict) | {"label": item.answer, "prompt": prompt}


def _make_row(result: StoryResult, verdict: Verdict) -> ItemRow:
    story, item, reference = result.story, verdict.item, verdict.item.reference
    return {
        "story": story.id,
        "id": public_id(item),
        "type": item.groups(story)[0],
        "state": item.state,
        "scenario": item.scenario,
        "anchor": reference and reference.anchor.kind,
        "steps": reference and reference.steps,
        "anchor_scenario": reference and reference.anchor.scenario,
        "question": item.question,
        "options": [option.text for option in item.options],
        "answer": LETTERS[item.answer],
        "p_correct": item.p_correct if item.is_measured else None,
        "accuracy": item.accuracy if item.is_measured else None,
        "chance": item.chance,
        "orders": len(item.choices),
        "excluded": result.exclusion,
        "kinds": [option.kind for option in item.options],
        "probabilities": [option.p for option in item.options] if item.is_measured else None,
        "status": verdict.status,
        "rationale": verdict.rationale,
        "confidence": verdict.confidence,
        "passages": list(verdict.passages),
        "version": item.version,
        "order": item.order,
        "needs_tom": item.needs_tom,
        "source": story.given.source if story.given else None,
        "writer": story.writer or None,
        "groups": list(story.groups_of(item.id)),
        "context": render_story(story),
    }
