"""Annotates stories, transcripts or support chats into a directory.

Runs one job for each chat or story with one model. Replies are stored, so a rerun resumes.

Jobs are closures, which cannot be sent to Ray, so they get settings that name no executor.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from explore.core.errors import DataError, ExploreError, PromptTooLongError, skip
from explore.core.progress import Progress, together
from explore.dialogue import transcript
from explore.dialogue.chats import Chats, Exchange, is_chats, read_chats
from explore.dialogue.states import Agreement, UnwrittenError, agreement, infer_states, write_sketch
from explore.judge.verification import Judge
from explore.models.identity import NO_MODEL
from explore.models.protocol import Model
from explore.prompts.render import render_story
from explore.runner.pool import Worker, open_worker
from explore.runner.resume import check_sole_stage
from explore.runner.stage import StageSpec, begin_stage, open_stage
from explore.runs.manifest import MANIFEST
from explore.runs.run import SOURCE, Run
from explore.settings.schema import ModelSettings, Settings
from explore.stories import corpus
from explore.stories.corpus import find_held_out_folders, name_trial_folders
from explore.stories.dyntom import encode_sketch, read_story, write_story
from explore.stories.json_fields import Field, read_json
from explore.stories.story import Sketch, Story
from explore.system.files import write_json, write_lines, write_lines_output

log = logging.getLogger(__name__)

R = TypeVar("R")
Job = Callable[[Model], Awaitable[R]]


@dataclass(frozen=True)
class JobRunner:
    run: Run
    settings: Settings
    progress: Progress

    async def map(
        self, name: str, model: ModelSettings, jobs: Mapping[str, Job[R]], per_model: bool = False
    ) -> dict[str, R]:
        async def do(worker: Worker, job: str) -> R:
            with worker.asking(self.run, stage.name, job) as cached:
                return await jobs[job](cached)

        fixed = {"the system prompt": model.system_prompt, "the scoring": model.scoring}
        recorded, settings = self.settings.model_dump(mode="json"), Settings(target=model)
        spec = StageSpec(name, fixed, recorded=recorded, per_model=per_model)
        async with open_stage(
            self.run, spec, partial(open_worker, "target"), settings, self.progress
        ) as stage:
            return await stage.map(list(jobs), do, unit="dialogues")


STAGE = "annotate"
ANNOTATIONS_FILE, FAILURES_FILE = "annotations.jsonl", "failures.jsonl"
_NOT_STORIES = ("README", "LICENSE", "NOTICE")


@dataclass
class Annotated:
    """`failures` gives a cause for each story or turn that got no states."""

    unit: str
    written: int = 0
    given: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    skipped: list[DataError] = field(default_factory=list)
    agreements: dict[str, list[Agreement]] = field(default_factory=dict)
    held_out: int = 0


async def annotate(path: Path, runner: JobRunner) -> Annotated:
    run, settings = runner.run, runner.settings
    done = Annotated("turn" if is_chats(path) else "story")
    chats = (
        dict(islice(read_chats(path, done.skipped).items(), settings.limit)) if done.unit == "turn" else {}
    )
    stories = [] if chats else _stories(path, settings, done.skipped)
    has_gaps = stories or any(_needs_states(each) for chat in chats.values() for each in chat)
    if has_gaps and not settings.has_judge:
        raise ExploreError("States need a model to write them. Name one with --judge MODEL.")
    fixed = {"the unit of annotation": done.unit, "seed": settings.seed}
    check_sole_stage(run, SOURCE, fixed)
    with begin_stage(run, StageSpec(SOURCE, fixed, keeps_status=False), NO_MODEL, settings):
        await (_annotate_chats(chats, runner, done) if chats else _annotate_stories(stories, runner, done))
        write_lines(
            run.path / FAILURES_FILE, ({"id": name, "cause": cause} for name, cause in done.failures.items())
        )
    return done


def _stories(path: Path, settings: Settings, skipped: list[DataError]) -> list[Story]:
    if any(path.resolve().is_relative_to(folder) for folder in find_held_out_folders(path)):
        raise ExploreError(
            f"{path} is held out, and its sketches would let it be searched and trained on. Annotate the "
            "training stories."
        )
    if not (stories := list(islice(_readable(path, settings, skipped), settings.limit))):
        raise corpus.nothing_usable_error(path, skipped)
    return stories


def _readable(path: Path, settings: Settings, skipped: list[DataError]) -> Iterator[Story]:
    files = [] if corpus.holds_trials(path) or corpus.is_workspace(path) else [path, *path.glob("[!.]*")]
    texts = [each for each in files if each.is_file() and each.suffix.lower() in transcript.SUFFIXES]
    texts = [each for each in texts if each == path or each.stem.upper() not in _NOT_STORIES]
    how, names = settings.annotate, set[str]()
    for each in sorted(texts, key=lambda file: corpus.natural_order(file.name)) or corpus.find_trials(
        path, ["train"]
    ):
        try:
            if isinstance(each, Path):
                story = transcript.read_transcript(each, how.character, how.scenarios, how.layout)
                story = replace(story, id=f"trial-{story.id}")
            else:
                story = corpus.load_story(each)
                story = _about(story, how.character) if how.character else story
            _check(story, names)
            names.add(story.id)
            yield story
        except DataError as error:
            skip(error, skipped)


def _about(story: Story, character: str) -> Story:
    """Another character's sketch is nothing to compare with."""
    if character.casefold() == story.main_character.casefold():
        return story
    if character.casefold() not in render_story(story).casefold():
        raise DataError(story.id, "story", f"never names {character}, who is given as --character")
    return replace(story, main_character=character, sketch=None)


