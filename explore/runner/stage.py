"""Takes every stage through its life cycle, and refuses to resume one with other settings or weights.

A stage finds its run, checks its settings, opens its workers, locks the run, records its start, does the
stories that are left, and keeps its status.
"""

import hashlib
import json
import logging
import shutil
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Generic

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.models.backends import find_model_name, recognise
from explore.models.identity import Identity, style_of
from explore.runner.pool import Opener, R, Role, Task, W, WorkerPool, make_local_pool, with_begun_style
from explore.runner.ray_pool import check_ray, ray_pool
from explore.runs.manifest import METHOD_KEY, RunKind, StageRecord, describe_changes, write_manifest
from explore.runs.run import FOLLOWING_STAGES, Run
from explore.settings.schema import ROUTE, STYLE, ModelSettings, Settings, non_default
from explore.system.files import find_unused_path, name_in_errors, remove_drafts, write_record

log = logging.getLogger(__name__)

RUNS = Path("runs")


@dataclass(frozen=True)
class StageSpec:
    """`name` is the stage's folder in the run, and `fixed` holds what a resume may not change."""

    name: str
    fixed: dict[str, Any]
    role: Role = "target"
    # What run.json gives as its settings, where that is not just the settings.
    recorded: dict[str, Any] | None = None
    # Until it has results to lose, other settings or weights start it again and are not refused.
    has_results: Callable[[], bool] = lambda: True
    afresh: bool = False
    # A new start keeps the replies if the model is the same, and so are these of `fixed`.
    replies_depend_on: Sequence[str] = ()
    # Every model gets a folder of its own: NAME1, NAME2 and so on.
    per_model: bool = False
    keeps_status: bool = True
    # What a search makes of the run.
    kind: RunKind | None = None


@dataclass(frozen=True)
class OpenStage(Generic[W]):
    run: Run
    name: str
    pool: WorkerPool[W]
    progress: Progress
    skipped: list[DataError] = field(default_factory=list)

    async def map(
        self, stories: Sequence[str], task: Task[W, R], done: Container[str] = (), unit: str = "stories"
    ) -> dict[str, R]:
        """Returns the results of the stories not `done`, in order. A `DataError` result skips its story."""
        waiting, results = [story for story in stories if story not in done], dict[str, R]()

        def take(story: str, result: R) -> None:
            results[story] = result
            if isinstance(result, DataError):
                skip(result, self.skipped)
            self.progress.finish_one()

        self.progress.start(len(stories), len(stories) - len(waiting), unit)
        await self.work(waiting, task, take)
        return {story: results[story] for story in waiting}

    async def work(self, stories: Sequence[str], task: Task[W, R], take: Callable[[str, R], None]) -> None:
        """Leaves the counting of progress to the stage. `take` gets each result as it comes."""
        await self.pool.work(stories, task, take, self.run.unchecked(self.name))


@asynccontextmanager
async def open_stage(
    place: Run | Path, spec: StageSpec, opener: Opener[W], settings: Settings, progress: Progress
) -> AsyncIterator[OpenStage[W]]:
    """Given a path, the run is the first of PATH-1, PATH-2 and so on that holds no other weights' replies."""
    begun = await _find_begun_model(place, spec, settings)
    opened = with_begun_style(settings, spec.role, begun)
    check_executor(settings)
    async with AsyncExitStack() as stack:
        if settings.executor == "ray":
            pool = await stack.enter_async_context(ray_pool(opener, opened, progress, spec.role, begun))
        else:
            worker = await stack.enter_async_context(opener(opened, progress))
            await recognise(worker.models[0], begun)
            pool = await make_local_pool(worker)
        if isinstance(place, Run) and spec.per_model:
            stack.enter_context(place.locked())
        run, name = _choose_place(place, spec, pool.identity)
        stage = OpenStage(run, name, pool, progress)
        with begin_stage(run, replace(spec, name=name), pool.identity, settings, stage.skipped):
            yield stage


@contextmanager
def begin_stage(
    run: Run, spec: StageSpec, model: Identity, settings: Settings, skipped: Sequence[DataError] = ()
) -> Iterator[None]:
    """Begins a stage with or without workers. It is finished once the block has ended without an error."""
    run.require_run_or_empty_folder()  # Before the lock makes a folder of it.
    with run.locked():
        if will_restart(run, spec, model):
            names = spec.replies_depend_on
            set_aside(run, spec.name, keep_replies=bool(names) and _began_alike(run, spec, model, names))
        record_start(run, spec, model, settings)
        with run.working(spec.name, skipped) if spec.keeps_status else nullcontext():
            yield
        remove_drafts(run.path / spec.name)


def record_start(run: Run, spec: StageSpec, model: Identity, settings: Settings) -> None:
    """Records how the stage is run, or refuses to resume it with other settings or weights."""
    if before := check_settings(run, spec.name, spec.fixed):
        run.unchecked(spec.name).set_aside()
        check_model(run, spec.name, model)
        if (day := style_of(model).date) and not style_of(before.model).date:
            log.warning(
                "%s has no record of the date that its chat template printed. From now on it is %s.",
                run.path,
                day,
            )
    record = StageRecord.started(spec.recorded or settings.model_dump(mode="json"), spec.fixed, model, before)
    manifest = run.manifest()
    kind = spec.kind.name if spec.kind else manifest.kind
    write_manifest(run.path, replace(manifest, kind=kind, stages=manifest.stages | {spec.name: record}))


def will_restart(run: Run, spec: StageSpec, model: Identity) -> bool:
    """Tells whether beginning the stage moves its earlier files aside."""
    differs = run.stage(spec.name) is not None and not _began_alike(run, spec, model)
    return spec.afresh or (differs and not spec.has_results())


