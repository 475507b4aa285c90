"""Runs one training, from its rows to a model that can be served.

A user's script may train on anything, so what LLaMA-Factory leaves behind is checked for our model and rows.
"""

import logging
import mmap
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.models.identity import Provenance, hash_model_files, read_provenance
from explore.runs.training import TrainingFiles
from explore.settings.schema import Settings, TrainSettings
from explore.stories.task import DATA_FILE
from explore.system.files import write_record
from explore.system.reading import read_text
from explore.train import llamafactory, recipe
from explore.train.base_model import VERBATIM, StartingModel, TrainingTemplate
from explore.train.dataset import SharedDataset, StockDataset
from explore.train.llamafactory import CONFIG, LOG, find_checkpoints, weight_files
from explore.train.task import TaskTraining, release_output, task_of

log = logging.getLogger(__name__)

_TRAINED = "trained"
# It lies in the run directory, so that it outlasts a deleted model, which a server may still hold.
_HAD_A_MODEL = ".had-a-model"
_SAMPLED_ROWS = 16
# So many tokens at each end of a row's text may merge with the template's.
_EDGE = 2
_SCHEMA_BYTES = 4096
_STARTED_FROM = re.compile(r"fine-tuned version of \[(.*?)\]\(https://")


@dataclass(frozen=True)
class Training:
    """`chosen` are the trainer's arguments without the paths. Rows are written for so many `epochs`."""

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
        script = self.settings.train.script
        return {"the number of GPUs": self.gpus, "train.script": script, "arguments": deciding}

    async def train(self, dataset: StockDataset | SharedDataset, progress: Progress) -> None:
        """Leaves weights in the output folder, unless an earlier start has."""
        files, train, task = self.files, self.settings.train, task_of(self.settings.train)
        if (files / _TRAINED).exists():
            return
        write_record(files.report, dataset.report)
        if task and isinstance(dataset, StockDataset):
            TaskTraining(task, files, train).prepare(dataset, self.arguments)
        else:
            dataset.write(files / "data" / DATA_FILE)
            llamafactory.write_config(files / CONFIG, self.arguments)
        if too_long := dataset.report.too_long:
            log.warning("%d examples are too long for the cutoff and are left out.", len(too_long))
        if not train.script:
            llamafactory.clear_unfinished(files.output)
        if (train.script or task) and isinstance(dataset, StockDataset):
            # The cache must show only what the next start reads. First it vouches for the last one's work.
            doubt = (
                await find_data_doubt(files, dataset, self.layout) if find_checkpoints(files.output) else None
            )
            settle_doubt(doubt if doubt and doubt.is_sure else None, train)
            shutil.rmtree(files / "cache", ignore_errors=True)
        if find_checkpoints(files.output):
            log.info("Resuming from the last checkpoint.")
        remedy = "Have the script save to $EXPLORE_OUTPUT_DIR." if train.script else f"See {files / LOG}."
        if task:
            remedy = f"The script must train by {task.config}. See {files / LOG}."
            folder = llamafactory.script_folder(train)
            log.info("The script runs in %s. If it needs another folder, set train.script_folder.", folder)
        log.info("The trainer's log is %s", files / LOG)
        await self.launch(files / LOG, progress)
        # LLaMA-Factory exits with 0 in some cases in which it has trained nothing.
        has_trained = train.script or task or (files.output / "train_results.json").exists()
        if not (has_trained and weight_files(files.output)):
            raise ExploreError(f"Training ended without saving a model in {files.output}. {remedy}")
        (files / _TRAINED).touch()

    async def launch(self, log_file: Path, progress: Progress) -> None:
        command = llamafactory.make_training_command(
            self.settings.train, self.files, self.arguments, self.nodes
        )
        added = {
            "EXPLORE_DTYPE": self.settings.target.dtype,
            **recipe.read_secret_variables(self.settings.train),
        }
        command = replace(command, environment={**command.environment, **added})
        watch = llamafactory.StepWatch(self.files.output, progress)
        await llamafactory.run_to_end("Training", command, log_file, watch.look)

    async def finish(self, dataset: StockDataset | SharedDataset) -> None:
        """Makes the model's folder from the trainer's output, with a note of what it was trained on."""
        files, train, target = self.files, self.settings.train, self.settings.target
        if (train.script or train.task) and isinstance(dataset, StockDataset):
            settle_doubt(await find_data_doubt(files, dataset, self.layout), train)
            settle_doubt(_find_model_doubt(files, self.base.name), train)
        shutil.rmtree(draft := files / "model.tmp", ignore_errors=True)
        await llamafactory.collect_model(train, files, self.arguments, draft)
        llamafactory.make_servable(draft, self.base.folder)
        earlier = read_provenance(self.base.name)
        stories = (earlier.stories if earlier else {}) | dataset.stories
        replaced = str(files.model.resolve()) if (files.run_folder / _HAD_A_MODEL).exists() else None
        prompted, style = (target.scoring, target.system_prompt), self.layout.chat.style
        note = Provenance(self.base.name, hash_model_files(draft), *prompted, stories, replaced, style=style)
        note.save(draft)
        (files.run_folder / _HAD_A_MODEL).touch()
        draft.rename(files.model)
        shutil.rmtree(files / "cache", ignore_errors=True)
        if not train.script:
            llamafactory.drop_leftovers(files.output)
        if train.task and files.output.is_symlink():  # Or the next round would resume from what is there.
            release_output(files.output)