def _check(story: Story, names: set[str]) -> None:
    """Now, and not after it has been annotated."""
    read_story(story.id, Field(write_story(story), story.id))
    if len(story.scenarios) < 2:
        raise DataError(story.id, "story", "has one scenario, and a sketch needs two or more")
    if len(story.scenarios) == 2:
        log.warning(
            "%s has two scenarios, which may give too few distractors without --allow-shortcuts.", story.id
        )
    if story.id in names or story.id in (*corpus.SPLITS, STAGE):
        raise DataError(story.id, "", "cannot be a folder of that name here; rename it")


async def _annotate_stories(stories: list[Story], runner: JobRunner, done: Annotated) -> None:
    settings = runner.settings

    async def sketch_of(story: Story, model: Model) -> Sketch | str:
        try:
            return await write_sketch(Judge(model, story, settings.judge, settings.seed))
        except UnwrittenError as error:
            return _failed(str(error), settings)
        except PromptTooLongError as error:
            return str(error)

    sketches = await runner.map(
        STAGE, settings.judge, {each.id: partial(sketch_of, each) for each in stories}
    )
    folders = name_trial_folders((story.id for story in stories), MANIFEST, FAILURES_FILE, STAGE)
    folders |= {file.parent.name: file.parent.name for file in runner.run.path.glob(f"*/{corpus.STORY_FILE}")}
    for story in stories:
        if isinstance(sketch := sketches[story.id], str):
            done.failures[story.id] = sketch
            continue
        if story.sketch:
            done.agreements[story.id] = list(agreement(story, story.sketch, sketch))
        content = write_story(story) | {"sketch": {"labels": _labels(runner.run), **encode_sketch(sketch)}}
        if not (file := runner.run.path / folders[story.id] / corpus.STORY_FILE).exists():
            write_json(file, content)
        if read_json(file).value == content:
            done.written += 1
        else:
            done.given += 1
            log.warning(
                "%s differs from this annotation, and is kept. Delete it to have it written anew.", file
            )


async def _annotate_chats(chats: Chats, runner: JobRunner, done: Annotated) -> None:
    settings, every = runner.settings, runner.settings.annotate.test_every

    async def label(exchange: Exchange, model: Model) -> Exchange | str:
        try:
            states = await infer_states(model, exchange, settings, hindsight=True)
        except PromptTooLongError as error:
            return str(error)
        if states.first_missing:
            return _failed(f"the {states.first_missing}", settings)
        return replace(exchange, states=states)

    async def label_all(exchanges: list[Exchange], model: Model) -> dict[str, Exchange | str]:
        found = await together(label(each, model) for each in exchanges)
        return {each.id: result for each, result in zip(exchanges, found, strict=True)}

    waiting = {name: list(filter(_needs_states, chat)) for name, chat in chats.items()}
    jobs = {name: partial(label_all, each) for name, each in waiting.items() if each}
    results = await runner.map(STAGE, settings.judge, jobs) if jobs else {}
    file = runner.run.path / ANNOTATIONS_FILE
    lines, labels = [], _labels(runner.run) if jobs else None
    for (name, chat), split in zip(chats.items(), _splits(chats, file, every), strict=True):
        for given in chat:
            if isinstance(result := results.get(name, {}).get(given.id, given), str):
                done.failures[given.id] = result
                continue
            is_given = result is given
            source = (
                (given.labels or "as given") if is_given else f"partly {labels}" if given.states else labels
            )
            lines.append(replace(result, split=split, labels=source))
            done.given, done.written = done.given + is_given, done.written + (not is_given)
    done.held_out = sum(each.split == "test" for each in lines)
    if lines:
        write_lines_output(file, [each.as_json() for each in lines])


def _splits(chats: Chats, file: Path, every: int | None) -> Iterator[str]:
    """A chat keeps the split that it has, or had in this directory: a model may be trained on it."""
    earlier = read_chats(file, []).values() if file.exists() else ()
    known = {each.text_hash(): each.split for chat in earlier for each in chat}
    for at, chat in enumerate(chats.values()):
        had = (each.split or known.get(each.text_hash()) for each in chat)
        yield next(filter(None, had), "test" if every and at % every == 1 else "train")


def _needs_states(exchange: Exchange) -> bool:
    return exchange.states is None or exchange.states.first_missing is not None


def _labels(run: Run) -> str:
    return f"model-labelled by {run.manifest().stages[STAGE].model.name}"


def _failed(what: str, settings: Settings) -> str:
    return f"{what} failed the schema in {settings.judge.attempts} attempts"
