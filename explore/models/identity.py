"""Tells whether two models have the same weights, and reads the note in a fine-tune's folder.

A name cannot identify a model, since it may stay while the weights change.
"""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from explore.models.chat import THOUGHT_TOKENS, Style, with_style
from explore.prompts.render import Prompt, Scoring
from explore.questions.question import LETTERS
from explore.settings.schema import Api, ModelSettings
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

# Identical requests to one server drift by about 0.03, and a bfloat16 logit moves in steps of up to 0.125.
# This bounds the mean difference in the probes' log-probabilities.
_TOLERANCE = 0.1
# A server that shows more drift is allowed three times its own, up to this.
_WIDEST_TOLERANCE = 0.5
# Identical weights in float32 repeat to about 1e-5.
_LEAST_CHANGE = 1e-3
_DTYPES = ("float32", "bfloat16", "float16")
_MODEL_FILES = ("*.safetensors", "pytorch_model*.bin", "*config.json", "tokenizer.*", "*.jinja")

PROBES = (
    Prompt(
        "Mara puts her keys in the drawer and goes out. While she is away, Theo moves them to the shelf.",
        "Where will Mara look for her keys?",
        ("On the shelf", "In her coat", "In the drawer", "In the car", "Under the mat", "In Theo's bag"),
    ),
    Prompt(
        "Ines smiles and says that the soup is lovely. When Oskar turns round, she pours it into the sink.",
        "What does Oskar believe?",
        (
            "Ines is ill",
            "The soup is cold",
            "Ines lied",
            "The sink is blocked",
            "Ines likes it",
            "It is late",
        ),
    ),
    Prompt(
        "Priya has waited an hour at the station. Her phone shows no message, and the last train has left.",
        "How does Priya feel?",
        ("Proud", "Let down", "Amused", "Sleepy", "Grateful", "Jealous"),
    ),
)

NOTE_FILE = "explore.json"


@dataclass(frozen=True)
class Route:
    """How a server is asked. Under `chat`, it lists `top_logprobs` tokens, and calls itself `model`."""

    api: Api = "completions"
    top_logprobs: int | None = None
    model: str | None = None
    thinks: bool = False

    @property
    def thought_tokens(self) -> int:
        return THOUGHT_TOKENS if self.thinks else 0

    def __str__(self) -> str:
        if self.api == "completions":
            return "completions with every letter's log-probability"
        listed = f"the top {self.top_logprobs:,}" if self.top_logprobs else "no"
        return f"chat with {listed} log-probabilities" + (" after thinking" if self.thinks else "")

    def changes_to(self, other: "Route") -> list[str]:
        if str(self) != str(other):
            return [f"route was {self} and is now {other}"]
        return [] if self == other else [f"name on its server was {self.model} and is now {other.model}"]


