"""Runs LLaMA-Factory or the user's script as a child process, and makes a model's folder of its output."""

import asyncio
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from explore.core.errors import ExploreError
from explore.core.progress import Progress
from explore.runs.training import TrainingFiles
from explore.settings.schema import TrainSettings
from explore.stories.json_fields import read_json
from explore.stories.task import DATA_FILE, TaskFolder
from explore.system.files import write_json, write_text
from explore.system.processes import (
    Command,
    find_executable,
    find_python,
    install_command,
    path_beside,
    start_child,
)
from explore.system.reading import read_text
from explore.train.launcher import on_python_path

log = logging.getLogger(__name__)

CONFIG, LOG, LAUNCHER = "llamafactory.yaml", "log.txt", "explore_launcher"
_POLL_SECONDS = 0.5
_WEIGHTS = ("*.safetensors", "*.safetensors.index.json", "pytorch_model*", "adapter_model*")
_MODEL_FILES = (*_WEIGHTS, "*config.json", "*token*", "vocab*", "merges.txt", "*.jinja", "*.py")
_RELATIVE_PATH = re.compile(
    r"(?<![\w/.}$)-])(?:(?:\./)?(?:\.\.|task|repositories|scripts)/[\w./-]*|\.\.(?!\.)|training_config\.yaml)"
)