def has_weights(files: TrainingFiles) -> bool:
    return files.model.exists() or bool(find_checkpoints(files.output)) or (files / _TRAINED).exists()


@dataclass(frozen=True)
class Doubt:
    """A doubt of a script. It `is_sure` if the script's traces prove another model or other data."""

    text: str
    is_sure: bool = False
    has_traces: bool = True


def settle_doubt(doubt: Doubt | None, settings: TrainSettings) -> None:
    """`--script` may run any trainer, so only the task's script has to leave LLaMA-Factory's traces."""
    if doubt and not settings.trust_script and (doubt.has_traces or settings.task):
        raise ExploreError(
            f"{doubt.text} Check what the script passes to its trainer, then rerun with --afresh. To "
            "accept the model as it is, set train.trust_script."
        )
    if doubt:
        log.warning("%s", doubt.text)


def _find_model_doubt(files: TrainingFiles, base: str) -> Doubt | None:
    card = files.output / "README.md"
    if not (named := card.is_file() and _STARTED_FROM.search(read_text(card))):
        text = f"Nothing shows that the script started from {base}: it left no model card."
        return Doubt(text, has_traces=False)
    if Path(named[1]).resolve() != Path(base).resolve():
        return Doubt(f"The script started from {named[1]}, and not from {base}.", is_sure=True)
    return None


async def find_data_doubt(files: TrainingFiles, data: StockDataset, layout: TrainingTemplate) -> Doubt | None:
    """Looks for a spread of rows, the last among them, in the trainer's cache of token ids."""
    caches = [file for file in (files / "cache").rglob("cache-*.arrow") if _holds_tokens(file)]
    if not caches:
        text = "Nothing shows which data the script read: it left no tokenized rows in our cache."
        return Doubt(text, has_traces=False)
    places = np.unique(np.linspace(0, len(data.rows) - 1, _SAMPLED_ROWS).astype(int))
    asked, template = [data.rows[at].turns[0][0] for at in places], layout.chat.template
    read = sum(_is_cached(caches, tokens[_EDGE:-_EDGE]) for tokens in await template.encode(asked))
    if read < len(asked):
        return Doubt(f"The script read {read} of {len(asked)} sampled rows of this run's data.", not read)
    prompt = asked[0] if layout.template == VERBATIM else (await layout.chat.frame()).wrap(asked[0])
    if not _is_cached(caches, (await template.encode([prompt]))[0]):
        return Doubt("The script trained with another template or system prompt than the model will be sent.")
    return None


def _holds_tokens(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"input_ids" in opened.read(_SCHEMA_BYTES)


def _is_cached(caches: Sequence[Path], tokens: Sequence[int]) -> bool:
    """`datasets` stores `input_ids` uncompressed, as 32-bit integers."""
    wanted = np.array(tokens, "<i4").tobytes()
    for file in caches:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(wanted) >= 0:
                return True
    return False
