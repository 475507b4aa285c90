"""Writes a page as one HTML file that needs no network."""

import base64
import gzip
import hashlib
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import jinja2
import msgspec

from explore import __version__
from explore.core.errors import ExploreError
from explore.core.stats import Estimate
from explore.prompts.render import render_story
from explore.reports.blocks import Grid, Picture, Report
from explore.reports.summary import reference_groups, reference_in_words
from explore.reports.table_files import render_figure
from explore.runs.records import StoryResult
from explore.runs.trials import public_id
from explore.runs.verdicts import Verdict
from explore.system.files import check_writable, output_file

_TEMPLATES = Path(__file__).with_name("templates")
_STORIES_IN_CHUNK = 100


class ItemIndex:
    """Collects a page's items in the shapes that `templates/browser.js` reads.

    Finished chunks wait in a file. The page unpacks the listing when it opens, and a chunk on first use.
    """

    def __init__(self) -> None:
        self.listing: list[msgspec.Raw] = []
        self._waiting: list[object] = []
        self._file = TemporaryFile("w+")  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, result: StoryResult, verdicts: Sequence[Verdict]) -> None:
        listed = [result.story.id, list(map(_list_item, verdicts))]
        self.listing.append(msgspec.Raw(msgspec.json.encode(listed)))
        self._waiting.append({"text": render_story(result.story), "items": list(map(_detail_item, verdicts))})
        if len(self._waiting) == _STORIES_IN_CHUNK:
            print(packed(self._waiting), file=self._file)
            self._waiting = []

    def chunks(self) -> Iterator[str]:
        self._file.seek(0)
        yield from map(str.rstrip, self._file)
        yield packed(self._waiting)


def check_page(out: Path) -> None:
    check_writable(out)
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ExploreError(f"{out} exists and is no .html file. Write the page somewhere else.")


def write_page(report: Report, item_index: ItemIndex, out: Path) -> None:
    listing = packed(item_index.listing) if item_index.listing else None
    items = {"listing": listing, "chunks": item_index.chunks(), "chunk_size": _STORIES_IN_CHUNK}
    write_offline_page(out, "report.html", "browser.js", report=report, **items)


def write_offline_page(out: Path, template: str, script: str, **values: object) -> None:
    """`template` and `script` name files in `templates`."""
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
    environment.filters["svg"] = lambda figure: base64.b64encode(render_figure(figure, "svg")).decode()
    code = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("common.js", script))
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = environment.get_template(template).generate(
        version=__version__, script=code, script_hash=digest, **values
    )
    with output_file(out) as file:
        file.writelines(part.encode(errors="replace") for part in page)


def packed(value: object) -> str:
    """Returns compressed JSON in base64, which no text can break out of."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=4, mtime=0)).decode()


def _list_item(verdict: Verdict) -> list[object]:
    item = verdict.item
    about = (public_id(item), item.type, item.state, item.scenario, item.question, verdict.status)
    p_correct = _round_probability(item.p_correct) if item.is_measured else None
    counts = (item.choices.count(item.answer), len(item.choices), len(item.options))
    return [*about, p_correct, *counts, *reference_groups(item)]


def _detail_item(verdict: Verdict) -> dict[str, object]:
    item = verdict.item
    return {
        "options": [(option.text, option.kind, _round_probability(option.p)) for option in item.options],
        "reference": reference_in_words(item.reference),
        "cause": verdict.cause,
        "reasons": verdict.explanation,
        "barred": verdict.barred,
        "rationale": verdict.rationale,
    }


def _round_probability(probability: float) -> float:
    return probability if probability < 1e-4 else int(probability * 1e7 + 0.5) / 1e7