@dataclass(frozen=True)
class Nodes:
    count: int = 1
    rank: int = 0

    @staticmethod
    def from_environment() -> "Nodes":
        count, rank = os.environ.get("NNODES", "1"), os.environ.get("NODE_RANK", "0")
        if not (count.isdecimal() and rank.isdecimal() and int(rank) < int(count)):
            raise ExploreError(f"NODE_RANK is '{rank}' and NNODES is '{count}'. Number the nodes from 0.")
        missing = [name for name in ("NODE_RANK", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]
        if int(count) > 1 and missing:
            raise ExploreError(f"Training on {count} nodes needs {', '.join(missing)} set on each of them.")
        return Nodes(int(count), int(rank))


def find_llamafactory(settings: TrainSettings) -> Path:
    if (executable := find_executable(settings.executable, "train")) is None:
        raise ExploreError(
            f"Cannot find LLaMA-Factory's {settings.executable}. Set train.executable to its path, run "
            f"`make setup-train` in a checkout, or run: {install_command('train')}"
        )
    return executable


def find_script(settings: TrainSettings) -> Path:
    if not (script := Path(str(settings.script))).is_file():
        raise ExploreError(f"The training script {script} is not a file.")
    return script


def write_config(path: Path, arguments: dict[str, Any]) -> None:
    write_text(path, yaml.safe_dump(arguments, sort_keys=False))


def make_training_command(
    settings: TrainSettings, files: TrainingFiles, arguments: dict[str, Any], nodes: Nodes
) -> Command:
    """`settings.rows` must be settled."""
    # The `datasets` cache goes by a file's path and time, and would serve another run's rows.
    environment = {"HF_DATASETS_CACHE": str(files / "cache")} | on_python_path()
    if arguments.get("deepspeed") or nodes.count > 1:
        environment["FORCE_TORCHRUN"] = "1"
    if arguments.get("use_cpu"):
        # The launcher counts GPUs before it reads the config.
        environment |= {"CUDA_VISIBLE_DEVICES": "", "NPROC_PER_NODE": os.environ.get("NPROC_PER_NODE", "1")}
    if executable := find_executable(settings.executable, "train"):
        environment |= path_beside(executable)
    if settings.task:
        starting = _start_script(TaskFolder(Path(settings.task)).script)
        return Command(starting, environment | _forbid_bytecode(settings), script_folder(settings))
    if settings.script:
        environment |= {
            "EXPLORE_CONFIG": str(files / CONFIG),
            "EXPLORE_MODEL": arguments["model_name_or_path"],
            "EXPLORE_DATA": str(files / "data" / DATA_FILE),
            "EXPLORE_DATASET": arguments["dataset"],
            "EXPLORE_DATASET_DIR": arguments["dataset_dir"],
            "EXPLORE_OUTPUT_DIR": arguments["output_dir"],
        }
        return Command((*_start_script(find_script(settings)), str(files / CONFIG)), environment)
    executable = find_llamafactory(settings)
    program = [*find_python(executable), "-m", LAUNCHER] if settings.rows == "shared" else [str(executable)]
    # The launcher splits its arguments on spaces, so the config's path is given from the run.
    return Command((*program, "train", f"train/{CONFIG}"), environment, files.run_folder)


def script_folder(settings: TrainSettings) -> Path:
    """The task's script runs in the folder that is set, or else where its first relative path works."""
    task = TaskFolder(Path(str(settings.task)))
    if settings.script_folder:
        return task.root / settings.script_folder
    named = _RELATIVE_PATH.search(re.sub(r"(?m)^\s*(#|echo [^;&|]*$).*", "", read_text(task.script)))
    folders = (task.scripts, task.root, task.checkout, task.scripts.parent)
    return next((folder for folder in folders if named and (folder / named[0]).exists()), task.root)


def _forbid_bytecode(settings: TrainSettings) -> dict[str, str]:
    """Python would leave its compiled files in the task's read-only checkout."""
    has_source = settings.task and (TaskFolder(Path(settings.task)).checkout / "src").is_dir()
    return {"PYTHONDONTWRITEBYTECODE": "1"} if has_source else {}


def _start_script(script: Path) -> tuple[str, ...]:
    with script.open("rb") as file:
        starts_itself = os.access(script, os.X_OK) and file.read(4).startswith((b"#!", b"\x7fELF"))
    return (str(script),) if starts_itself else ("python" if script.suffix == ".py" else "bash", str(script))


async def collect_model(
    settings: TrainSettings, files: TrainingFiles, arguments: dict[str, Any], out: Path
) -> None:
    """Links the trained model's files into `out`, or merges an adapter with its base there."""
    if not _is_adapter(files.output):
        out.mkdir()
        for path in {path for name in _MODEL_FILES for path in files.output.glob(name) if path.is_file()}:
            try:
                os.link(path, out / path.name)
            except OSError:
                shutil.copy(path, out)
        return
    log.info("Merging the adapter.")
    names = ("model_name_or_path", "template", "trust_remote_code")
    merging = {name: arguments[name] for name in names if name in arguments}
    merging |= {"adapter_name_or_path": files.output.name, "export_dir": str(out), "export_device": "cpu"}
    write_config(files / "merge.yaml", merging)
    executable = find_llamafactory(settings)
    # A comma in the adapter's path would split it in two, so that is given from its parent.
    environment = path_beside(executable) | _forbid_bytecode(settings)
    command = Command((str(executable), "export", "merge.yaml"), environment, files.output.parent)
    await run_to_end("Merging the adapter", command, files / LOG)


async def run_to_end(task: str, command: Command, log: Path, look: Callable[[], None] = lambda: None) -> None:
    async with start_child(command, log) as child:
        while (status := child.status()) is None:
            await asyncio.sleep(_POLL_SECONDS)
            look()
    look()
    if status:
        raise ExploreError(
            f"{task} failed with status {status}. Mend the cause and rerun.\n{child.last_words()}"
        )


class StepWatch:
    """Follows `trainer_log.jsonl`. A resumed run appends to it, so only new lines count."""

    def __init__(self, output: Path, progress: Progress) -> None:
        self._log, self._progress = output / "trainer_log.jsonl", progress
        self._read = self._log.stat().st_size if self._log.exists() else 0

    def look(self) -> None:
        lines: list[bytes] = []
        with suppress(FileNotFoundError), self._log.open("rb") as file:
            file.seek(self._read)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._read += len(line) + 1
            try:
                entry = json.loads(line)
                detail = f"loss {entry['loss']:.4f}, {entry['remaining_time']} left"
                self._progress.start(int(entry["total_steps"]), int(entry["current_steps"]), "steps")
            except (ValueError, LookupError, TypeError):
                continue  # A torn line, or the summary, which has no loss.
            self._progress.detail = detail
            if not math.isfinite(entry["loss"]):
                raise ExploreError(
                    f"The loss is {entry['loss']} at step {entry['current_steps']}, so training was stopped. "
                    "Lower the learning rate, or under ZeRO-3 set overlap_comm to false. Rerun with --afresh."
                )


def weight_files(folder: Path) -> set[Path]:
    return {path for pattern in _WEIGHTS for path in folder.glob(pattern)}


def _is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def find_checkpoints(output: Path) -> list[Path]:
    return [folder for folder in output.glob("checkpoint-*") if folder.name.partition("-")[2].isdecimal()]


def clear_unfinished(output: Path) -> None:
    """LLaMA-Factory would resume from a checkpoint that was cut off, and refuses half-saved final weights."""
    for path in weight_files(output):
        path.unlink()
    for folder in find_checkpoints(output):
        try:
            json.loads((folder / "trainer_state.json").read_bytes())  # The last file to be saved.
        except (FileNotFoundError, ValueError):
            log.info("Removing %s, which was not saved to the end.", folder.name)
            shutil.rmtree(folder)


def make_servable(folder: Path, base: Path) -> None:
    """A server on transformers 4 misreads what version 5 saves, the rotary base without any error."""
    if not (folder / "config.json").is_file() or not weight_files(folder):
        raise ExploreError(f"Training left no config.json and weights for {folder.parent}. See its log.txt.")
    if not (folder / "tokenizer_config.json").is_file():
        for name in ("tokenizer*", "special_tokens_map.json", "vocab*", "merges.txt", "*.jinja"):
            for path in base.glob(name):
                shutil.copyfile(path, folder / path.name)
    config = read_json(folder / "config.json").value
    if theta := (config.get("rope_parameters") or {}).get("rope_theta"):
        config["rope_theta"] = theta
    # Without the old name, an old vLLM serves bfloat16 weights in float16.
    if dtype := config.get("dtype") or config.get("torch_dtype"):
        config |= {"dtype": dtype, "torch_dtype": dtype}
    write_json(folder / "config.json", config | {"use_cache": True})
    tokenizer = read_json(folder / "tokenizer_config.json").value
    if isinstance(tokenizer.get("extra_special_tokens"), list):
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
        write_json(folder / "tokenizer_config.json", tokenizer)


def drop_leftovers(output: Path) -> None:
    """Once the model is in place, checkpoints only take up room. An adapter is small, and stays."""
    for folder in find_checkpoints(output):
        shutil.rmtree(folder)
    if not _is_adapter(output):
        for path in weight_files(output):
            path.unlink()
