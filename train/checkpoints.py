"""What a trainer leaves in its output folder, and the model folder that is made from it."""

import json
import logging
import os
import shutil
from pathlib import Path

from explore.core.errors import ExploreError
from explore.stories.json_fields import read_json
from explore.system.files import write_json

log = logging.getLogger(__name__)

_WEIGHTS = ("*.safetensors", "*.safetensors.index.json", "pytorch_model*", "adapter_model*")
_MODEL_FILES = (*_WEIGHTS, "*config.json", "*token*", "vocab*", "merges.txt", "*.jinja", "*.py")


def weight_files(folder: Path) -> set[Path]:
    return {path for pattern in _WEIGHTS for path in folder.glob(pattern)}


def is_adapter(folder: Path) -> bool:
    return (folder / "adapter_config.json").is_file()


def whole_checkpoints(output: Path) -> list[Path]:
    return [folder for folder in output.glob("checkpoint-*") if folder.name.partition("-")[2].isdecimal()]


def clear_unfinished(output: Path) -> None:
    """LLaMA-Factory would resume from a checkpoint that was cut off, and refuses half-saved final weights."""
    for path in weight_files(output):
        path.unlink()
    for folder in whole_checkpoints(output):
        try:
            json.loads((folder / "trainer_state.json").read_bytes())  # The last file to be saved.
        except (FileNotFoundError, ValueError):
            log.info("Removing %s, which was not saved to the end.", folder.name)
            shutil.rmtree(folder)


def link_model_files(output: Path, folder: Path) -> None:
    folder.mkdir()
    for path in {path for pattern in _MODEL_FILES for path in output.glob(pattern) if path.is_file()}:
        try:
            os.link(path, folder / path.name)
        except OSError:
            shutil.copy(path, folder)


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
    for folder in whole_checkpoints(output):
        shutil.rmtree(folder)
    if not is_adapter(output):
        for path in weight_files(output):
            path.unlink()
