"""One training, from its data to a model that can be served."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.models.identity import Provenance, hash_model_files, read_provenance
from explore.runs.training import TrainingFiles
from explore.settings.schema import Settings
from explore.stories.task import DATA_FILE
from explore.system.files import write_record
from explore.train import llamafactory, recipe, script_checks
from explore.train.base_model import StartingModel, TrainingTemplate
from explore.train.dataset import Dataset, SharedDataset, TrainingData, build_dataset, build_shared_dataset
from explore.train.llamafactory import (
    clear_unfinished,
    drop_leftovers,
    is_adapter,
    link_model_files,
    make_servable,
    weight_files,
    whole_checkpoints,
)
from explore.train.task import TaskTraining, task_of

log = logging.getLogger(__name__)

_TRAINED = "trained"
# In the run directory, so that it outlasts a deleted model, which a server may still hold.
_HAD_A_MODEL = ".had-a-model"


@dataclass(frozen=True)
class Training:
    """`chosen` are the trainer's arguments without the paths. Shared rows are written for all `epochs`."""

    files: TrainingFiles
    settings: Settings
    base: StartingModel
    layout: TrainingTemplate
    recipe_name: str
    chosen: dict[str, Any]
    epochs: int
    nodes: llamafactory.Nodes
    gpus: int

    @property
    def arguments(self) -> dict[str, Any]:
        return self.chosen | {
            "model_name_or_path": self.base.name,
            "dataset": Path(DATA_FILE).stem,
            "dataset_dir": str(self.files / "data"),
            "output_dir": str(self.files.output),
        }

    @property
    def fixed(self) -> dict[str, Any]:
        """What a resumed training may not change, besides its data."""
        deciding = {name: value for name, value in self.chosen.items() if name not in recipe.FREE}
        if isinstance(deciding.get("deepspeed"), str):
            deciding["deepspeed"] = Path(deciding["deepspeed"]).name
        return {
            "the number of GPUs": self.gpus,
            "train.script": self.settings.train.script,
            "arguments": deciding,
        }

    @property
    def _task(self) -> TaskTraining | None:
        task = task_of(self.settings.train)
        return TaskTraining(task, self.files, self.settings.train) if task else None

    async def build_dataset(self, data: TrainingData) -> Dataset | SharedDataset:
        if self.settings.train.rows == "shared":
            return await build_shared_dataset(data, self.settings, self.layout, self.epochs)
        return await build_dataset(data, self.settings, self.layout)

    async def train(self, dataset: Dataset | SharedDataset, progress: Progress) -> None:
        files, script = self.files, self.settings.train.script
        if (files / _TRAINED).exists():
            return
        write_record(files.report, dataset.report)
        if self._task and isinstance(dataset, Dataset):
            self._task.prepare(dataset, self.arguments)
        else:
            dataset.write(files / "data" / DATA_FILE)
            llamafactory.write_config(files / llamafactory.CONFIG, self.arguments)
        if dataset.report.too_long:
            log.warning(
                "%d examples are too long for the cutoff and are left out.", len(dataset.report.too_long)
            )
        if not script:
            clear_unfinished(files.output)
        if (script or self._task) and isinstance(dataset, Dataset):
            await self._clear_cache(dataset)
        if whole_checkpoints(files.output):
            log.info("Resuming from the last checkpoint.")
        if self._task:
            folder = llamafactory.script_folder(self.settings.train)
            log.info("The script runs in %s. If it needs another folder, set train.script_folder.", folder)
        log.info("The trainer's log is %s", files / llamafactory.LOG)
        await self.launch(files / llamafactory.LOG, progress)
        # LLaMA-Factory exits with 0 in some cases in which it has trained nothing.
        if not weight_files(files.output) or not (
            script or self._task or (files.output / "train_results.json").exists()
        ):
            raise ExploreError(f"Training ended without saving a model in {files.output}. {self._remedy()}")
        (files / _TRAINED).touch()

    def _remedy(self) -> str:
        if self._task:
            return f"The script must train by {self._task.task.config}. See {self.files / llamafactory.LOG}."
        if self.settings.train.script:
            return "Have the script save to $EXPLORE_OUTPUT_DIR."
        return f"See {self.files / llamafactory.LOG}."

    async def _clear_cache(self, dataset: Dataset) -> None:
        """It must show only what the next start reads. First it vouches for the checkpoints of the last."""
        if whole_checkpoints(self.files.output):
            doubt = await script_checks.doubt_of_data(self.files, dataset, self.layout)
            script_checks.settle([doubt] if doubt and doubt.is_sure else [], self.settings.train)
        shutil.rmtree(self.files / "cache", ignore_errors=True)

    async def launch(self, log_file: Path, progress: Progress) -> None:
        command = llamafactory.training_command(self.settings.train, self.files, self.arguments, self.nodes)
        secrets = recipe.secret_variables(self.settings.train)
        precision = {"EXPLORE_DTYPE": self.settings.target.dtype}
        command = replace(command, environment={**command.environment, **precision, **secrets})
        await llamafactory.run_to_end(
            "Training", command, log_file, llamafactory.StepWatch(self.files.output, progress)
        )

    async def finish(self, dataset: Dataset | SharedDataset) -> None:
        files, target, draft = self.files, self.settings.target, self.files / "model.tmp"
        if (self.settings.train.script or self._task) and isinstance(dataset, Dataset):
            of_data = await script_checks.doubt_of_data(files, dataset, self.layout)
            of_model = script_checks.doubt_of_model(files, self.base.name)
            script_checks.settle([of_data, of_model], self.settings.train)
        shutil.rmtree(draft, ignore_errors=True)
        if is_adapter(files.output):
            log.info("Merging the adapter.")
            await llamafactory.merge_adapter(self.settings.train, files, self.arguments, draft)
        else:
            link_model_files(files.output, draft)
        make_servable(draft, self.base.folder)
        earlier = read_provenance(self.base.name)
        stories = (earlier.stories if earlier else {}) | dataset.stories
        replaced = str(files.model.resolve()) if (files.run_folder / _HAD_A_MODEL).exists() else None
        prompted, style = (target.scoring, target.system_prompt), self.layout.chat.style
        note = Provenance(self.base.name, hash_model_files(draft), *prompted, stories, replaced, style=style)
        note.save(draft)
        (files.run_folder / _HAD_A_MODEL).touch()
        draft.rename(files.model)
        shutil.rmtree(files / "cache", ignore_errors=True)
        if not self.settings.train.script:
            drop_leftovers(files.output)
        if self._task:
            self._task.release_output()


def has_weights(files: TrainingFiles) -> bool:
    return files.model.exists() or bool(whole_checkpoints(files.output)) or (files / _TRAINED).exists()
