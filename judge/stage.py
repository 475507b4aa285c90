"""Judges a run's kept items, resuming whatever is there."""

import logging
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import stream
from explore.judge.gate import GateItem, draw_gate_items
from explore.judge.worker import STAGE, JudgeWorker, open_judge_worker
from explore.models.identity import NO_MODEL
from explore.runner.stage import OpenStage, StageSpec, begin_stage, open_stage
from explore.runs.run import Run
from explore.runs.verdicts import Gate, Usage, unjudged
from explore.settings.schema import Settings
from explore.stories.corpus import nothing_usable

log = logging.getLogger(__name__)

_FIXED = (
    "scoring",
    "system_prompt",
    "planted",
    "published_rationales",
    "attempts",
    "repairs",
    "max_tokens",
    "rationales",
    "write_distractors",
)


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
    story_ids, spec = run.story_ids()[: settings.limit], _spec(run, settings, start.afresh)
    if not settings.has_judge:
        with begin_stage(run, spec, NO_MODEL, settings):
            for story_id in story_ids:
                run.save_judgement(unjudged(run.result(story_id)))
        return
    async with open_stage(
        run, spec, partial(open_judge_worker, run.for_workers()), settings, progress
    ) as stage:
        gate = run.gate() or await _run_gate(stage, settings)
        if gate.plants and not gate.passed and not start.override_gate:
            raise GateError(
                "The judge is not clearly better than chance at telling planted faults from sound items. "
                "Use a stronger --judge, or raise judge.planted if the interval is wide. --override-gate "
                "goes on with this one, and marks what it accepts as unverified."
            )
        if judged := set(run.story_ids(STAGE)):
            log.info("Resuming: %d stories are already judged.", len(judged))
        await stage.map(story_ids, partial(JudgeWorker.judge, trusted=gate.passed), judged)
        if not run.story_ids(STAGE):
            raise nothing_usable(run.path, stage.skipped)


def _spec(run: Run, settings: Settings, afresh: bool) -> StageSpec:
    def has_verdicts() -> bool:
        return run.begun_with(STAGE) not in (None, NO_MODEL) and bool(run.story_ids(STAGE))

    fixed = {"seed": settings.seed} | {f"judge.{name}": getattr(settings.judge, name) for name in _FIXED}
    # A reply's key covers everything else that decides it.
    deciding = ("judge.scoring", "judge.system_prompt")
    return StageSpec(
        STAGE, fixed, "judge", has_results=has_verdicts, afresh=afresh, replies_depend_on=deciding
    )


async def _run_gate(stage: OpenStage[JudgeWorker], settings: Settings) -> Gate:
    run, count, seed = stage.run, settings.judge.planted, settings.seed
    drawn = stream(seed, "plants").sample(ids := run.story_ids(), min(count, len(ids)))
    by_story: dict[str, list[GateItem]] = defaultdict(list)
    for item in draw_gate_items([run.result(story_id).story for story_id in drawn], count, seed):
        by_story[item.story.id].append(item)
    task = partial(JudgeWorker.run_gate, items=by_story)
    parts = (await stage.map(list(by_story), task, unit="stories with planted items")).values()
    results = tuple(result for part in parts for result in part.plants)
    run.save_gate(gate := Gate(results, sum((part.usage for part in parts), Usage())))
    return gate
