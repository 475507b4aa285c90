"""The public Python functions. `explore` itself exports them."""

import asyncio
import json
import os
from collections.abc import Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from explore.config.loading import continued_settings, load_settings, whole_settings
from explore.core.progress import Progress
from explore.export.formats import item_rows
from explore.infer import stage as inference
from explore.infer.scoring import score_files
from explore.infer.workflows import WORKFLOWS
from explore.judge.stage import Start, judge_run
from explore.models.backends import settled
from explore.reports.report import build_report
from explore.rounds.record import searched_run
from explore.runs.run import Run
from explore.search.stage import SearchJob, default_run, search_corpus
from explore.stories.corpus import EXAMPLES

T = TypeVar("T")
Place = str | os.PathLike[str]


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


def open_run(path: Place) -> Results:
    """A run that a search or the command line made, finished or not."""
    return Results(Run.open(Path(path)).path.absolute())


def search_stories(
    stories: Place | None = None,
    *,
    budget: int | None = None,
    keep: int | None = None,
    strategy: str | None = None,
    target: Place | None = None,
    scoring: str | None = None,
    run: Place | None = None,
    config: Place | None = None,
    seed: int | None = None,
    limit: int | None = None,
    after: Place | None = None,
    columns: Mapping[str, str] | None = None,
) -> Results:
    """Does what `explore search` does with these flags. Call it again to resume."""
    flags: dict[str, object] = {"search.budget": budget, "search.keep": keep, "search.strategy": strategy}
    flags |= {"target.model": _named(target), "target.scoring": scoring}
    flags |= {"seed": seed, "limit": limit, "columns": columns}
    given = load_settings(_named(config), flags)
    source = SearchJob(
        EXAMPLES if stories is None else Path(stories), Run.open(Path(after)) if after else None
    )

    async def search() -> Path:
        settings = given.model_copy(update={"target": await settled(given.target, scoring is not None)})
        directory = Run(Path(run or default_run(source, settings)))
        await search_corpus(source, settings, directory, Progress())
        return directory.path

    return open_run(_wait_for(search()))


def judge_items(
    run: Place,
    *,
    judge: Place | None = None,
    target: Place | None = None,
    planted: int | None = None,
    override_gate: bool = False,
    config: Place | None = None,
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
    settings = continued_settings(directory.settings_for("judge"), _named(config), flags)
    _wait_for(judge_run(directory, settings, Start(override_gate), Progress()))
    return open_run(run)


def answer_questions(
    test: Place | None = None,
    *,
    model: Place | None = None,
    out: Place = "test.json",
    workflow: str | None = None,
    scoring: str | None = None,
    columns: Mapping[str, str] | None = None,
    run: Place | None = None,
    config: Place | None = None,
    limit: int | None = None,
) -> dict[str, dict[str, str]]:
    """Does what `explore infer` does with these flags, and returns what it writes."""
    flags = {"target.model": _named(model), "target.scoring": scoring, "infer.workflow": workflow}
    given = whole_settings(_named(config), {**flags, "columns": columns, "limit": limit})
    job = inference.InferJob(Path(test or EXAMPLES), Path(out), Run(Path(run)) if run else None)

    async def answer() -> inference.Answers:
        models = {"target": await settled(given.target, scoring is not None)}
        if WORKFLOWS[given.infer.workflow].writes_traces and given.uses_verifier:
            models["verifier"] = await settled(given.verifier, keep_scoring=True)
        return await inference.answer_questions(job, given.model_copy(update=models), Progress())

    answers = _wait_for(answer())
    answers.check(job.out)
    return answers.predictions


def score_answers(
    predictions: Place,
    answers: Place | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    partial: bool = False,
) -> dict[str, Any]:
    """What `explore score --json` prints."""
    names = load_settings(None, {"columns": columns}).columns
    [card], _ = score_files([Path(predictions)], Path(answers or EXAMPLES), names, partial)
    figures: dict[str, Any] = json.loads(json.dumps(asdict(card)))
    return figures


def _named(place: Place | None) -> str | None:
    return os.fspath(place) if place else None


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """On a thread with a loop of its own, since a notebook's is running already. An interrupt cancels it."""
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
