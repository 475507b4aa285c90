"""The note in a fine-tune's folder: what it was tuned from, on which stories, and for which prompts."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from explore.files import read_record, write_record
from explore.prompts import Scoring
from explore.settings import ModelSettings

log = logging.getLogger(__name__)

NOTE_FILE = "explore.json"


@dataclass(frozen=True)
class Origin:
    """`stories` maps the text hash of every story trained on, in any round, to its id.

    `replaced` is this folder's path, if an earlier fine-tune stood there.
    """

    base: str
    weights: str
    scoring: Scoring
    system_prompt: str
    stories: dict[str, str]
    replaced: str | None = None
    format: int = 1

    def save(self, folder: Path) -> None:
        write_record(folder / NOTE_FILE, self)


def read_origin(model: str | None) -> Origin | None:
    """None for anything but the folder of one of our fine-tunes."""
    if not model or not os.path.isfile(path := Path(model) / NOTE_FILE):  # noqa: PTH113 (never raises)
        return None
    return read_record(path, Origin, "restore it from a copy")


def name_to_serve(model: str | None, name: str) -> str:
    """`name`, with the weights' hash added where a server could still hold a folder's earlier weights.

    Such a server reports the same path, and the note there is the new one, so only its name can tell.
    """
    origin = read_origin(model)
    if origin and origin.replaced == os.path.realpath(str(model)):
        return f"{name.removesuffix(tag := f'-{origin.weights[:8]}')}{tag}"
    return name


def as_trained(settings: ModelSettings, origin: Origin | None, keep_scoring: bool) -> ModelSettings:
    """Prompts a fine-tune the way it was trained. Otherwise its tuning would seem lost."""
    if origin is None:
        return settings
    scoring = settings.scoring if keep_scoring else origin.scoring
    if scoring != origin.scoring:
        log.warning("This model was tuned for %s scoring, but is used with %s.", origin.scoring, scoring)
    elif (scoring, origin.system_prompt) != (settings.scoring, settings.system_prompt):
        log.info("Using %s scoring and the system prompt that this model was tuned with.", scoring)
    return settings.model_copy(update={"scoring": scoring, "system_prompt": origin.system_prompt})


def warn_if_trained_on(hashes: Mapping[str, str], model: ModelSettings, role: str) -> None:
    """`hashes` has each story's text hash, by id. A server's note is with its `weights`."""
    origin = read_origin(model.model) or read_origin(model.weights if "://" in (model.model or "") else None)
    if origin and (seen := [story for story, text in hashes.items() if text in origin.stories]):
        log.warning(
            "The %s was trained on %d of these stories, such as %s, so its accuracy here is no test.",
            role,
            len(seen),
            seen[0],
        )
