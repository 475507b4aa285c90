"""Writes new stories into a directory of trials, resuming whatever is there."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import msgspec

from explore.core.errors import DataError, ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.generation.briefs import Briefs, find_weaknesses
from explore.generation.checks import CannotWriteError, NearCopies, fit_threshold, read_planted
from explore.generation.drafts import Draft, Fault, Writer
from explore.judge.claims import PlantedEvidence
from explore.judge.verification import Judge
from explore.models.backends import open_model
from explore.models.identity import name_in_public
from explore.runner.pool import Worker
from explore.runner.stage import (
    OpenStage,
    StageSpec,
    check_executor,
    check_settings,
    open_stage,
    require_own_folder,
)
from explore.runs.manifest import METHOD_KEY
from explore.runs.run import WRITING, Run
from explore.settings.schema import Settings
from explore.stories import corpus
from explore.stories.dyntom import encode_sketch, write_story
from explore.stories.story import Story
from explore.system.files import write_json

log = logging.getLogger(__name__)

# Raise it whenever the same replies would give other stories.
_METHOD = 1
_FIXED = ("system_prompt", "scoring", "attempts", "repairs", "max_tokens")
_TESTED_STORIES = 5
_FIRST_DRAFTS, _DRAFTS_FOR_EACH = 20, 10
CAUSES: dict[Fault, str] = {
    "malformed": "a reply was malformed or cut off in every attempt",
    "static": "a state hardly changes in the sketch",
    "recites": "a scenario recites its sketch",
    "unsupported": "a scenario does not show one of its states",
    "copy": "it is a near copy of another story",
}


@dataclass(frozen=True)
class WritingJob:
    """`stories` give the examples, and `aim` is a search whose target's mistakes the new ones go after."""

    stories: Path
    out: Run
    count: int
    aim: Run | None = None


@dataclass(frozen=True)
class WritingPlan:
    """`real` has every story that a new one may not copy, those of valid and test included."""

    briefs: Briefs
    real: list[Story]
    spec: StageSpec

    @property
    def tested(self) -> list[Story]:
        """The real stories on which the judge's claims are tested."""
        return shuffled(self.briefs.examples, stream(0, "tested"))[:_TESTED_STORIES]


@dataclass
class Written:
    """Counts the drafts up to the last that was needed."""

    passed: int = 0
    dropped: Counter[Fault] = field(default_factory=Counter)
    repaired: Counter[Fault] = field(default_factory=Counter)

    @property
    def drafts(self) -> int:
        return self.passed + self.dropped.total()


@dataclass(frozen=True)
class _WritingWorker(Worker):
    run: Run
    briefs: Briefs

    async def test_judge(self, story_id: str) -> list[PlantedEvidence]:
        story = next(story for story in self.briefs.examples if story.id == story_id)
        with self.asking(self.run, WRITING, f"real {story_id}") as model:
            return await read_planted(Judge(model, story, self.settings.judge, self.settings.seed))

    async def write(self, name: str, threshold: float) -> None:
        with self.asking(self.run, WRITING, name) as model:
            draft = await Writer(model, self.briefs.draw(name), self.settings, threshold).write()
        self.run.store(WRITING, Draft)[name] = draft


async def write_stories(job: WritingJob, settings: Settings, progress: Progress) -> Written:
    """The stories are the first `count` drafts that pass, by number, so no order of work changes them."""
    plan = plan_writing(job, settings)
    opener = partial(_open_worker, job.out.for_workers(), plan.briefs)
    async with open_stage(job.out, plan.spec, opener, settings, progress) as stage:
        tested = [story.id for story in plan.tested]
        planted = await stage.map(tested, _WritingWorker.test_judge, unit="real stories")
        task = partial(_WritingWorker.write, threshold=fit_threshold(list(chain(*planted.values()))))
        editor = _Editor(stage, NearCopies(plan.real), max(job.count, count_written(job.out)))
        while batch := editor.list_next():
            await stage.work(batch, task, lambda *_: editor.take_finished())
    if (written := editor.written).passed < job.count:
        log.warning("Only %d of %d drafts passed, so it stopped short.", written.passed, written.drafts)
    return written


