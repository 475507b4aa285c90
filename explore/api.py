"""The public Python functions, which `explore` exports, and the steps that commands share with them."""

import asyncio
import json
import logging
import os
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError, ModelError
from explore.core.progress import Progress
from explore.export.formats import item_rows
from explore.infer import stage as inference
from explore.infer.scoring import score_files
from explore.infer.workflows import WORKFLOWS
from explore.judge.stage import Start, judge_run
from explore.models.backends import is_served, resolve_model
from explore.reports.report import build_report
from explore.rounds.record import searched_run
from explore.runs.run import Run
from explore.search.stage import SearchJob, default_run, search_corpus
from explore.settings.schema import Settings
from explore.stories.corpus import EXAMPLES
from explore.stories.task import task_at
from explore.train.base_model import load_base

log = logging.getLogger(__name__)

T = TypeVar("T")
PathOrName = str | os.PathLike[str]


@dataclass(frozen=True)
class Results:
    """A run directory, read afresh at each call. `open_run` makes one."""

    path: Path

    def items(self) -> list[dict[str, Any]]:
        """The kept items, as `explore export --format items` writes them."""
        return list(item_rows(searched_run(Run.open(self.path))))

    def report(self) -> dict[str, Any]:
        """What `explore report --json` prints."""
        report: dict[str, Any] = json.loads(json.dumps(build_report(Run.open(self.path)).as_json()))
        return report


def open_run(path: PathOrName) -> Results:
    """A run that a search or the command line made, finished or not."""
    return Results(Run.open(Path(path)).path.absolute())


def search_stories(
    stories: PathOrName | None = None,
    *,
    budget: int | None = None,
    keep: int | None = None,
    strategy: str | None = None,
    target: PathOrName | None = None,
    scoring: str | None = None,
    run: PathOrName | None = None,
    config: PathOrName | None = None,
    seed: int | None = None,
    limit: int | None = None,
    after: PathOrName | None = None,
    columns: Mapping[str, str] | None = None,
) -> Results:
    """Does what `explore search` does with these flags. Call it again to resume."""
    flags: dict[str, object] = {"search.budget": budget, "search.keep": keep, "search.strategy": strategy}
    flags |= {"target.model": _named(target), "target.scoring": scoring}
    flags |= {"seed": seed, "limit": limit, "columns": columns}
    job = SearchJob(find_stories(stories), Run.open(Path(after)) if after else None)
    settings, directory = _wait_for(prepare_search(job, run, _named(config), flags))
    _wait_for(search_corpus(job, settings, directory, Progress()))
    return open_run(directory.path)


def judge_items(
    run: PathOrName,
    *,
    judge: PathOrName | None = None,
    target: PathOrName | None = None,
    planted: int | None = None,
    override_gate: bool = False,
    config: PathOrName | None = None,
    limit: int | None = None,
    write_distractors: int | None = None,
) -> Results:
    """Does what `explore judge` does with these flags. Call it again to resume."""
    directory = Run.open(Path(run))
    flags = {
        "judge.model": _named(judge),
        "target.model": _named(target),
        "judge.planted": planted,
        "judge.write_distractors": write_distractors,
        "limit": limit,
    }
    settings = prepare_judging(directory, _named(config), flags)
    _wait_for(judge_run(directory, settings, Start(override_gate), Progress()))
    return open_run(run)


def answer_questions(
    test: PathOrName | None = None,
    *,
    model: PathOrName | None = None,
    out: PathOrName = "test.json",
    workflow: str | None = None,
    scoring: str | None = None,
    columns: Mapping[str, str] | None = None,
    run: PathOrName | None = None,
    config: PathOrName | None = None,
    limit: int | None = None,
) -> dict[str, dict[str, str]]:
    """Does what `explore infer` does with these flags, and returns what it writes."""
    flags = {"target.model": _named(model), "target.scoring": scoring, "infer.workflow": workflow}
    job = inference.InferJob(find_stories(test), Path(out), Run(Path(run)) if run else None)
    settings = _wait_for(prepare_inference(_named(config), {**flags, "columns": columns, "limit": limit}))
    answers = _wait_for(inference.answer_questions(job, settings, Progress()))
    answers.check(job.out)
    return answers.predictions


def score_answers(
    predictions: PathOrName,
    answers: PathOrName | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    partial: bool = False,
) -> dict[str, Any]:
    """What `explore score --json` prints."""
    names = load_settings(None, {"columns": columns}).columns
    [card], _ = score_files([Path(predictions)], find_stories(answers), names, partial)
    figures: dict[str, Any] = json.loads(json.dumps(asdict(card)))
    return figures


def find_stories(place: PathOrName | None) -> Path:
    """Given nothing, finds the bundled stories. Given the task's folder, finds its workspace."""
    if place is None:
        log.info("Using the bundled stories, which are model-written.")
        return EXAMPLES
    return task.workspace if (task := task_at(Path(place))) else Path(place)


async def prepare_search(
    job: SearchJob, run: PathOrName | None, config: str | None, flags: Flags, is_dry_run: bool = False
) -> tuple[Settings, Run]:
    settings = load_settings(config, flags)
    try:
        settings = await resolve_target(settings, flags)
    except ModelError as error:
        if not is_dry_run:  # That needs the server only to find a run that has begun.
            raise
        log.warning("The search itself would stop: %s", error)
    return settings, Run(Path(run or default_run(job, settings)))


def prepare_judging(run: Run, config: str | None, flags: Flags) -> Settings:
    settings = load_settings(config, flags, recorded=run.settings_for("judge"))
    if not settings.has_judge:
        log.warning("There is no judge, so the answers stand unchecked. Name one with --judge MODEL.")
    return settings


async def prepare_inference(config: str | None, flags: Flags) -> Settings:
    settings = load_settings(config, flags, whole=True)
    if not WORKFLOWS[settings.infer.workflow].writes_traces:
        if flags.get("verifier.model") or flags.get("infer.rule"):
            raise ExploreError("--verifier and --rule need --workflow best-of-n.")
    elif settings.uses_verifier:
        _check_verifier(settings.verifier.model)
        settings = settings.replace(verifier=await resolve_model(settings.verifier, keep_scoring=True))
    return await resolve_target(settings, flags)


async def resolve_target(settings: Settings, flags: Flags) -> Settings:
    """A fine-tune of ours is scored as it was tuned, unless a flag says otherwise."""
    return settings.replace(
        target=await resolve_model(settings.target, flags.get("target.scoring") is not None)
    )


def _check_verifier(model: str | None) -> None:
    """The verifier is used only after all the sampling, so a wrong name is looked for now."""
    if model is None:
        raise ExploreError(
            "best-of-n needs --verifier MODEL, which `explore verifier train` makes, or --rule majority."
        )
    if not is_served(model):
        try:
            load_base(model)
        except ModelError:
            raise ModelError(f"--verifier {model} is no model's folder, hub name or URL.") from None


def _named(place: PathOrName | None) -> str | None:
    return os.fspath(place) if place else None


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Runs it on a thread of its own, since a notebook's loop is running already. An interrupt cancels it."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    task = loop.create_task(work)

    def finish() -> T:
        with runner:
            return loop.run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(finish).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # It may have just ended.
                loop.call_soon_threadsafe(task.cancel)
            raise