def _began_alike(run: Run, spec: StageSpec, model: Identity, names: Sequence[str] = ()) -> bool:
    """Tells whether the stage began with this model and these of its fixed values, or all of them."""
    if (before := run.stage(spec.name)) is None or not before.model.is_same_model(model):
        return False
    return (
        all(before.fixed[name] == spec.fixed[name] for name in names) if names else before.fixed == spec.fixed
    )


def check_executor(settings: Settings) -> None:
    if settings.executor == "ray":
        if settings.token_limit:
            raise ExploreError("--token-limit counts one process's tokens. Leave out it or --executor ray.")
        check_ray()


async def _find_begun_model(place: Run | Path, spec: StageSpec, settings: Settings) -> Identity | None:
    """Finds the model as an earlier start opened it, so that it gets the same precision and style."""
    model = getattr(settings, spec.role)
    if isinstance(place, Path) or spec.per_model:
        models = (run.model_of(name) for run, name in _numbered_places(place, spec.name))
        return await find_namesake(model, takewhile(bool, models))
    begun = None if spec.afresh else place.model_of(spec.name)
    return begun if spec.has_results() else await find_namesake(model, [begun])


def _choose_place(place: Run | Path, spec: StageSpec, model: Identity) -> tuple[Run, str]:
    """Chooses the run and the stage's name. It takes the first numbered place without other replies."""
    if isinstance(place, Run) and not spec.per_model:
        return place, spec.name
    for run, name in _numbered_places(place, spec.name):
        if run.stage(name) is None or _began_alike(run, replace(spec, name=name), model):
            break
        with suppress(ExploreError), run.locked():  # Its server may have changed before its last start ended.
            run.unchecked(name).set_aside()
    return run, name


def _numbered_places(place: Run | Path, stage: str) -> Iterator[tuple[Run, str]]:
    for number in count(1):
        if isinstance(place, Run):
            yield place, f"{stage}{number}"
        else:
            yield Run(Path(f"{place}-{number}")), stage


def default_path(kind: str, model: ModelSettings, fixed: Mapping[str, Any], *key: object) -> Path:
    """Names a run after its command. Defaults are left out, so that adding a setting renames no run."""
    named = (model.model, model.weights, model.served_name, model.scoring, model.system_prompt)
    style = [(name, value) for name in (*STYLE, *ROUTE) if (value := getattr(model, name)) is not None]
    text = json.dumps([*named, non_default(fixed), *key, *style], sort_keys=True, default=str)
    return RUNS / f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


async def find_namesake(settings: ModelSettings, earlier: Iterable[Identity | None]) -> Identity | None:
    """Finds the first of the `earlier` models that this one could be, without opening it."""
    models = [model for model in earlier if model]
    name = await find_model_name(settings) if models else None
    return next((model for model in models if model.name == name), None)


def check_settings(run: Run, stage: str, fixed: Mapping[str, Any]) -> StageRecord | None:
    """Refuses a stage that began by another method or with other settings. Returns its record, if any."""
    run.require_run_or_empty_folder()
    if (before := run.stage(stage)) is None:
        return None
    if METHOD_KEY in fixed and before.fixed.get(METHOD_KEY) != fixed[METHOD_KEY]:
        in_a_game = ", or in a game move this round's folder away" if stage == "search" else ""
        raise ExploreError(
            f"Cannot resume {run.path}: another version of explore began its {stage} stage, by another "
            "method. What it finished still works with report, export, judge and train. To go on, "
            f"{_remedy(stage)}{in_a_game}. To finish it as it began, install the version that its "
            "run.json names."
        )
    if changes := list(describe_changes(before.fixed, fixed)):
        raise resume_error(run, stage, "; ".join(changes))
    return before


def require_own_folder(run: Run, first_stage: str) -> None:
    run.require_run_or_empty_folder()
    if run.manifest().stages and not run.stage(first_stage):
        raise ExploreError(f"{run.path} is another kind of run. Choose another --out.")


def check_model(run: Run, stage: str, now: Identity) -> None:
    if (before := run.model_of(stage)) is None:
        return
    if before.dtype and now.dtype and before.dtype != now.dtype:
        raise resume_error(run, stage, f"the precision, dtype, was {before.dtype} and is now {now.dtype}")
    if changes := before.style_changes(now):
        raise resume_error(run, stage, "the model's " + "; ".join(changes))
    if not before.matches(now):
        difference = f"the model is not the one it was made with ({before.name})"
        raise resume_error(run, stage, f"{difference}: its weights, precision or backend differ")


def resume_error(run: Run, stage: str, difference: str) -> ExploreError:
    return ExploreError(f"Cannot resume {run.path}: {difference}. Change that back, or {_remedy(stage)}.")


def _remedy(stage: str) -> str:
    return "pass --afresh to start this stage again" if stage in FOLLOWING_STAGES else "use a new directory"


def set_aside(run: Run, stage: str, keep_replies: bool = False) -> None:
    """Clears the way for a stage to start again. Its files and its settings are kept."""
    manifest, folder = run.manifest(), run.path / stage
    if folder.exists():
        if stage in manifest.stages:
            write_record(folder / "stage.json", manifest.stages[stage])
        old = folder.rename(find_unused_path(run.path / f"{stage}.old"))
        if keep_replies and (old / "replies").is_dir():
            with name_in_errors(folder / "replies"):
                shutil.copytree(old / "replies", folder / "replies")
        log.info("Moved the earlier %s stage to %s. To resume, rerun without --afresh.", stage, old)
    stages = {name: record for name, record in manifest.stages.items() if name != stage}
    write_manifest(run.path, replace(manifest, stages=stages))
