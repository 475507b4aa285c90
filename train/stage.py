"""Fine-tunes on a judged run, resuming from the last whole checkpoint."""

import logging
import shutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from explore.errors import ExploreError
from explore.files import write_record
from explore.gpus import visible_gpus
from explore.models.identity import hash_model_files
from explore.models.origin import Origin, read_origin
from explore.processes import wait_for_earlier
from explore.progress import Progress
from explore.runs.run import Run
from explore.runs.training import DATA_HASH, DataReport, TrainingFiles
from explore.settings import Settings, changed
from explore.train import factory, recipe, weights
from explore.train.base import Base, any_ruler, base_name, check_is_searched, load_base
from explore.train.dataset import (
    DATA_FILE,
    Dataset,
    build_dataset,
    check_judged,
    conversation_dataset,
    training_material,
)
from explore.train.mix import Material, matched
from explore.train.rows import Conversation, Ruler

log = logging.getLogger(__name__)

STAGE = "train"
_TRAINED = "trained"
# In the run directory, so that it outlasts a deleted model, which a server may still hold.
_HAD_A_MODEL = ".had-a-model"
_MOST_FOR_A_CPU = 2_000_000_000

# It is given the settings with any cutoff that the user's YAML sets.
Builder = Callable[[Settings, Ruler], Awaitable[Dataset]]


@dataclass(frozen=True)
class Lesson:
    """With `like`, it trains on the same mix as that run, as far as its own items allow."""

    run: Run
    afresh: bool = False
    like: Run | None = None


async def export_training(lesson: Lesson, settings: Settings, out: Path) -> tuple[Path, DataReport]:
    """`out` is a folder, or a `.jsonl` file."""
    file = out if out.suffix == ".jsonl" else out / DATA_FILE
    if out.suffix == ".json" or file.parent.is_file():
        raise ExploreError(
            f"Training data is JSON Lines. Give a folder or a .jsonl file as --out, not {out}."
        )
    lesson.run.refuse_to_overwrite(file)
    check_judged(lesson.run)
    materials = _material(lesson, settings)
    if settings.train.overlay or settings.train.arguments:
        settings = recipe.with_data_arguments(settings, recipe.chosen_arguments(settings.train, 0)[1])
    async with any_ruler(settings) as ruler:
        dataset = await build_dataset(materials, settings, ruler)
    dataset.write(file)
    return file, dataset.report


async def train_run(lesson: Lesson, settings: Settings, progress: Progress) -> None:
    async def build(settings: Settings, ruler: Ruler) -> Dataset:
        return await build_dataset(_material(lesson, settings), settings, ruler)

    check_judged(lesson.run)
    if not settings.train.model:
        check_is_searched(base_name(settings), lesson.run.search_stage().model)
    await _fine_tune(lesson.run, build, settings, lesson.afresh, progress)


async def tune_on(
    run: Run, conversations: Sequence[Conversation], settings: Settings, afresh: bool, progress: Progress
) -> None:
    await _fine_tune(run, partial(conversation_dataset, conversations), settings, afresh, progress)


async def _fine_tune(run: Run, build: Builder, settings: Settings, afresh: bool, progress: Progress) -> None:
    """On every node but the first, this only lends its GPUs."""
    nodes, files = factory.Nodes.from_environment(), TrainingFiles(run)
    gpus = len(visible_gpus()) * nodes.count
    name, chosen = recipe.chosen_arguments(settings.train, gpus)
    settings = recipe.with_data_arguments(settings, chosen)
    base = load_base(base_name(settings))
    if not (gpus or settings.train.recipe or settings.train.script) and base.parameters() > _MOST_FOR_A_CPU:
        raise ExploreError(
            f"nvidia-smi shows no GPU to train {base.name} on. To use the CPU, choose the recipe 'cpu'."
        )
    arguments = recipe.training_arguments(chosen, settings, base.template(settings.train.template))
    training = _Training(files, settings, base, arguments | recipe.path_arguments(base.name, files), nodes)
    log.info(
        "Training %s with the recipe '%s' on %s.", base.name, name, f"{gpus} GPUs" if gpus else "the CPU"
    )
    if nodes.rank:
        if afresh or not files.model.exists():
            await training.launch(run.path / f"train-node{nodes.rank}.log", progress)
        return
    with run.locked():
        dataset = await build(settings, base.measure)
        await wait_for_earlier(files / factory.LOG)
        training.begin(_fixed(arguments, settings, dataset, gpus), afresh)
        with run.working(STAGE):
            if files.model.exists():
                log.info("This run is already trained, so nothing is run. --afresh trains it again.")
                return
            await training.train(dataset, progress)
            await training.finish(dataset)


