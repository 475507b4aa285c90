"""Tells whether two models have the same weights. A name cannot: it may stay while the weights change."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from explore.prompts import Prompt

# Identical requests to one server drift by about 0.03, and a bfloat16 logit moves in steps of up to 0.125.
# This bounds the mean difference in the probes' log-probabilities.
_TOLERANCE = 0.1
# A server that shows more drift is allowed three times its own, up to this.
_WIDEST_TOLERANCE = 0.5
# Identical weights in float32 repeat to about 1e-5.
_LEAST_CHANGE = 1e-3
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


@dataclass(frozen=True)
class Identity:
    """`weights` is a content hash where the files are at hand. A server has `answers` to `PROBES` instead.

    Light tuning may not move those, so a served fine-tune of ours also has the hash from its note, `tuning`.
    `drift` is how far its answers moved when it was asked again. `root` is the path that it reports.
    """

    name: str
    weights: str | None = None
    answers: tuple[float, ...] = ()
    tuning: str | None = None
    drift: float = 0.0
    root: str | None = None

    def matches(self, other: "Identity") -> bool:
        if self.weights or other.weights or len(self.answers) != len(other.answers):
            return self.weights is not None and self.weights == other.weights
        tolerance = min(_WIDEST_TOLERANCE, max(_TOLERANCE, 3 * self.drift, 3 * other.drift))
        return self.tuning == other.tuning and self.distance(other) <= tolerance

    def is_surely(self, other: "Identity") -> bool:
        """For a directory that models share. Light tuning can pass the probes, so labels must agree too."""
        has_same_labels = (self.name, self.root) == (other.name, other.root)
        return self.matches(other) and (has_same_labels or not self.answers)

    def has_moved_from(self, other: "Identity") -> bool:
        """Whether two servers' answers differ by clearly more than either's drift."""
        return self.distance(other) > max(_LEAST_CHANGE, 2 * self.drift, 2 * other.drift)

    def distance(self, other: "Identity") -> float:
        """The mean difference between two servers' answers to the probes."""
        gaps = [abs(mine - theirs) for mine, theirs in zip(self.answers, other.answers, strict=True)]
        return sum(gaps) / max(1, len(gaps))


# For a stage that asks none.
NO_MODEL = Identity("none", "none")


def hash_model_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
