"""Annotates stories, transcripts or support chats into a directory, in jobs that a rerun resumes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from explore.core.errors import DataError, ExploreError, PromptTooLongError, skip
from explore.core.progress import Progress, together
from explore.dialogue import transcript
from explore.dialogue.chats import ANNOTATIONS_FILE, Chats, Exchange, States, is_chats, read_chats
from explore.dialogue.states import Agreement, infer_states, measure_agreement, write_sketch
from explore.judge.verification import Judge
from explore.models.identity import NO_MODEL
from explore.models.protocol import Model
from explore.prompts.render import render_story
from explore.runner.pool import Worker, open_worker
from explore.runner.stage import StageSpec, begin_stage, check_settings, open_stage, require_own_folder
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

T = TypeVar("T")
R = TypeVar("R")

STAGE = "annotate"
FAILURES_FILE = "failures.jsonl"
_NOT_STORIES = ("README", "LICENSE", "NOTICE")


@dataclass(frozen=True)
class JobRunner:
    run: Run
    settings: Settings
    progress: Progress

    async def map(
        self,
        name: str,
        model: ModelSettings,
        task: Callable[[T, Model], Coroutine[Any, Any, R]],
        items: Iterable[tuple[str, T]],
        in_turn: bool = False,
    ) -> list[R]:
        """Each item comes with its chat or story, which is one job. The results are in order, job by job."""
        jobs = defaultdict[str, list[T]](list)
        for job, item in items:
            jobs[job].append(item)

        async def do(worker: Worker, job: str) -> list[R]:
            with worker.asking(self.run, stage.name, job) as cached:
                if in_turn:
                    return [await task(item, cached) for item in jobs[job]]
                return await together(task(item, cached) for item in jobs[job])

        fixed = {"the system prompt": model.system_prompt, "the scoring": model.scoring}
        # A directory has one model's annotations, but may keep the replies and ratings of many.
        spec = StageSpec(name, fixed, recorded=self.settings.model_dump(mode="json"), per_model=name != STAGE)
        # A closure cannot be sent to Ray, so these settings name no executor.
        settings, opener = Settings(target=model), partial(open_worker, "target")
        self.run.require_run_or_empty_folder()
        with self.run.locked():
            async with open_stage(self.run, spec, opener, settings, self.progress) as stage:
                results = await stage.map(list(jobs), do, unit="dialogues")
        return list(chain(*results.values()))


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
    done = Annotated("turn" if (has_chats := is_chats(path)) else "story")
    chats = dict(islice(read_chats(path, done.skipped).items(), settings.limit)) if has_chats else {}
    stories = [] if has_chats else _read_stories(path, settings, done.skipped)
    has_gaps = stories or not all(exchange.is_annotated for exchange in chain(*chats.values()))
    if has_gaps and not settings.has_judge:
        raise ExploreError("States need a model to write them. Name one with --judge MODEL.")
    fixed = {"the unit of annotation": done.unit, "seed": settings.seed}
    require_own_folder(run, SOURCE)
    check_settings(run, SOURCE, fixed)
    with begin_stage(run, StageSpec(SOURCE, fixed, keeps_status=False), NO_MODEL, settings):
        await (_annotate_chats(chats, runner, done) if chats else _annotate_stories(stories, runner, done))
        failures = ({"id": name, "cause": cause} for name, cause in done.failures.items())
        write_lines(run.path / FAILURES_FILE, failures)
    return done


def _read_stories(path: Path, settings: Settings, skipped: list[DataError]) -> list[Story]:
    if any(path.resolve().is_relative_to(folder) for folder in find_held_out_folders(path)):
        raise ExploreError(
            f"{path} is held out, and its sketches would let it be searched and trained on. Annotate the "
            "training stories."
        )
    files = [] if corpus.holds_trials(path) or corpus.is_workspace(path) else [path, *path.glob("[!.]*")]
    texts = [file for file in files if file.is_file() and file.suffix.lower() in transcript.SUFFIXES]
    texts = [file for file in texts if file == path or file.stem.upper() not in _NOT_STORIES]
    texts.sort(key=lambda file: corpus.natural_order(file.name))
    how, stories = settings.annotate, dict[str, Story]()
    for source in texts or corpus.find_trials(path, ["train"]):
        try:
            if isinstance(source, Path):
                story = transcript.read_transcript(source, how.character, how.scenarios, how.layout)
                story = replace(story, id=f"trial-{story.id}")
            else:
                story = _choose_character(corpus.load_story(source), how.character)
            _check_story(story, taken=stories)
            stories[story.id] = story
        except DataError as error:
            skip(error, skipped)
        if len(stories) == settings.limit:
            break
    if not stories:
        raise corpus.nothing_usable_error(path, skipped)
    return list(stories.values())


def _choose_character(story: Story, character: str | None) -> Story:
    """Another character's sketch is nothing to compare with, so it is dropped."""
    if not character or character.casefold() == story.main_character.casefold():
        return story
    if character.casefold() not in render_story(story).casefold():
        raise DataError(story.id, "story", f"never names {character}, who is given as --character")
    return replace(story, main_character=character, sketch=None)


