"""The note in a fine-tune's folder: what it was tuned from, on which stories, and for which prompts."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from explore.models.style import Style, in_style
from explore.prompts.render import Scoring
from explore.settings.schema import ModelSettings
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

NOTE_FILE = "explore.json"


@dataclass(frozen=True)
class Provenance:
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
    style: Style | None = None

    def save(self, folder: Path) -> None:
        write_record(folder / NOTE_FILE, self)


def read_provenance(model: str | None) -> Provenance | None:
    """None for anything but the folder of one of our fine-tunes."""
    if not model or not os.path.isfile(path := Path(model) / NOTE_FILE):  # noqa: PTH113 (never raises)
        return None
    return read_record(path, Provenance, "restore it from a copy")


def name_to_serve(model: str | None, name: str) -> str:
    """`name`, with the weights' hash added where a server could still hold a folder's earlier weights.

    Such a server reports the same path, and the note there is the new one, so only its name can tell.
    """
    provenance = read_provenance(model)
    if provenance and provenance.replaced == os.path.realpath(str(model)):
        return f"{name.removesuffix(tag := f'-{provenance.weights[:8]}')}{tag}"
    return name


def as_trained(settings: ModelSettings, provenance: Provenance | None, keep_scoring: bool) -> ModelSettings:
    """Prompts a fine-tune the way it was trained. Otherwise its tuning would seem lost."""
    if provenance is None:
        return settings
    scoring = settings.scoring if keep_scoring else provenance.scoring
    if scoring != provenance.scoring:
        log.warning("This model was tuned for %s scoring, but is used with %s.", provenance.scoring, scoring)
    elif (scoring, provenance.system_prompt) != (settings.scoring, settings.system_prompt):
        log.info("Using %s scoring and the system prompt that this model was tuned with.", scoring)
    return settings.model_copy(update={"scoring": scoring, "system_prompt": provenance.system_prompt})


def in_trained_style(settings: ModelSettings, model: str | None) -> ModelSettings:
    """If `model` is a fine-tune of ours, its note makes the choices that the settings leave open."""
    provenance = read_provenance(model)
    return in_style(settings, provenance.style) if provenance else settings


def trained_stories(model: ModelSettings) -> frozenset[str]:
    """The text hashes of the stories that the model was trained on. A server's note is with its `weights`."""
    provenance = read_provenance(model.model) or read_provenance(
        model.weights if "://" in (model.model or "") else None
    )
    return frozenset(provenance.stories if provenance else ())
