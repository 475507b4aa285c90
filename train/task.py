"""Trains by the task's own `training.sh`, which takes no arguments, so all goes through its YAML.

Lines of that YAML which need no change stay as they are, and a comment records each change.
"""

import json
import logging
import math
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from explore.core.errors import DataError, ExploreError
from explore.core.secrets import is_secret
from explore.prompts.render import QWEN_SYSTEM_PROMPT
from explore.runs.run import Run
from explore.runs.training import TrainingFiles
from explore.settings.schema import TrainSettings
from explore.stories.task import DATA_FILE, TaskFolder
from explore.system.files import copy_file, copy_in_place, move_aside, write_json, write_output, write_text
from explore.system.processes import find_executable, parse_release, versions_beside
from explore.system.reading import read_text, read_yaml
from explore.train import llamafactory
from explore.train.dataset import INFO_FILE, StockDataset, read_entries_beside

log = logging.getLogger(__name__)

_CHANGED = "# explore changed "
_CHANGE = re.compile(rf"^{_CHANGED}(.*)\n?", re.MULTILINE)
_ON_A_CPU = {"use_cpu": True, **dict.fromkeys(("deepspeed", "bf16", "fp16", "pure_bf16", "flash_attn"))}
_ALPACA_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output"}
_OLDEST_DEFAULT_CUTOFF = 1024
_MOST_STEPS_UNSAVED = 200
_CLAIM = ".explore-run"


def read_users_arguments(path: Path) -> dict[str, Any]:
    """Reads what the file would say without our changes. A value that was edited since is the user's."""
    values = read_yaml(path)
    for line in _CHANGE.findall(read_text(path)):
        try:
            change = json.loads(line)
            if values.get(change["key"]) == change["to"]:
                values[change["key"]] = change["from"]
        except (ValueError, LookupError, TypeError):
            raise DataError(str(path), _CHANGED.strip(), "is damaged; delete that line") from None
    return _drop_unset(values)


def write_arguments(path: Path, wanted: Mapping[str, Any]) -> None:
    """Makes the file say `wanted`. The user's secrets are no part of that, and stay."""
    text, now, theirs = read_text(path), read_yaml(path), read_users_arguments(path)
    wanted = {**wanted, **{name: value for name, value in theirs.items() if is_secret(name)}}
    if is_original := not _CHANGE.search(text):
        original = path.with_suffix(f".original{path.suffix}")
        if original.exists() and original.read_bytes() != path.read_bytes():
            move_aside(original)
        copy_file(path, original)
        log.info("Your %s is kept as %s", path.name, original)
    edits = {name: wanted.get(name) for name in {**now, **wanted} if now.get(name) != wanted.get(name)}
    changes = list_changes(theirs, wanted)
    record = "".join(f"{_CHANGED}{json.dumps(change, default=str)}\n" for change in changes)
    text = _edit_yaml(_CHANGE.sub("", text), edits, wanted) + record
    write_output(path, text.encode(), keep=False if is_original else None)