def _material(lesson: Lesson, settings: Settings) -> list[Material]:
    if lesson.like is None:
        return training_material(lesson.run, settings)
    model = training_material(lesson.like, settings)
    most = max(len(each.examples) for each in model)
    plenty = settings.train.mix.model_copy(update={"published": float(most)})
    return list(matched(training_material(lesson.run, changed(settings, "train", mix=plenty)), model))


def _fixed(arguments: dict[str, Any], settings: Settings, dataset: Dataset, gpus: int) -> dict[str, Any]:
    deciding = {name: value for name, value in arguments.items() if name not in recipe.FREE}
    if isinstance(deciding.get("deepspeed"), str):
        deciding["deepspeed"] = Path(deciding["deepspeed"]).name
    return {
        DATA_HASH: dataset.digest(),
        "the number of GPUs": gpus,
        "train.script": settings.train.script,
        "arguments": deciding,
    }


@dataclass(frozen=True)
class _Training:
    files: TrainingFiles
    settings: Settings
    base: Base
    arguments: dict[str, Any]
    nodes: factory.Nodes

    def begin(self, fixed: dict[str, Any], afresh: bool) -> None:
        files, run, identity = self.files, self.files.run, self.base.identity()
        before = run.manifest().stages.get(STAGE)
        differs = before is not None and (before.fixed != fixed or not before.model.matches(identity))
        # Mending a setting after a failed start needs no flag, as there is nothing to lose.
        has_work = files.model.exists() or weights.checkpoints(files.output) or (files / _TRAINED).exists()
        if afresh or (differs and not has_work):
            if Path(self.base.name).resolve().is_relative_to(files.output.parent.resolve()):
                raise ExploreError(
                    f"{self.base.name} is this run's own result. Copy it elsewhere to train it on."
                )
            run.set_aside(STAGE)
        run.begin(STAGE, self.settings.model_dump(mode="json"), fixed, identity)

    async def train(self, dataset: Dataset, progress: Progress) -> None:
        files, script = self.files, self.settings.train.script
        if (files / _TRAINED).exists():
            return
        dataset.write(files / "data" / DATA_FILE)
        write_record(files.report, dataset.report)
        factory.write_config(files / factory.CONFIG, self.arguments)
        if dataset.report.too_long:
            log.warning(
                "%d examples are too long for the cutoff and are left out.", len(dataset.report.too_long)
            )
        if not script:
            weights.clear_unfinished(files.output)
        if weights.checkpoints(files.output):
            log.info("Resuming from the last checkpoint.")
        log.info("The trainer's log is %s", files / factory.LOG)
        await self.launch(files / factory.LOG, progress)
        # LLaMA-Factory exits with 0 in some cases in which it has trained nothing.
        if not weights.weight_files(files.output) or not (
            script or (files.output / "train_results.json").exists()
        ):
            remedy = (
                "Have the script save to $EXPLORE_OUTPUT_DIR." if script else f"See {files / factory.LOG}."
            )
            raise ExploreError(f"Training ended without saving a model in {files.output}. {remedy}")
        (files / _TRAINED).touch()

    async def launch(self, log_file: Path, progress: Progress) -> None:
        command = factory.training_command(self.settings.train, self.files, self.arguments, self.nodes)
        await factory.run_to_end(
            "Training", command, log_file, factory.StepWatch(self.files.output, progress)
        )

    async def finish(self, dataset: Dataset) -> None:
        files, target, draft = self.files, self.settings.target, self.files / "model.tmp"
        shutil.rmtree(draft, ignore_errors=True)
        if weights.is_adapter(files.output):
            log.info("Merging the adapter.")
            await factory.merge_adapter(self.settings.train, files, self.arguments, draft)
        else:
            weights.link_model_files(files.output, draft)
        weights.make_servable(draft, self.base.folder)
        earlier = read_origin(self.base.name)
        stories = (earlier.stories if earlier else {}) | dataset.stories
        replaced = str(files.model.resolve()) if (files.run.path / _HAD_A_MODEL).exists() else None
        prompted = (target.scoring, target.system_prompt)
        Origin(self.base.name, hash_model_files(draft), *prompted, stories, replaced).save(draft)
        (files.run.path / _HAD_A_MODEL).touch()
        draft.rename(files.model)
        shutil.rmtree(files / "cache", ignore_errors=True)
        if not self.settings.train.script:
            weights.drop_leftovers(files.output)
