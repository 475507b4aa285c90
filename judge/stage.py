"""Tests the judge on planted items, and then judges a run's kept items, resuming whatever is there."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from explore.core.errors import DataError, ExploreError, ModelError, PromptTooLongError
from explore.core.progress import Progress
from explore.core.seeds import shuffled, stream
from explore.judge.claims import Checker, PlantedEvidence, calibrate
from explore.judge.gate import (
    FEWEST_PLANTED,
    GateItem,
    draw_gate_items,
    find_passable_types,
    group_by_telling,
)
from explore.judge.story import JudgingPolicy, Repairer, StoryJudge
from explore.judge.verification import Judge, JudgeInput
from explore.models.backends import open_model
from explore.models.identity import NO_MODEL
from explore.questions.similarity import ParaphraseFilter
from explore.runner.pool import Worker, open_searched
from explore.runner.stage import OpenStage, StageSpec, begin_stage, check_executor, check_settings, open_stage
from explore.runs.manifest import METHOD_KEY
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import GATE_METHOD, Calibration, Gate, GateItemResult, Usage, unjudged
from explore.settings.schema import JudgeSettings, Settings
from explore.stories.corpus import nothing_usable_error
from explore.stories.story import Story

log = logging.getLogger(__name__)

T = TypeVar("T")
_ItemsByStory = dict[str, list[GateItem]]
_CheckerMethod = Callable[[Checker, Sequence[JudgeInput]], Awaitable[list[T]]]

STAGE = "judge"
# Raise it whenever the same replies would give other support, or rationales would be asked for otherwise.
_METHOD = 3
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
_WHY_THE_TARGET = (
    "Repaired items are scored by the model that was searched, which --target can name. To reject such items "
    "instead, set judge.repairs to 0."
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
    opener = partial(_open_worker, run.for_workers())
    async with open_stage(run, spec, opener, settings, progress) as stage:
        # Until the gate has decided a verdict, it takes in the stories that the search has added.
        gate = (run.judged and run.gate()) or await _run_gate(stage, settings, start)
        if gate.plants and not gate.passed and not start.override_gate:
            raise GateError(f"{_explain_failure(gate)} {_OVERRIDE}")
        if judged := set(run.judged):
            log.info("Resuming: %d stories are already judged.", len(judged))
        await stage.map(story_ids, partial(JudgeWorker.judge, gate=gate, start=start), judged)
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
    fixed = {"seed": settings.seed} | {f"judge.{name}": getattr(settings.judge, name) for name in _FIXED}
    fixed[METHOD_KEY] = _METHOD
    has_verdicts = partial(_has_verdicts, run)
    gate = None
    if not start.afresh and has_verdicts():
        check_settings(run, STAGE, fixed)
        gate = run.gate()
    if settings.has_judge:
        check_executor(settings)
        _check_gate(run, gate, settings, start)
    # A reply's key covers everything else that decides it.
    deciding = ("judge.scoring", "judge.system_prompt")
    return StageSpec(
        STAGE, fixed, "judge", has_results=has_verdicts, afresh=start.afresh, replies_depend_on=deciding
    )


def _check_gate(run: Run, stored: Gate | None, settings: Settings, start: Start) -> None:
    """Refuses what no reply of the judge could mend, before any is asked for."""
    if settings.judge.planted and not (stored or start.override_gate):
        plants = _plan_perfect_results(run, settings)
        if not find_passable_types(plants):
            raise ExploreError(f"{_too_few(plants)} {_suggest_more_items(run, settings)} {_OVERRIDE}")


def _has_verdicts(run: Run) -> bool:
    return run.model_of(STAGE) not in (None, NO_MODEL) and bool(run.judged)


def _plan_perfect_results(run: Run, settings: Settings) -> list[GateItemResult]:
    items = draw_gate_items(draw_gate_stories(run, settings)[0], settings.judge.planted, settings.seed)
    return [item.result(True) for item in items]


def _too_few(plants: Sequence[GateItemResult]) -> str:
    return (
        f"Even a perfect judge could not pass the gate on {len(plants)} planted items. A type of question "
        f"needs {FEWEST_PLANTED} of each kind."
    )


def _suggest_more_items(run: Run, settings: Settings) -> str:
    for count in range(max(FEWEST_PLANTED, settings.judge.planted + 1), JudgeSettings().planted + 1):
        if find_passable_types(_plan_perfect_results(run, settings.replace_in("judge", planted=count))):
            return f"Set --planted to {count} or more."
    return (
        f"Search more stories: half of them test the judge, and that half needs {FEWEST_PLANTED} questions. "
        "Or use --judge none, and check the items yourself with `explore review`."
    )


def _explain_failure(gate: Gate) -> str:
    if not find_passable_types(gate.plants):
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


def draw_gate_stories(run: Run, settings: Settings) -> tuple[list[StoryResult], list[StoryResult]]:
    """Draws the stories that test the thresholds, and others that set them. No text is drawn twice."""
    by_text: dict[str, StoryResult] = {}
    for story_id in shuffled(list(run.results), stream(settings.seed, "plants")):
        if len(by_text) == 2 * settings.judge.planted:
            break
        result = run.results[story_id]
        by_text.setdefault(result.story.text_hash(), result)
    drawn = list(by_text.values())
    return drawn[::2], drawn[1::2]


def plant_items(stories: Sequence[StoryResult], settings: Settings) -> _ItemsByStory:
    by_story: _ItemsByStory = defaultdict(list)
    for item in draw_gate_items(stories, settings.judge.planted, settings.seed):
        by_story[item.story.id].append(item)
    return by_story


@dataclass(frozen=True)
class JudgeWorker(Worker):
    """Judges single stories, in any process. Its second model is the target, if there are to be repairs."""

    run: Run

    async def read_planted(self, story_id: str, items: _ItemsByStory) -> tuple[list[PlantedEvidence], Usage]:
        pairs, usage = await self._ask(items[story_id], Checker.read_evidence, Calibration())
        return [PlantedEvidence(i.case.type, i.kind, evidence, i.twin) for i, evidence in pairs], usage

    async def run_gate(self, story_id: str, items: _ItemsByStory, calibration: Calibration) -> Gate:
        pairs, usage = await self._ask(items[story_id], Checker.decide, calibration)
        return Gate(tuple(item.result(item.is_met_by(decision)) for item, decision in pairs), usage)

    async def _ask(
        self, items: Sequence[GateItem], method: _CheckerMethod[T], calibration: Calibration
    ) -> tuple[list[tuple[GateItem, T]], Usage]:
        """Pairs each item with its result. A story that is too long for the judge gives nothing."""
        pairs, usage = list[tuple[GateItem, T]](), Usage()
        for story, own in group_by_telling(items):
            with self._open_judge(story) as judge:
                try:
                    results = await method(Checker(judge, calibration), [item.case for item in own])
                except PromptTooLongError:
                    return [], usage + judge.usage
            pairs += zip(own, results, strict=True)
            usage += judge.usage
        return pairs, usage

    async def judge(self, story_id: str, gate: Gate, start: Start) -> DataError | None:
        """A story that is too long for the judge comes back as that reason."""
        result, limits = self.run.results[story_id], self.settings.search.limits
        explained = self.settings.explained_share(result.target_is_tuned), self.settings.explained_published
        policy = JudgingPolicy(gate, start.override_gate, *explained)
        with (
            self._open_judge(result.story) as judge,
            self.run.replies(f"{STAGE}/repairs", story_id) as replies,
            self.run.replies("search", story_id) as searched,
        ):
            repairer = None
            if self.settings.judge.repairs:
                target, paraphrases = self.cached(replies, 1), ParaphraseFilter(result.story)
                repairer = Repairer(target, judge.context, limits, paraphrases, searched)
            try:
                self.run.judged[story_id] = await StoryJudge(judge, repairer, policy).judge_items(result.kept)
            except PromptTooLongError as error:
                return DataError("", "", f"{story_id}: {error}")
        return None

    @contextmanager
    def _open_judge(self, story: Story) -> Iterator[Judge]:
        with self.asking(self.run, STAGE, story.id) as model:
            yield Judge(model, story, self.settings.judge, self.settings.seed)


@asynccontextmanager
async def _open_worker(run: Run, settings: Settings, progress: Progress) -> AsyncIterator[JudgeWorker]:
    """The target is opened now, so that a missing one stops the stage before the first repair."""
    async with AsyncExitStack() as stack:
        models = [await stack.enter_async_context(open_model(settings.judge))]
        if settings.judge.repairs:
            try:
                models.append(await stack.enter_async_context(open_searched(run, settings)))
            except ModelError as error:
                raise ModelError(f"{error} {_WHY_THE_TARGET}") from None
        yield JudgeWorker(models, settings, progress, run)


async def _run_gate(stage: OpenStage[JudgeWorker], settings: Settings, start: Start) -> Gate:
    calibration, usage = Calibration(), Usage()
    tested, others = draw_gate_stories(stage.run, settings)
    if others and settings.judge.doubtful < 1:
        items = plant_items(others, settings)
        read = partial(JudgeWorker.read_planted, items=items)
        readings = (await stage.map(list(items), read, unit="stories that set thresholds")).values()
        _warn_of_too_long([bool(own) for own, _ in readings], "set its thresholds")
        calibration = calibrate((item for own, _ in readings for item in own), settings.judge.doubtful)
        usage = sum((used for _, used in readings), usage)
    items = plant_items(tested, settings)
    test = partial(JudgeWorker.run_gate, items=items, calibration=calibration)
    parts = (await stage.map(list(items), test, unit="stories with planted items")).values()
    results = tuple(result for part in parts for result in part.plants)
    _warn_of_too_long([bool(part.plants) for part in parts], "test the judge")
    if tested and not results and not start.override_gate:
        raise GateError(
            "The judge could not be tested. Every story with planted items is too long for it. Raise "
            f"judge.planted to draw more stories, or give the judge a longer context. {_OVERRIDE}"
        )
    gate = Gate(results, sum((part.usage for part in parts), usage), calibration, GATE_METHOD)
    stage.run.save_gate(gate)
    return gate


def _warn_of_too_long(were_read: Sequence[bool], purpose: str) -> None:
    if unread := were_read.count(False):
        log.warning(
            "%d of the %d stories that were to %s are too long for it.", unread, len(were_read), purpose
        )
