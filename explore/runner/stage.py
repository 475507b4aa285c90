"""The life cycle of every stage: check its settings, open its workers, lock the run, record the start, do
the stories that are left, and keep its status."""

from collections.abc import AsyncIterator, Callable, Container, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

from explore.core.errors import DataError, ExploreError, skip
from explore.core.progress import Progress
from explore.models.identity import Identity
from explore.runner.pool import Opener, R, Role, Task, W, WorkerPool, local_pool, resuming
from explore.runner.ray_pool import check_ray, ray_pool
from explore.runs.default_paths import first_free, models_at, with_same_name
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.system.files import remove_drafts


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
        """The results of those that are not `done`, in order. A `DataError` as a result skips its story."""
        waiting, found = [story for story in stories if story not in done], dict[str, R]()

        def take(story: str, result: R) -> None:
            found[story] = result
            if isinstance(result, DataError):
                skip(result, self.skipped)
            self.progress.finish_one()

        self.progress.start(len(stories), len(stories) - len(waiting), unit)
        await self.work(waiting, task, take)
        return {story: found[story] for story in waiting}

    async def work(self, stories: Sequence[str], task: Task[W, R], take: Callable[[str, R], None]) -> None:
        """For a stage that counts its own progress. `take` gets each result as it comes."""
        await self.pool.work(stories, task, take, self.run.unchecked(self.name))


@asynccontextmanager
async def open_stage(
    place: Run | Path, spec: StageSpec, opener: Opener[W], settings: Settings, progress: Progress
) -> AsyncIterator[OpenStage[W]]:
    """Given a path, the run is the first of PATH-1, PATH-2 and so on that holds no other weights' replies."""
    opened = resuming(settings, spec.role, await _begun_with(place, spec, settings))
    async with _open_pool(spec.role, opener, opened, progress) as pool:
        run = place if isinstance(place, Run) else first_free(place, spec.name, pool.identity)
        with run.locked() if spec.per_model else nullcontext():
            name = run.stage_for(spec.name, pool.identity, spec.fixed) if spec.per_model else spec.name
            stage = OpenStage(run, name, pool, progress)
            with begin_stage(run, replace(spec, name=name), pool.identity, settings, stage.skipped):
                yield stage


@contextmanager
def begin_stage(
    run: Run, spec: StageSpec, model: Identity, settings: Settings, skipped: Sequence[DataError] = ()
) -> Iterator[None]:
    """All that a stage with no workers needs. It is finished once the block has ended without an error."""
    run.check(spec.name, {})  # Before the lock makes a folder of it.
    with run.locked():
        if restarts(run, spec, model):
            run.set_aside(spec.name, _replies_hold(run, spec, model))
        run.begin(spec.name, spec.recorded or settings.model_dump(mode="json"), spec.fixed, model)
        with run.working(spec.name, skipped) if spec.keeps_status else nullcontext():
            yield
        remove_drafts(run.path / spec.name)


def restarts(run: Run, spec: StageSpec, model: Identity) -> bool:
    """Whether beginning the stage moves its earlier files aside."""
    before = run.manifest().stages.get(spec.name)
    differs = before is not None and (before.fixed != spec.fixed or not before.model.is_surely(model))
    return spec.afresh or (differs and not spec.has_results())


def _replies_hold(run: Run, spec: StageSpec, model: Identity) -> bool:
    before, names = run.manifest().stages.get(spec.name), spec.replies_depend_on
    if before is None or not names:
        return False
    return before.model.is_surely(model) and all(before.fixed[name] == spec.fixed[name] for name in names)


def check_executor(settings: Settings) -> None:
    if settings.executor == "ray":
        if settings.token_limit:
            raise ExploreError("--token-limit counts one process's tokens. Leave out it or --executor ray.")
        check_ray()


async def _begun_with(place: Run | Path, spec: StageSpec, settings: Settings) -> Identity | None:
    """The model as an earlier start opened it, so that it gets the same precision and style."""
    model = getattr(settings, spec.role)
    if isinstance(place, Path):
        return await with_same_name(model, models_at(place, spec.name))
    if spec.per_model:
        return await with_same_name(model, place.models_in(spec.name))
    begun = None if spec.afresh else place.begun_with(spec.name)
    return begun if spec.has_results() else await with_same_name(model, [begun])


@asynccontextmanager
async def _open_pool(
    role: Role, opener: Opener[W], settings: Settings, progress: Progress
) -> AsyncIterator[WorkerPool[W]]:
    check_executor(settings)
    if settings.executor == "ray":
        async with ray_pool(opener, settings, progress, role) as pool:
            yield pool
    else:
        async with opener(settings, progress) as worker:
            yield await local_pool(worker)