def list_changes(theirs: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [
        {"key": name, "from": theirs.get(name), "to": wanted.get(name)}
        for name in {**theirs, **wanted}
        if theirs.get(name) != wanted.get(name) and not is_secret(name)
    ]


def _edit_yaml(text: str, edits: dict[str, Any], wanted: Mapping[str, Any]) -> str:
    """A file with anchors or braces may not survive single edits, and is then written anew."""
    with suppress(yaml.YAMLError):
        document = yaml.compose(text, yaml.SafeLoader)
        for key, value in reversed(document.value if document else []):
            if key.value in edits:
                start = key.start_mark.index
                end = start + len(text[start : value.end_mark.index].rstrip())
                text = text[:start] + _dump_entry(key.value, edits.pop(key.value)).rstrip() + text[end:]
        text = text.rstrip() + "\n" + "".join(_dump_entry(name, value) for name, value in edits.items())
        if _drop_unset(yaml.safe_load(text)) == wanted:
            return text
    return yaml.safe_dump(dict(wanted), sort_keys=False)


def _drop_unset(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _dump_entry(name: str, value: Any) -> str:
    return "" if value is None else yaml.safe_dump({name: value}, allow_unicode=True, width=math.inf)


def task_of(settings: TrainSettings) -> TaskFolder | None:
    return TaskFolder(Path(settings.task)) if settings.task else None


def check_task(task: TaskFolder) -> None:
    """Refuses a task that cannot train now, and not after hours of searching."""
    for file in (task.script, task.config):
        if not file.is_file():
            raise ExploreError(f"{task.root} has the task's layout, but no {file.relative_to(task.root)}.")
    read_users_arguments(task.config)
    _read_usable_entries(task)
    for path in (*(file if file.exists() else file.parent for file in task.data_files), task.scripts):
        if not os.access(path, os.W_OK):
            raise ExploreError(
                f"Training needs to write {path}, which is missing or read-only. Mend that first."
            )


def read_task_arguments(task: TaskFolder, cutoff: int, gpus: int) -> dict[str, Any]:
    """Returns the user's arguments, as far as this machine can run them. The template is chosen later."""
    theirs: dict[str, Any] = read_users_arguments(task.config) | ({} if gpus else _ON_A_CPU)
    if isinstance(name := theirs.get("deepspeed"), str):
        places = (folder / name for folder in (task.checkout, task.scripts, task.root))
        theirs["deepspeed"] = str(next((place for place in places if place.is_file()), name))
    for name in ("cutoff_len", "max_samples"):
        if not isinstance(theirs.get(name, 0), int):
            raise DataError(str(task.config), name, "should be a whole number")
    if not isinstance(theirs.get("save_steps", 0), int | float):
        raise DataError(str(task.config), "save_steps", "should be a number")
    if theirs.get("deepspeed"):  # It cannot resume from a checkpoint that has no optimizer.
        theirs["save_only_model"] = theirs.get("save_only_model") and None
    # Otherwise checkpoints of 100 GB each pile up.
    theirs.setdefault("save_total_limit", 1)
    theirs |= _save_often(theirs)
    unset = dict.fromkeys(("template", "max_samples", "streaming", "default_system"))
    return theirs | unset | {"cutoff_len": max(cutoff, theirs.get("cutoff_len", 0))}


def _save_often(theirs: dict[str, Any]) -> dict[str, Any]:
    """A killed training resumes from a checkpoint. All epochs are written as one, so steps must count."""
    strategy, steps = theirs.get("save_strategy", "steps"), theirs.get("save_steps", math.inf)
    # Choosing the best checkpoint ties saving to evaluation.
    if theirs.get("load_best_model_at_end") or strategy not in ("steps", "epoch"):
        return {}
    by_steps = {"save_strategy": "steps"} if strategy == "epoch" else {}
    return by_steps | {"save_steps": min(steps, _MOST_STEPS_UNSAVED)}


def read_users_template(settings: TrainSettings) -> str | None:
    return read_users_arguments(task.config).get("template") if (task := task_of(settings)) else None


def put_in_place(task: TaskFolder, files: TrainingFiles) -> None:
    """The task's data files and YAML become those that this run trains on, wherever the task was then."""
    for file in task.data_files:
        copy_in_place(files / "data" / DATA_FILE, file, task.outputs)
    begun = Run(files.run_folder).stage("train")
    before = Path(begun.settings["train"]["task"]) if begun else task.root
    arguments = read_yaml(files / llamafactory.CONFIG)
    for name, value in arguments.items():
        if isinstance(value, str) and Path(value).is_relative_to(before) and before != task.root:
            arguments[name] = str(task.root / Path(value).relative_to(before))
    write_arguments(task.config, arguments)


@dataclass(frozen=True)
class TaskTraining:
    task: TaskFolder
    files: TrainingFiles
    settings: TrainSettings

    def prepare(self, dataset: StockDataset, arguments: dict[str, Any]) -> None:
        theirs = read_users_arguments(self.task.config)
        self._write_data(dataset, self._plan_data(dataset, arguments["template"], theirs)[0])
        wanted = self.plan_arguments(dataset, arguments, len(dataset.rows))
        wanted["output_dir"] = self._claim_output(theirs)
        llamafactory.write_config(self.files / llamafactory.CONFIG, wanted)
        put_in_place(self.task, self.files)

    def plan_arguments(self, dataset: StockDataset, arguments: dict[str, Any], rows: int) -> dict[str, Any]:
        """Where the user's own value will do, it stays. `dataset` may be a sample of so many `rows`."""
        theirs, longest = read_users_arguments(self.task.config), max(row.tokens for row in dataset.rows)
        will_do = {
            "cutoff_len": longest < theirs.get("cutoff_len", _OLDEST_DEFAULT_CUTOFF),
            "max_samples": rows <= theirs.get("max_samples", 0),
            "overwrite_output_dir": not theirs.get("overwrite_output_dir"),
            "streaming": not theirs.get("streaming"),
            "eval_dataset": True,
        }
        kept = (name for name in will_do if will_do[name] and name not in self.settings.arguments)
        wanted = arguments | {name: theirs.get(name) for name in kept}
        wanted |= self._plan_data(dataset, arguments["template"], theirs)[1]
        if not self._find_obstacle(Path(str(theirs.get("output_dir", "")))):
            wanted["output_dir"] = theirs["output_dir"]
        # The cache shows afterwards which rows were read.
        return _drop_unset(wanted | {"cache_dir": str(self.files / "cache")})

    def _claim_output(self, theirs: dict[str, Any]) -> str:
        """Takes the user's `output_dir` if it is free, with ours as a link to it. Otherwise it takes ours."""
        ours, folder = self.files.output, Path(str(theirs.get("output_dir", "")))
        claim = folder / _CLAIM
        is_claimed = claim.is_file() and read_text(claim) == str(ours)
        for set_aside in filter(Path.is_symlink, self.files.run_folder.glob("train.old*/output")):
            if is_claimed and set_aside.readlink() == folder:
                release_output(set_aside)
        if ours.is_symlink():
            if ours.readlink() == folder and is_claimed:
                return str(theirs["output_dir"])
            ours.unlink()
        if problem := "was not used before" if ours.exists() else self._find_obstacle(folder):
            log.info("The YAML's output_dir %s, so the trainer saves in %s", problem, ours)
            return str(ours)
        write_text(claim, str(ours))
        ours.symlink_to(folder)
        return str(theirs["output_dir"])

    def _find_obstacle(self, folder: Path) -> str | None:
        if not folder.is_absolute():
            return "is no full path"
        if self.task.is_read_only(folder):
            return "is read-only"
        is_shared = self.task.outputs.resolve().is_relative_to(folder.resolve())
        if is_shared or (folder.exists() and (folder.is_file() or any(folder.iterdir()))):
            return "holds other files"
        is_writable = os.access(next(filter(Path.exists, (folder, *folder.parents))), os.W_OK)
        return None if is_writable else "cannot be written"

    def _plan_data(
        self, dataset: StockDataset, template: str, theirs: dict[str, Any]
    ) -> tuple[dict[str, str | None] | None, dict[str, Any]]:
        """Plans further columns and arguments for the checkout's entry, if that can carry the rows."""
        entries = _read_usable_entries(self.task)
        name = theirs["dataset"] if str(theirs.get("dataset")) in entries else next(iter(entries), "")
        columns = entries.get(name, {})
        copies = _plan_copies(columns, dataset)
        system = self._plan_system_prompt(columns, dataset, template, theirs)
        if copies is None or system is None:
            return None, {}
        return copies, system | {"dataset": name, "dataset_dir": str(self.task.trained_file.parent)}

    def _write_data(self, dataset: StockDataset, copies: dict[str, str | None] | None) -> None:
        dataset.write_rows(file := self.files / "data" / DATA_FILE, copies)
        if copies is not None:
            return
        log.info("The checkout's %s has no entry that can carry these rows, so we use our own.", INFO_FILE)
        entry = {"file_name": str(self.task.trained_file), "columns": dataset.columns}
        # The YAML may name one of these as its `eval_dataset`.
        others = {
            name: other.value | {"file_name": str(self.task.trained_file.parent / path.text())}
            for name, other in read_entries_beside(self.task.trained_file)
            if (path := other.find("file_name"))
        }
        write_json(file.with_name(INFO_FILE), others | {file.stem: entry})

    def _plan_system_prompt(
        self, columns: dict[str, str], dataset: StockDataset, template: str, theirs: dict[str, Any]
    ) -> dict[str, Any] | None:
        """Finds the arguments with which rows get their system prompt, or None if there are none."""
        prompt = dataset.system_prompt
        if "system" in columns or not prompt:
            return {"default_system": theirs.get("default_system") if prompt else None}
        if not self._has_default_system():
            return None
        is_built_in = (template, prompt, theirs.get("default_system")) == ("qwen", QWEN_SYSTEM_PROMPT, None)
        return {} if is_built_in else {"default_system": prompt}

    def _has_default_system(self) -> bool:
        """It came in 0.9.3. The script may run the checkout's code or the installed one."""
        source = self.task.checkout / "src" / "llamafactory" / "hparams" / "data_args.py"
        known = ["default_system" in read_text(source)] if source.is_file() else []
        executable = find_executable(self.settings.executable, "train")
        if executable and (version := versions_beside(executable).get("llamafactory")):
            known.append(parse_release(version) >= (0, 9, 3))
        return bool(known) and all(known)


def release_output(link: Path) -> None:
    """Makes a folder of the link, and moves into it all that it led to."""
    theirs = link.resolve()
    link.unlink()
    link.mkdir()
    (theirs / _CLAIM).unlink(missing_ok=True)
    for path in list(theirs.iterdir()):
        shutil.move(path, link)


def _read_usable_entries(task: TaskFolder) -> dict[str, dict[str, str]]:
    """Reads the columns of each entry that takes all the rows of our file, in the alpaca format."""
    entries = {}
    for name, field in read_entries_beside(task.trained_file):
        entry = {key: part.value for key, part in field.entries()}
        file = (task.trained_file.parent / str(entry.get("file_name"))).resolve()
        is_plain = entry.get("formatting", "alpaca") == "alpaca"
        is_plain &= not any(entry.get(key) for key in ("ranking", "num_samples", "hf_hub_url"))
        if is_plain and file in [ours.resolve() for ours in task.data_files]:
            columns = field.find("columns")
            named = {role: part.value for role, part in columns.entries()} if columns else _ALPACA_COLUMNS
            entries[name] = {role: column for role, column in named.items() if column}
    return entries


def _plan_copies(columns: dict[str, str], dataset: StockDataset) -> dict[str, str | None] | None:
    """Plans the further columns that an entry reads, or None if it cannot be served.

    LLaMA-Factory joins `prompt` and `query`, so one of them is left empty.
    """
    ours = dataset.columns
    if columns.get("query") == ours["prompt"]:
        ours["query"] = ours.pop("prompt")
    if not ours.keys() - {"system"} <= columns.keys() <= {"prompt", "query", "system", *ours}:
        return None
    copies = {column: ours.get(role) for role, column in columns.items() if column != ours.get(role)}
    return None if copies.keys() & set(ours.values()) else copies
