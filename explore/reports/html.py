"""A report as one HTML file that needs no network.

Items go in as compressed JSON in base64, which no text can break out of. The list of items is unpacked
when the page opens, and the rest, some stories at a time, when it is first needed.
"""

import base64
import gzip
import hashlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import msgspec

from explore.core.errors import ExploreError
from explore.core.stats import Estimate
from explore.core.version import __version__
from explore.prompts.render import render_story
from explore.reports.blocks import Grid, Picture
from explore.reports.report import Report
from explore.runs.records import StoryResult
from explore.runs.verdicts import Verdict
from explore.system.files import check_writable, replacing

_TEMPLATES = Path(__file__).with_name("templates")
_STORIES_IN_CHUNK = 100


@dataclass
class ItemIndex:
    """Collects the items. `templates/browser.js` reads these shapes. Chunks are packed on a thread."""

    listing: list[object] = field(default_factory=list)
    _packer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _packed: list[Future[str]] = field(default_factory=list)
    _waiting: list[object] = field(default_factory=list)

    def add(self, result: StoryResult, verdicts: Sequence[Verdict]) -> None:
        self.listing.append([result.story.id, list(map(_listed, verdicts))])
        self._waiting.append({"text": render_story(result.story), "items": list(map(_detail, verdicts))})
        if len(self._waiting) == _STORIES_IN_CHUNK:
            self._packed.append(self._packer.submit(_packed, self._waiting))
            self._waiting = []

    def chunks(self) -> list[str]:
        return [*(each.result() for each in self._packed), _packed(self._waiting)]


def check_page(out: Path) -> None:
    check_writable(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ExploreError(f"{out} exists and is no .html file. Write the page somewhere else.")


def write_page(report: Report, item_index: ItemIndex, out: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests |= {
        "grid": lambda it: isinstance(it, Grid),
        "picture": lambda it: isinstance(it, Picture),
        "estimate": lambda it: isinstance(it, Estimate),
    }
    script = (_TEMPLATES / "browser.js").read_text(encoding="utf-8")
    page = environment.get_template("report.html").generate(
        report=report,
        version=__version__,
        listing=_packed(item_index.listing) if item_index.listing else None,
        chunks=item_index.chunks(),
        chunk_size=_STORIES_IN_CHUNK,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with replacing(out) as file:
        file.writelines(part.encode(errors="replace") for part in page)


def _listed(verdict: Verdict) -> list[object]:
    item = verdict.item
    figures = (
        _rounded(item.p_correct),
        item.choices.count(item.answer),
        len(item.choices),
        len(item.options),
    )
    return [item.id, item.type, item.state, item.scenario, item.question, verdict.status, *figures]


def _detail(verdict: Verdict) -> dict[str, object]:
    item = verdict.item
    return {
        "options": [(option.text, option.kind, _rounded(option.p)) for option in item.options],
        "cause": verdict.cause,
        "reasons": verdict.reasons,
        "barred": verdict.barred,
        "rationale": verdict.rationale,
    }


def _rounded(probability: float) -> float:
    return probability if probability < 1e-4 else int(probability * 1e7 + 0.5) / 1e7


def _packed(value: object) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=4, mtime=0)).decode()
