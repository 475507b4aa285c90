"""Whether a user's script really trained the given model on the given rows, by what LLaMA-Factory leaves."""

import logging
import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from explore.core.errors import ExploreError
from explore.runs.training import TrainingFiles
from explore.settings.schema import TrainSettings
from explore.system.reading import read_text
from explore.train.base_model import VERBATIM, TrainingTemplate
from explore.train.dataset import Dataset

log = logging.getLogger(__name__)

_SAMPLED_ROWS = 16
# Tokens at each end of a row's text, which may merge with the template's.
_EDGE = 2
_SCHEMA_BYTES = 4096
_STARTED_FROM = re.compile(r"fine-tuned version of \[(.*?)\]\(https://")


@dataclass(frozen=True)
class Doubt:
    """`is_sure` where the traces show other training, and not just too little."""

    text: str
    is_sure: bool = False
    has_traces: bool = True


def settle(doubts: Sequence[Doubt | None], settings: TrainSettings) -> None:
    """`--script` may run any trainer, so only the task's script has to leave LLaMA-Factory's traces."""
    for doubt in filter(None, doubts):
        if not settings.trust_script and (doubt.has_traces or settings.task):
            raise ExploreError(
                f"{doubt.text} Check what the script passes to its trainer, then rerun with --afresh. To "
                "accept the model as it is, set train.trust_script."
            )
        log.warning("%s", doubt.text)


def doubt_of_model(files: TrainingFiles, base: str) -> Doubt | None:
    card = files.output / "README.md"
    if not (found := card.is_file() and _STARTED_FROM.search(read_text(card))):
        return Doubt(
            f"Nothing shows that the script started from {base}: it left no model card.", has_traces=False
        )
    if Path(found[1]).resolve() != Path(base).resolve():
        return Doubt(f"The script started from {found[1]}, and not from {base}.", is_sure=True)
    return None


async def doubt_of_data(files: TrainingFiles, dataset: Dataset, layout: TrainingTemplate) -> Doubt | None:
    """Looks for a spread of rows, the last among them, in the trainer's cache of token ids."""
    caches = [file for file in (files / "cache").rglob("cache-*.arrow") if _holds_tokens(file)]
    if not caches:
        return Doubt(
            "Nothing shows which data the script read: it left no tokenized rows in our cache.",
            has_traces=False,
        )
    places = np.unique(np.linspace(0, len(dataset.rows) - 1, _SAMPLED_ROWS).astype(int))
    asked, template = [dataset.rows[at].turns[0][0] for at in places], layout.chat.template
    read = sum(_is_in(caches, tokens[_EDGE:-_EDGE]) for tokens in await template.encode(asked))
    if read < len(asked):
        return Doubt(f"The script read {read} of {len(asked)} sampled rows of this run's data.", not read)
    prompt = asked[0] if layout.template == VERBATIM else (await layout.chat.frame()).wrap(asked[0])
    if not _is_in(caches, (await template.encode([prompt]))[0]):
        return Doubt("The script trained with another template or system prompt than the model will be sent.")
    return None


def _holds_tokens(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"input_ids" in opened.read(_SCHEMA_BYTES)


def _is_in(caches: Sequence[Path], tokens: Sequence[int]) -> bool:
    """`datasets` stores `input_ids` uncompressed, as 32-bit integers."""
    wanted = np.array(tokens, "<i4").tobytes()
    for file in caches:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(wanted) >= 0:
                return True
    return False