def _check_story(story: Story, taken: Container[str]) -> None:
    """Refuses now a story that could not be written or searched once it has been annotated."""
    read_story(story.id, Field(write_story(story), story.id))
    if len(story.scenarios) < 2:
        raise DataError(story.id, "story", "has one scenario, and a sketch needs two or more")
    if len(story.scenarios) == 2:
        log.warning(
            "%s has two scenarios, which may give too few distractors without --allow-shortcuts.", story.id
        )
    if story.id in taken or story.id in (*corpus.SPLITS, STAGE):
        raise DataError(story.id, "", "cannot be a folder of that name here; rename it")


async def _annotate_stories(stories: list[Story], runner: JobRunner, done: Annotated) -> None:
    run, settings = runner.run, runner.settings

    async def label(story: Story, model: Model) -> Sketch | str:
        try:
            sketch = await write_sketch(Judge(model, story, settings.judge, settings.seed))
        except PromptTooLongError as error:
            return str(error)
        return _describe_failure(sketch, settings) if isinstance(sketch, str) else sketch

    sketches = await runner.map(STAGE, settings.judge, label, ((story.id, story) for story in stories))
    folders = name_trial_folders((story.id for story in stories), MANIFEST, FAILURES_FILE, STAGE)
    folders |= {file.parent.name: file.parent.name for file in run.path.glob(f"*/{corpus.STORY_FILE}")}
    for story, sketch in zip(stories, sketches, strict=True):
        if isinstance(sketch, str):
            done.failures[story.id] = sketch
            continue
        if story.sketch:
            done.agreements[story.id] = list(measure_agreement(story, story.sketch, sketch))
        content = write_story(story) | {"sketch": {"labels": _credit_model(run), **encode_sketch(sketch)}}
        if not (file := run.path / folders[story.id] / corpus.STORY_FILE).exists():
            write_json(file, content)
        if read_json(file).value == content:
            done.written += 1
        else:
            done.given += 1
            log.warning(
                "%s differs from this annotation, and is kept. Delete it to have it written anew.", file
            )


async def _annotate_chats(chats: Chats, runner: JobRunner, done: Annotated) -> None:
    settings, file = runner.settings, runner.run.path / ANNOTATIONS_FILE

    async def label(exchange: Exchange, model: Model) -> States | str:
        try:
            states = await infer_states(model, exchange, settings, hindsight=True)
        except PromptTooLongError as error:
            return str(error)
        return _describe_failure(f"the {states.first_missing}", settings) if states.first_missing else states

    waiting = [(exchange.chat, exchange) for exchange in chain(*chats.values()) if not exchange.is_annotated]
    inferred = iter(await runner.map(STAGE, settings.judge, label, waiting) if waiting else ())
    credit, annotated = _credit_model(runner.run) if waiting else None, []
    for exchange in _assign_splits(chats, file, settings.annotate.test_every):
        if exchange.is_annotated:
            annotated.append(replace(exchange, labels=exchange.labels or "as given"))
            done.given += 1
        elif isinstance(states := next(inferred), str):
            done.failures[exchange.id] = states
        else:
            labels = f"partly {credit}" if exchange.states else credit
            annotated.append(replace(exchange, states=states, labels=labels))
            done.written += 1
    done.held_out = sum(exchange.split == "test" for exchange in annotated)
    if annotated:
        write_lines_output(file, [exchange.as_json() for exchange in annotated])


def _assign_splits(chats: Chats, file: Path, test_every: int | None) -> Iterator[Exchange]:
    """A chat keeps the split that it has, or had in this directory: a model may be trained on it."""
    earlier = read_chats(file, []).values() if file.exists() else ()
    known = {exchange.text_hash(): exchange.split for exchange in chain(*earlier)}
    for at, chat in enumerate(chats.values()):
        had = (exchange.split or known.get(exchange.text_hash()) for exchange in chat)
        split = next(filter(None, had), "test" if test_every and at % test_every == 1 else "train")
        yield from (replace(exchange, split=split) for exchange in chat)


def _credit_model(run: Run) -> str:
    return f"model-labelled by {run.manifest().stages[STAGE].model.name}"


def _describe_failure(state: str, settings: Settings) -> str:
    return f"{state} failed the schema in {settings.judge.attempts} attempts"
