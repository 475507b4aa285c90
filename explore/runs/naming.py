"""Names the run directory of a command that was given none, so that the same command finds it again."""

import hashlib
import json
from contextlib import suppress
from itertools import count
from pathlib import Path

from explore.errors import ExploreError
from explore.models.identity import Identity
from explore.runs.run import Run
from explore.settings import ModelSettings

RUNS = Path("runs")


def default_path(kind: str, model: ModelSettings, *key: object, folder: Path = RUNS) -> Path:
    """`key` should leave out settings at their defaults, or adding a setting would rename every run."""
    named = (model.model, model.served_name, model.scoring, model.system_prompt)
    digest = hashlib.sha256(json.dumps([*named, *key], sort_keys=True, default=str).encode())
    return folder / f"{kind}-{digest.hexdigest()[:8]}"


def first_free(prefix: Path, stage: str, model: Identity) -> Run:
    """Of the runs PREFIX-1, PREFIX-2 and so on, the first that holds no other weights' replies."""
    for number in count(1):
        run = Run(prefix.with_name(f"{prefix.name}-{number}"))
        if (before := run.manifest().stages.get(stage)) is None or before.model.matches(model):
            break
        with suppress(ExploreError), run.locked():
            run.unchecked(stage).set_aside()
    return run
