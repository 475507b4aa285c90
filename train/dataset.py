"""A run's training data, as the two files that LLaMA-Factory reads."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from explore.errors import ExploreError
from explore.files import replacing, write_json
from explore.runs.lineage import earlier_runs
from explore.runs.run import Run
from explore.runs.training import DataReport
from explore.seeds import stream
from explore.settings import Settings
from explore.stories import corpus
from explore.stories.heldout import HeldOut, folders_beside
from explore.train.mix import Material, gather
from explore.train.rows import Conversation, Row, RowMaker, Ruler
from explore.train.worlds import world_material, world_runs

log = logging.getLogger(__name__)

DATA_FILE, INFO_FILE = "training_data.jsonl", "dataset_info.json"


@dataclass(frozen=True)
class Dataset:
    """`stories` maps each story's text hash to its id."""

    rows: list[Row]
    system_prompt: str
    stories: dict[str, str]
    report: DataReport

    def digest(self) -> str:
        digest = hashlib.sha256()
        for line in self._lines():
            digest.update(line)
        return digest.hexdigest()[:16]

    def write(self, file: Path) -> None:
        """The entry is named after the file. Others in the same `dataset_info.json` are kept."""
        info = file.with_name(INFO_FILE)
        entries = (
            {name: each.value for name, each in corpus.read_json(info).entries()} if info.exists() else {}
        )
        columns = {"prompt": "input", "response": "output", "system": "system"}
        columns |= {"history": "history"} if self._has_history else {}
        with replacing(file) as out:
            out.writelines(self._lines())
        write_json(info, entries | {file.stem: {"file_name": file.name, "columns": columns}})

    @property
    def _has_history(self) -> bool:
        return any(len(row.turns) > 1 for row in self.rows)

    def _lines(self) -> Iterator[bytes]:
        has_history = self._has_history
        for row in self.rows:
            *history, (asked, reply) = row.turns
            line = {
                "input": asked,
                "output": reply,
                "system": self.system_prompt,
                **({"history": history} if has_history else {}),
                "story": row.story,
                "questions": row.questions,
                "sources": row.sources,
            }
            yield json.dumps(line).encode() + b"\n"


def training_material(run: Run, settings: Settings) -> list[Material]:
    runs = [run, *earlier_runs(run)]
    is_of_worlds = run.is_of_worlds()
    materials = [] if is_of_worlds else list(gather(runs, settings))
    materials += world_material(
        world_runs(runs, settings), settings, settings.limit if is_of_worlds else None
    )
    if not materials:
        raise ExploreError(
            f"{run.path} has nothing to train on: no item was accepted, or train.mix takes none."
        )
    sources = dict.fromkeys(Path(each.search_settings()["stories"]) for each in runs if not is_of_worlds)
    for gone in (source for source in sources if not source.exists()):
        log.warning("%s is gone, so only the search has checked for held-out stories. See `held_out`.", gone)
    folders = [folder for source in sources for folder in folders_beside(source)]
    held_out = HeldOut(dict.fromkeys([*folders, *map(Path, settings.held_out)]))
    held_out.refuse(material.story for material in materials)
    return materials


async def build_dataset(materials: list[Material], settings: Settings, ruler: Ruler) -> Dataset:
    maker = RowMaker(settings, ruler)
    for material in materials:
        await maker.add(material)
    return _dataset(maker, {each.story.text_hash(): each.story.id for each in materials})


async def conversation_dataset(
    conversations: Sequence[Conversation], settings: Settings, ruler: Ruler
) -> Dataset:
    maker = RowMaker(settings, ruler)
    for each in conversations:
        await maker.keep(each.story, each.turns, [(each.question, each.source)])
    return _dataset(maker, {each.text_hash: each.story for each in conversations})


def _dataset(maker: RowMaker, offered: dict[str, str]) -> Dataset:
    rows, settings, cutoff = maker.rows, maker.settings, maker.settings.train.cutoff
    if not rows:
        shortest = min(each.tokens for each in maker.too_long)
        raise ExploreError(
            f"No row fits in {cutoff} tokens; the shortest has {shortest}. Raise train.cutoff."
        )
    # A user's `max_samples` or `val_size` then takes a fair sample.
    stream(settings.seed, "row order").shuffle(rows)
    used = {row.story for row in rows}
    stories = {text: story for text, story in offered.items() if story in used}
    sources = Counter[str](source for row in rows for source in row.sources)
    tokens = sum(row.tokens for row in rows)
    report = DataReport(
        len(used), len(rows), tokens, cutoff, dict(sorted(sources.items())), tuple(maker.too_long)
    )
    return Dataset(rows, settings.target.system_prompt, stories, report)


def check_judged(run: Run) -> None:
    run.check_worlds_finished()
    judged, searched = len(run.story_ids("judge")), len(run.story_ids())
    if not run.status("judge").finished:
        state = f"has {judged} of its {searched} stories judged" if judged else "has not been judged"
        raise ExploreError(
            f"{run.path} {state}. Run `explore judge` on it to the end; with --judge none, the sketch's "
            "answers stand unchecked."
        )
    if judged < searched:
        log.warning(
            "Only %d of the %d searched stories are judged, and the rest are left out.", judged, searched
        )
    if not run.status().finished:
        log.warning("The search has not finished, so this uses only the stories that have.")
