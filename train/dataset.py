"""A run's training data, as the two files that LLaMA-Factory reads."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, tee
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.seeds import shuffled, stream
from explore.questions.types import questions_of
from explore.runs.lineage import earlier_runs
from explore.runs.run import Run
from explore.runs.training import DataReport
from explore.settings.schema import Settings
from explore.stories.choice_sets import CHOICE_SETS
from explore.stories.corpus import HeldOut, folders_beside
from explore.stories.json_fields import read_json
from explore.stories.story import Story
from explore.system.files import replacing
from explore.system.outputs import output_file, write_json_output
from explore.train.base_model import TrainingTemplate
from explore.train.mix import StoryExamples, gather
from explore.train.rows import Conversation, RowMaker, TrainingRow
from explore.train.shared_rows import SharedRow, SharedRowMaker, Weights
from explore.train.shares import in_shares, row_weights
from explore.train.worlds import world_examples, world_runs

log = logging.getLogger(__name__)

INFO_FILE = "dataset_info.json"


@dataclass(frozen=True)
class Dataset:
    """`stories` maps each story's text hash to its id."""

    rows: list[TrainingRow]
    system_prompt: str
    stories: dict[str, str]
    report: DataReport

    def digest(self) -> str:
        return _digest(self._lines({}))

    def write(self, file: Path) -> None:
        """The entry is named after the file. Others in the same `dataset_info.json` are kept."""
        info = file.with_name(INFO_FILE)
        entries = {name: each.value for name, each in read_json(info).entries()} if info.exists() else {}
        self.write_rows(file, {})
        if entries.get(file.stem) != (entry := {"file_name": file.name, "columns": self.columns}):
            write_json_output(info, entries | {file.stem: entry})

    def write_rows(self, file: Path, copies: Mapping[str, str | None]) -> None:
        """Each of `copies` is a further column, which repeats one of ours or is empty."""
        with output_file(file) as out:
            out.writelines(self._lines(copies))

    @property
    def columns(self) -> dict[str, str]:
        """Ours, by their roles in LLaMA-Factory."""
        columns = {"prompt": "input", "response": "output", "system": "system"}
        return columns | ({"history": "history"} if self._has_history else {})

    @property
    def _has_history(self) -> bool:
        return any(len(row.turns) > 1 for row in self.rows)

    def _lines(self, copies: Mapping[str, str | None]) -> Iterator[bytes]:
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
            line |= {name: line[ours] if ours else "" for name, ours in copies.items()}
            yield json.dumps(line).encode() + b"\n"


@dataclass(frozen=True)
class SharedDataset:
    """For our launcher. `weights` are those of one term."""

    rows: list[SharedRow]
    weights: Weights
    stories: dict[str, str]
    report: DataReport

    def digest(self) -> str:
        return _digest(row.line(self.weights) for row in self.rows)

    def write(self, file: Path) -> None:
        with replacing(file) as out:
            out.writelines(row.line(self.weights) for row in self.rows)


