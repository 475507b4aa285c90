"""Judges a run's kept items, resuming whatever is there."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from explore.crews.crew import Crew, open_crew
from explore.errors import DataError, ExploreError
from explore.judge.plants import Plant, draw_plants
from explore.judge.worker import STAGE, Bench, open_bench
from explore.models.identity import NO_MODEL, Identity
from explore.progress import Progress
from explore.runs.manifest import Stage
from explore.runs.run import Run
from explore.runs.verdicts import Gate, Usage, unjudged
from explore.seeds import stream
from explore.settings import Settings
from explore.stories.corpus import nothing_usable, skip

log = logging.getLogger(__name__)

_FIXED = ("scoring", "system_prompt", "planted", "attempts", "repairs", "max_tokens", "rationales")


class GateError(ExploreError):
    """The judge did not do clearly better than chance on the planted items."""


@dataclass(frozen=True)
class Start:
    override_gate: bool = False
    afresh: bool = False


async def judge_run(run: Run, settings: Settings, start: Start, progress: Progress) -> None:
    if run.is_of_worlds():
        run.check_worlds_finished()
        raise ExploreError(
            f"The tracker has proved the answers of {run.path}. It is ready for `explore train`."
        )
    if not run.status().finished:
        log.warning("The search has not finished. Judge again once it has, to cover the other stories.")
    story_ids = run.story_ids()[: settings.limit]
    if not settings.has_judge:
        with _begun(run, settings, NO_MODEL, start), run.working(STAGE):
            for story_id in story_ids:
                run.save_judgement(unjudged(run.result(story_id)))
        return
    async with open_crew(partial(open_bench, run.for_workers()), settings, progress) as crew:
        judging = _Judging(run, settings, crew, progress)
        with _begun(run, settings, crew.identity, start), run.working(STAGE, judging.skipped):
            gate = run.gate() or await judging.try_judge()
            if gate.plants and not gate.passed and not start.override_gate:
                raise GateError(
                    "The judge is not clearly better than chance at telling planted faults from sound items. "
                    "Use a stronger --judge, or raise judge.planted if the interval is wide. --override-gate "
                    "goes on with this one, and marks what it accepts as unverified."
                )
            await judging.judge_all(story_ids, gate.passed)


@contextmanager
def _begun(run: Run, settings: Settings, judge: Identity, start: Start) -> Iterator[None]:
    fixed: dict[str, Any] = {"seed": settings.seed}
    fixed |= {f"judge.{name}": getattr(settings.judge, name) for name in (*_FIXED, "write_distractors")}
    with run.locked():
        before = run.manifest().stages.get(STAGE)
        differs = before is not None and (before.fixed != fixed or not before.model.is_surely(judge))
        # Trying another judge needs no flag while there is no verdict to lose.
        has_verdicts = before is not None and before.model != NO_MODEL and bool(run.story_ids(STAGE))
        if start.afresh or (differs and not has_verdicts):
            run.set_aside(STAGE, keep_replies=before is not None and _is_same_judge(before, fixed, judge))
        run.begin(STAGE, settings.model_dump(mode="json"), fixed, judge)
        yield


def _is_same_judge(before: Stage, fixed: dict[str, Any], judge: Identity) -> bool:
    """A reply's key covers everything else that decides it."""
    names = ("judge.scoring", "judge.system_prompt")
    return before.model.is_surely(judge) and all(before.fixed[name] == fixed[name] for name in names)


@dataclass
class _Judging:
    run: Run
    settings: Settings
    crew: Crew[Bench]
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    async def try_judge(self) -> Gate:
        count, seed, ids = self.settings.judge.planted, self.settings.seed, self.run.story_ids()
        drawn = stream(seed, "plants").sample(ids, min(count, len(ids)))
        plants = draw_plants([self.run.result(story_id).story for story_id in drawn], count, seed)
        by_story: dict[str, list[Plant]] = defaultdict(list)
        for plant in plants:
            by_story[plant.story.id].append(plant)
        self.progress.start(len(by_story), 0, "stories with planted items")
        task = partial(Bench.try_on, plants=by_story)
        found = await self.crew.results(list(by_story), task, self.run.unchecked(STAGE))
        results = tuple(result for story_id in by_story for result in found[story_id].plants)
        gate = Gate(results, sum((part.usage for part in found.values()), Usage()))
        self.run.save_gate(gate)
        return gate

    async def judge_all(self, story_ids: Sequence[str], trusted: bool) -> None:
        judged = set(self.run.story_ids(STAGE))
        waiting = [story_id for story_id in story_ids if story_id not in judged]
        if judged:
            log.info("Resuming: %d stories are already judged.", len(judged))
        self.progress.start(len(story_ids), len(story_ids) - len(waiting))

        def take(_: str, error: DataError | None) -> None:
            if error:
                skip(error, self.skipped)
            self.progress.finish_one()

        await self.crew.work(waiting, partial(Bench.judge, trusted=trusted), take, self.run.unchecked(STAGE))
        if not self.run.story_ids(STAGE):
            raise nothing_usable(self.run.path, self.skipped)