def plan_writing(job: WritingJob, settings: Settings) -> WritingPlan:
    """Refuses all that needs no model to see, and writes nothing."""
    if not settings.has_judge:
        raise ExploreError("Stories need a model to write them. Name one with --judge MODEL.")
    check_executor(settings)
    require_own_folder(job.out, WRITING)
    examples, real = _read_real_stories(job.stories, settings)
    briefs = Briefs(examples, find_weaknesses(job.aim) if job.aim else [], settings.seed)
    fixed = {
        METHOD_KEY: _METHOD,
        "seed": settings.seed,
        **{f"judge.{name}": getattr(settings.judge, name) for name in _FIXED},
        "the examples' hash": _hash(examples),
        "the hash of all real stories": _hash([story.text_hash() for story in real]),
        "the hash of the aim's mistakes": _hash(briefs.weaknesses),
    }
    if has_stories := count_written(job.out) > 0:
        check_settings(job.out, WRITING, fixed)
    return WritingPlan(briefs, real, StageSpec(WRITING, fixed, "judge", has_results=lambda: has_stories))


def count_written(out: Run) -> int:
    return len(list(out.path.glob(f"*/{corpus.STORY_FILE}")))


def name_draft(number: int) -> str:
    return f"written{number}"


class _Editor:
    """Takes the drafts in order as they are finished, and writes out those that pass."""

    def __init__(self, stage: OpenStage[_WritingWorker], known: NearCopies, count: int) -> None:
        self._stage, self._known, self._count = stage, known, count
        self._drafts, self.written = stage.run.store(WRITING, Draft), Written()
        stage.progress.start(count, 0)
        self.take_finished()

    def list_next(self) -> list[str]:
        """Lists as many unwritten drafts as should fill the places left, by the yield so far."""
        passed, drafts = self.written.passed, self.written.drafts
        wanted = math.ceil((self._count - passed) * (drafts + 1) / (passed + 1))
        last = min(drafts + wanted, max(_FIRST_DRAFTS, _DRAFTS_FOR_EACH * self._count))
        return [name for name in map(name_draft, range(drafts + 1, last + 1)) if name not in self._drafts]

    def take_finished(self) -> None:
        written = self.written
        while written.passed < self._count and (draft := self._drafts.get(name_draft(written.drafts + 1))):
            written.repaired.update(draft.repaired)
            if draft.fault or draft.story is None or self._known.has_copy(draft.story):
                written.dropped[draft.fault or "copy"] += 1
            else:
                self._keep(draft.story)
            if not written.passed and written.drafts == _FIRST_DRAFTS:
                causes = (f"in {count}, {CAUSES[fault]}" for fault, count in written.dropped.most_common())
                raise CannotWriteError(
                    f"None of the judge's first {_FIRST_DRAFTS} stories passed: {'; '.join(causes)}. Use a "
                    "stronger --judge, or raise judge.max_tokens or judge.repairs."
                )

    def _keep(self, story: Story) -> None:
        """The hash in its id keeps it apart from other directories' stories. A file that is there stays."""
        assert story.sketch
        file = self._stage.run.path / f"{story.id}-{story.text_hash()[:8]}" / corpus.STORY_FILE
        if not file.exists():
            credited = replace(story, writer=name_in_public(self._stage.pool.identity.source))
            write_json(file, write_story(credited) | {"sketch": encode_sketch(story.sketch)})
        self._known.add(story)
        self.written.passed += 1
        self._stage.progress.finish_one()


@asynccontextmanager
async def _open_worker(
    run: Run, briefs: Briefs, settings: Settings, progress: Progress
) -> AsyncIterator[_WritingWorker]:
    async with open_model(settings.judge) as model:
        yield _WritingWorker([model], settings, progress, run, briefs)


def _read_real_stories(path: Path, settings: Settings) -> tuple[list[Story], list[Story]]:
    """Returns the examples, and then every story that is known, whatever its split."""
    skipped = list[DataError]()
    training = list(corpus.load_sketched_stories(corpus.find_trials(path, ["train"]), skipped))
    if not training:
        raise corpus.nothing_usable_error(path, skipped)
    held_out = corpus.HeldOut([*corpus.find_held_out_folders(path), *map(Path, settings.held_out)])
    held_out.refuse(training)
    if not (examples := list(islice((story for story in training if not story.writer), settings.limit))):
        raise CannotWriteError(f"{path} has only stories that explore wrote. Give real ones, as examples.")
    return examples, [*training, *held_out.stories]


def _hash(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:16]