def _digest(lines: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for line in lines:
        digest.update(line)
    return digest.hexdigest()[:16]


def training_material(run: Run, settings: Settings) -> list[StoryExamples]:
    runs = [run, *earlier_runs(run)]
    is_of_worlds = run.is_of_worlds()
    by_story = [] if is_of_worlds else list(gather(runs, settings))
    by_story += world_examples(world_runs(runs, settings), settings, settings.limit if is_of_worlds else None)
    if not by_story:
        raise ExploreError(
            f"{run.path} has nothing to train on: no item was accepted, or train.mix takes none."
        )
    sources = dict.fromkeys(Path(each.search_settings()["stories"]) for each in runs if not is_of_worlds)
    for gone in (source for source in sources if not source.exists()):
        log.warning("%s is gone, so only the search has checked for held-out stories. See `held_out`.", gone)
    folders = [folder for source in sources for folder in folders_beside(source)]
    held_out = HeldOut(dict.fromkeys([*folders, *map(Path, settings.held_out)]))
    held_out.refuse(text for each in by_story for text in each.texts)
    return by_story


async def build_dataset(
    by_story: Iterable[StoryExamples], settings: Settings, layout: TrainingTemplate, tokens: int | None = None
) -> Dataset:
    """With `tokens`, it takes only as many stories as come to that."""
    maker = RowMaker(settings, layout)
    if tokens is None:
        by_story = await in_shares(list(by_story), settings, maker.wording)
    used, report = await _made(maker, by_story, tokens)
    return Dataset(maker.rows, layout.system_prompt, used, replace(report, shares=maker.terms.shares()))


async def build_shared_dataset(
    by_story: Iterable[StoryExamples],
    settings: Settings,
    layout: TrainingTemplate,
    tokens: int | None = None,
    epochs: int = 1,
) -> SharedDataset:
    """It has the rows of each epoch in turn, with options drawn afresh. The report is of the first."""
    rows: list[SharedRow] = []
    stories, reports = dict[str, str](), []
    for epoch, examples in enumerate(tee(by_story, epochs)):
        seed = stream(settings.seed, f"epoch{epoch}").getrandbits(32) if epoch else settings.seed
        maker = SharedRowMaker(settings.model_copy(update={"seed": seed}), layout)
        used, report = await _made(maker, examples, tokens)
        rows, stories = rows + maker.rows, stories | used
        reports.append(report)
    weights, shares = row_weights(rows, settings.train.mix.loss_shares)
    return SharedDataset(rows, weights, stories, replace(reports[0], shares=shares, has_shared_rows=True))


async def conversation_dataset(
    conversations: Sequence[Conversation], settings: Settings, layout: TrainingTemplate
) -> Dataset:
    maker = RowMaker(settings, layout)
    for each in conversations:
        await maker.keep(each.story, each.turns, [(each.question, each.source)])
    used, report = _summary(maker, {each.text_hash: each.story for each in conversations})
    return Dataset(maker.rows, layout.system_prompt, used, report)


async def shared_conversation_dataset(
    conversations: Sequence[Conversation], settings: Settings, layout: TrainingTemplate, epochs: int
) -> SharedDataset:
    maker, kept = SharedRowMaker(settings, layout), []
    for story, own in groupby(conversations, lambda each: each.story):
        kept += await maker.add_conversations(story, own)
    used, report = _summary(maker, {each.text_hash: each.story for each in conversations})
    rng = stream(settings.seed, "epochs")
    rows = maker.rows + [row for _ in range(1, epochs) for row in shuffled(maker.rows, rng)]
    counts = dict(sorted(Counter(each.source for each in kept).items()))
    report = replace(report, examples=counts, has_shared_rows=True)
    return SharedDataset(rows, row_weights(rows, None)[0], used, report)


async def _made(
    maker: RowMaker | SharedRowMaker, by_story: Iterable[StoryExamples], tokens: int | None
) -> tuple[dict[str, str], DataReport]:
    taken = await _fill(maker, by_story, tokens)
    texts = {text.text_hash(): each.story.id for each in taken for text in each.texts}
    used, report = _summary(maker, texts)
    return used, replace(report, **_coverage(maker, (each.story for each in taken)))


async def _fill(
    maker: RowMaker | SharedRowMaker, by_story: Iterable[StoryExamples], tokens: int | None
) -> list[StoryExamples]:
    """Returns the stories that it took. With `tokens`, it stops at the row that comes nearest to them."""
    stories, total = [], 0
    for each in by_story:
        if each.use and not maker.rows:
            break  # Nothing fits the cutoff.
        made = len(maker.rows)
        await maker.add(each)
        stories.append(each)
        total += sum(row.tokens for row in maker.rows[made:])
        if tokens is not None and total >= tokens:
            while len(maker.rows) > 1 and total - tokens > maker.rows[-1].tokens / 2:
                total -= maker.rows.pop().tokens
            break
    return stories


def _coverage(maker: RowMaker | SharedRowMaker, stories: Iterable[Story]) -> dict[str, Any]:
    used = {row.story for row in maker.rows} | {each.story for each in maker.too_long}
    stories = [story for story in stories if (story.sketch or story.given) and story.id in used]
    askable = {(story.id, each.id) for story in stories for each in questions_of(story)}
    asked = {(row.story, question) for row in maker.rows for question in row.questions}
    return {"asked": len(asked & askable), "askable": len(askable)}


def _summary(maker: RowMaker | SharedRowMaker, offered: dict[str, str]) -> tuple[dict[str, str], DataReport]:
    """Shuffles the rows. Returns those of the `offered` stories that have one."""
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
    return stories, DataReport(
        len(used), len(rows), tokens, cutoff, dict(sorted(sources.items())), tuple(maker.too_long)
    )


def check_trainable(run: Run) -> None:
    for each in (run, *earlier_runs(run)):
        for source in each.table_sources():
            CHOICE_SETS[source].refuse_training(each.path)
    run.check_worlds_finished()
    judged, searched = len(run.story_ids("judge")), len(run.story_ids())
    if not run.status("judge").finished:
        state = f"has {judged} of its {searched} stories judged" if judged else "has not been judged"
        raise ExploreError(
            f"{run.path} {state}. Run `explore judge` on it to the end; with --judge none, the answers "
            "stand unchecked."
        )
    if judged < searched:
        log.warning(
            "Only %d of the %d searched stories are judged, and the rest are left out.", judged, searched
        )
    if not run.status().finished:
        log.warning("The search has not finished, so this uses only the stories that have.")
