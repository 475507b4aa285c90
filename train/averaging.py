"""Averages the weights of several fine-tunes of one model. It needs no torch, and holds one shard."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (It gives numpy the type bfloat16.)
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from explore.core.errors import ExploreError
from explore.models.identity import hash_model_files, read_provenance
from explore.runner.stage import StageSpec, begin_stage
from explore.runs.run import Run
from explore.runs.training import DataReport
from explore.settings.schema import Settings
from explore.system.files import write_record
from explore.train.base_model import load_base

_SHARDS = "*.safetensors"


def can_average(model: Path) -> bool:
    return any(model.glob(_SHARDS))


def average_models(run: Run, models: Sequence[Path], settings: Settings) -> None:
    """The average takes the place of the run's training. It has seen every story that any of `models` has."""
    notes = {str(model): note for model in models if (note := read_provenance(str(model)))}
    if gone := [model for model in models if str(model) not in notes]:
        raise ExploreError(f"{gone[0]} is gone, and an average needs it. Restore it, or pass --no-fill.")
    first, hashes = notes[str(models[0])], {model: note.weights for model, note in notes.items()}
    spec = StageSpec("train", {"averaged": list(hashes.values())})
    with begin_stage(run, spec, load_base(str(models[0])).identity(), settings):
        shutil.rmtree(draft := run.training / "model.tmp", ignore_errors=True)
        shutil.copytree(models[0], draft, ignore=shutil.ignore_patterns(_SHARDS))
        average_weights(models, draft)
        stories = {text: story for note in notes.values() for text, story in note.stories.items()}
        replace(first, weights=hash_model_files(draft), stories=stories, replaced=None, averaged=hashes).save(
            draft
        )
        write_record(run.training.report, DataReport(0, 0, 0, settings.train.cutoff, {}, ()))
        draft.rename(run.training.model)


def average_weights(models: Sequence[Path], out: Path) -> None:
    """The result has the first model's shards and precision."""
    try:
        with ExitStack() as stack:
            opened = [
                {file.name: stack.enter_context(safe_open(file, "numpy")) for file in model.glob(_SHARDS)}
                for model in models
            ]
            places = [{name: shard for shard in own.values() for name in shard.keys()} for own in opened]  # noqa: SIM118
            for file, shard in opened[0].items():
                means = {name: _mean([own[name].get_tensor(name) for own in places]) for name in shard.keys()}  # noqa: SIM118
                save_file(means, out / file, shard.metadata())
    except (SafetensorError, KeyError, ValueError) as error:
        raise ExploreError(
            f"The weights of {' and '.join(map(str, models))} cannot be averaged: {error}. Pass --no-fill."
        ) from error


def _mean(tensors: Sequence[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    """Sums in float32, since bfloat16 would round away most of what the models differ by."""
    return np.asarray(np.mean(tensors, axis=0, dtype=np.float32), tensors[0].dtype)