@dataclass(frozen=True)
class Identity:
    """`weights` is a content hash where the files are at hand. A server has `answers` to `PROBES` instead.

    Light tuning may not move those, so a served fine-tune of ours also has the hash from its note, `tuning`.
    `drift` is how far they would move if they were measured again. `root` is the path that it reports.
    `style` is how the model was prompted, for the probes too. `route` means nothing in this process.
    """

    name: str
    weights: str | None = None
    answers: tuple[float, ...] = ()
    tuning: str | None = None
    drift: float = 0.0
    root: str | None = None
    style: Style | None = None
    route: Route = Route()

    @property
    def is_served(self) -> bool:
        return self.weights is None

    @property
    def source(self) -> str:
        """Names the weights, since a server's name for a model may be only `judge`."""
        return self.root or self.route.model or self.name

    @property
    def most_options(self) -> int:
        """The most options for which the server can list every letter."""
        if not (listed := self.route.top_logprobs):
            return len(LETTERS)
        return min(len(LETTERS), listed // len(style_of(self).spellings))

    @property
    def dtype(self) -> str | None:
        """The precision, which is known only of a model in this process."""
        suffix = (self.weights or "").rpartition(":")[2]
        return suffix if suffix in _DTYPES else None

    def style_changes(self, other: "Identity") -> list[str]:
        route = self.route.changes_to(other.route) if self.is_served and other.is_served else []
        if not route and self._is_elsewhere(other):
            return [f"path on its server was {self.root} and is now {other.root}"]
        return route or style_of(self).changes_to(style_of(other))

    def _is_elsewhere(self, other: "Identity") -> bool:
        """Light tuning passes the probes, so only our own note can show that two paths hold one model."""
        has_same_note = self.tuning is not None and self.tuning == other.tuning
        return bool(self.root and other.root and Path(self.root) != Path(other.root) and not has_same_note)

    def matches(self, other: "Identity") -> bool:
        if self.weights or other.weights or len(self.answers) != len(other.answers):
            return self.weights is not None and self.weights == other.weights
        if (self.tuning, self.route) != (other.tuning, other.route) or self._is_elsewhere(other):
            return False
        tolerance = min(_WIDEST_TOLERANCE, max(_TOLERANCE, 3 * self.drift, 3 * other.drift))
        return self.distance(other) <= tolerance

    def is_same_model(self, other: "Identity") -> bool:
        """Whether both can share a directory. Light tuning passes the probes, so labels must agree too."""
        has_same_labels = (self.name, self.root) == (other.name, other.root)
        is_same = self.matches(other) and not self.style_changes(other)
        return is_same and (has_same_labels or not self.is_served)

    def has_moved_from(self, other: "Identity") -> bool:
        """Whether two servers' answers differ by clearly more than either's drift."""
        return self.distance(other) > max(_LEAST_CHANGE, 2 * self.drift, 2 * other.drift)

    def distance(self, other: "Identity") -> float:
        """The mean difference between two servers' answers to the probes."""
        gaps = [abs(mine - theirs) for mine, theirs in zip(self.answers, other.answers, strict=True)]
        return sum(gaps) / max(1, len(gaps))


def name_in_public(source: str) -> str:
    """A folder loses all but the end of its path."""
    path = PurePath(source)
    name = "/".join(path.parts[-3:] if path.parts[-2:] == ("train", "model") else path.parts[-1:])
    return name if path.is_absolute() else source


# The identity of a stage that asks no model.
NO_MODEL = Identity("none", "none")


@dataclass(frozen=True)
class Provenance:
    """`stories` maps the text hash of every story trained on, in any round, to its id.

    `replaced` is this folder's path, if an earlier fine-tune stood there. `averaged` maps the folder of each
    model in an average to its hash.
    """

    base: str
    weights: str
    scoring: Scoring
    system_prompt: str
    stories: dict[str, str]
    replaced: str | None = None
    format: int = 1
    style: Style | None = None
    averaged: dict[str, str] | None = None

    def save(self, folder: Path) -> None:
        write_record(folder / NOTE_FILE, self)


def style_of(record: Identity | Provenance) -> Style:
    """A record with no style stands for the default one."""
    return record.style or Style()


def with_recorded_style(settings: ModelSettings, begun: Identity | None) -> ModelSettings:
    """Takes whatever the settings leave open from the model that a run began with."""
    if begun is None or begun == NO_MODEL:
        return settings
    dtype = begun.dtype if settings.dtype == "auto" and begun.dtype else settings.dtype
    kept: dict[str, object] = {"dtype": dtype}
    if begun.route.api == "chat" and settings.route != "completions" and settings.top_logprobs is None:
        kept["top_logprobs"] = begun.route.top_logprobs
    if begun.route.thinks and settings.thinks is None:
        kept["thinks"] = True
    return with_style(settings, style_of(begun)).model_copy(update=kept)


def hash_model_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def read_provenance(model: str | None) -> Provenance | None:
    """Returns None for anything but the folder of one of our fine-tunes."""
    if not model or not os.path.isfile(path := Path(model) / NOTE_FILE):  # noqa: PTH113 (never raises)
        return None
    return read_record(path, Provenance, "restore it from a copy")


def name_to_serve(model: str | None, name: str) -> str:
    """Adds the weights' hash to `name` where a server could still hold a folder's earlier weights.

    Such a server reports the same path, and the note there is the new one, so only its name can tell.
    """
    provenance = read_provenance(model)
    if provenance and provenance.replaced == os.path.realpath(str(model)):
        return f"{name.removesuffix(tag := f'-{provenance.weights[:8]}')}{tag}"
    return name


def with_trained_prompt(
    settings: ModelSettings, provenance: Provenance | None, keep_scoring: bool
) -> ModelSettings:
    """Prompts a fine-tune the way it was trained. Otherwise its tuning would seem lost."""
    if provenance is None:
        return settings
    scoring = settings.scoring if keep_scoring else provenance.scoring
    if scoring != provenance.scoring:
        log.warning("This model was tuned for %s scoring, but is used with %s.", provenance.scoring, scoring)
    elif (scoring, provenance.system_prompt) != (settings.scoring, settings.system_prompt):
        log.info("Using %s scoring and the system prompt that this model was tuned with.", scoring)
    return settings.model_copy(update={"scoring": scoring, "system_prompt": provenance.system_prompt})


def with_trained_style(settings: ModelSettings, model: str | None) -> ModelSettings:
    """If `model` is a fine-tune of ours, its note makes the choices that the settings leave open."""
    provenance = read_provenance(model)
    return with_style(settings, style_of(provenance)) if provenance else settings


def read_trained_stories(model: ModelSettings) -> frozenset[str]:
    """Reads the text hashes of the model's training stories. A server's note is with its `weights`."""
    served = model.weights if "://" in (model.model or "") else None
    provenance = read_provenance(model.model) or read_provenance(served)
    return frozenset(provenance.stories if provenance else ())
