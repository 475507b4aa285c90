"""Judges a run's kept items, resuming whatever is there."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.judge.claims import calibrate
from explore.judge.gate import FEWEST_PLANTED, GateItem, draw_gate_items, passable_types
from explore.judge.story import JudgingPolicy
from explore.judge.worker import STAGE, JudgeWorker, open_judge_worker
from explore.models.identity import NO_MODEL
from explore.runner.resume import check_settings
from explore.runner.stage import OpenStage, StageSpec, begin_stage, check_executor, open_stage
from explore.runs.manifest import METHOD_KEY
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import GATE_METHOD, Calibration, Gate, GateItemResult, Usage, unjudged
from explore.settings.schema import JudgeSettings, Settings
from explore.stories.corpus import nothing_usable_error

log = logging.getLogger(__name__)

# Raise it whenever the same replies would give other support, since a gate's thresholds then mean nothing.
_METHOD = 2
_FIXED = (
    "scoring",
    "system_prompt",
    "planted",
    "doubtful",
    "published",
    "published_rationales",
    "attempts",
    "repairs",
    "max_tokens",
    "rationales",
    "write_distractors",
    "other_characters",
)
_OVERRIDE = (
    "--override-gate goes on all the same: what the judge accepts is marked as unverified, and what it "
    "rejects is removed."
)


class GateError(ExploreError):
    """The judge did not pass its test on the planted items."""


@dataclass(frozen=True)
class Start:
    override_gate: bool = False
    afresh: bool = False


async def judge_run(run: Run, settings: Settings, start: Start, progress: Progress) -> None:
    spec = check_judging(run, settings, start)
    story_ids = list(run.results)[: settings.limit]
    if not settings.has_judge:
        with begin_stage(run, spec, NO_MODEL, settings):
            for story_id in story_ids:
                run.judged[story_id] = unjudged(run.results[story_id])
        return
    async with open_stage(
        run, spec, partial(open_judge_worker, run.for_workers()), settings, progress
    ) as stage:
        # Until it has decided a verdict, it takes in the stories that the search has added.
        gate = (run.judged and run.gate()) or await _run_gate(stage, settings, start)
        if gate.plants and not gate.passed and not start.override_gate:
            raise GateError(f"{_failure(gate)} {_OVERRIDE}")
        if judged := set(run.judged):
            log.info("Resuming: %d stories are already judged.", len(judged))
        policy = JudgingPolicy(gate, start.override_gate, settings.explained_share)
        await stage.map(story_ids, partial(JudgeWorker.judge, policy=policy), judged)
        if not run.judged:
            raise nothing_usable_error(run.path, stage.skipped)


def check_judging(run: Run, settings: Settings, start: Start) -> StageSpec:
    """Refuses all that needs no judge to see, and writes nothing."""
    if run.kind.is_proved:
        run.require_proved_to_be_finished()
        raise ExploreError(
            f"The tracker has proved the answers of {run.path}. It is ready for `explore train`."
        )
    if not run.status().finished:
        log.warning(
            "The search has not finished. Judge again once it has, to cover the other stories, and with "
            "--afresh to draw the gate from them too."
        )
    spec = _spec(run, settings, start.afresh)
    if not start.afresh and spec.has_results():
        check_settings(run, STAGE, spec.fixed)
    if settings.has_judge:
        check_executor(settings)
        _check_gate(run, settings, start)
    return spec


def _check_gate(run: Run, settings: Settings, start: Start) -> None:
    """Refuses what no reply of the judge could mend, before any is asked for."""
    has_stored_gate = not start.afresh and _has_verdicts(run) and run.gate()
    if settings.judge.planted and not (has_stored_gate or start.override_gate):
        plants = _planned(run, settings)
        if not passable_types(plants):
            raise ExploreError(f"{_too_few(plants)} {_more_items(run, settings)} {_OVERRIDE}")


def _planned(run: Run, settings: Settings) -> list[GateItemResult]:
    by_story = planted_items(gate_stories(run, settings)[0], settings)
    return [item.result(True) for items in by_story.values() for item in items]


def _too_few(plants: Sequence[GateItemResult]) -> str:
    return (
        f"Even a perfect judge could not pass the gate on {len(plants)} planted items. A type of question "
        f"needs {FEWEST_PLANTED} of each kind."
    )


def _more_items(run: Run, settings: Settings) -> str:
    for count in range(max(FEWEST_PLANTED, settings.judge.planted + 1), JudgeSettings().planted + 1):
        if passable_types(_planned(run, settings.replace_in("judge", planted=count))):
            return f"Set --planted to {count} or more."
    return (
        f"Search more stories: half of them test the judge, and that half needs {FEWEST_PLANTED} questions. "
        "Or use --judge none, and check the items yourself with `explore review`."
    )


def _failure(gate: Gate) -> str:
    if not passable_types(gate.plants):
        return f"{_too_few(gate.plants)} The other stories are too long for it, so give it a longer context."
    if not gate.beats_chance:
        return (
            "The judge is not clearly better than chance at telling planted faults from sound items. "
            "Use a stronger --judge, or raise judge.planted if the interval is wide."
        )
    alarms, controls = gate.false_alarms
    return (
        f"The judge ruled against {alarms} of {controls} sound items, and must stay clear of a third. "
        "Use a stronger --judge."
    )


def _has_verdicts(run: Run) -> bool:
    return run.model_of(STAGE) not in (None, NO_MODEL) and bool(run.judged)


def _spec(run: Run, settings: Settings, afresh: bool) -> StageSpec:
    fixed = {"seed": settings.seed} | {f"judge.{name}": getattr(settings.judge, name) for name in _FIXED}
    fixed[METHOD_KEY] = _METHOD
    # A reply's key covers everything else that decides it.
    deciding = ("judge.scoring", "judge.system_prompt")
    return StageSpec(
        STAGE,
        fixed,
        "judge",
        has_results=partial(_has_verdicts, run),
        afresh=afresh,
        replies_depend_on=deciding,
    )


def gate_stories(run: Run, settings: Settings) -> tuple[list[StoryResult], list[StoryResult]]:
    """The stories that test the thresholds, and the others that set them. No text is drawn twice."""
    by_text: dict[str, StoryResult] = {}
    for story_id in shuffled(list(run.results), stream(settings.seed, "plants")):
        if len(by_text) == 2 * settings.judge.planted:
            break
        result = run.results[story_id]
        by_text.setdefault(result.story.text_hash(), result)
    drawn = list(by_text.values())
    return drawn[::2], drawn[1::2]


async def _run_gate(stage: OpenStage[JudgeWorker], settings: Settings, start: Start) -> Gate:
    run, calibration, usage = stage.run, Calibration(), Usage()
    tested, others = gate_stories(run, settings)
    if others and settings.judge.doubtful < 1:
        calibration, usage = await _calibrate(stage, others, settings)
    items = planted_items(tested, settings)
    task = partial(JudgeWorker.run_gate, items=items, calibration=calibration)
    parts = (await stage.map(list(items), task, unit="stories with planted items")).values()
    results = tuple(result for part in parts for result in part.plants)
    _warn_of_too_long([bool(part.plants) for part in parts], "test the judge")
    if tested and not results and not start.override_gate:
        raise GateError(
            "The judge could not be tested. Every story with planted items is too long for it. Raise "
            f"judge.planted to draw more stories, or give the judge a longer context. {_OVERRIDE}"
        )
    gate = Gate(results, sum((part.usage for part in parts), usage), calibration, GATE_METHOD)
    run.save_gate(gate)
    return gate


async def _calibrate(
    stage: OpenStage[JudgeWorker], stories: Sequence[StoryResult], settings: Settings
) -> tuple[Calibration, Usage]:
    items = planted_items(stories, settings)
    task = partial(JudgeWorker.read_planted, items=items)
    parts = (await stage.map(list(items), task, unit="stories that set thresholds")).values()
    _warn_of_too_long([bool(found) for found, _ in parts], "set its thresholds")
    calibration = calibrate((each for found, _ in parts for each in found), settings.judge.doubtful)
    return calibration, sum((usage for _, usage in parts), Usage())


def _warn_of_too_long(were_read: Sequence[bool], purpose: str) -> None:
    if unread := were_read.count(False):
        log.warning(
            "%d of the %d stories that were to %s are too long for it.", unread, len(were_read), purpose
        )


def planted_items(stories: Sequence[StoryResult], settings: Settings) -> dict[str, list[GateItem]]:
    by_story: dict[str, list[GateItem]] = defaultdict(list)
    for item in draw_gate_items(stories, settings.judge.planted, settings.seed):
        by_story[item.story.id].append(item)
    return by_story
