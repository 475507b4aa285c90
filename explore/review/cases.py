"""A run's items as a reviewer gets them: with the key and the verdict that they had before any review."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from explore.core.errors import ExploreError
from explore.runs.manifest import MANIFEST
from explore.runs.records import Item
from explore.runs.reviews import REVIEW, Review, ReviewImport
from explore.runs.run import Run
from explore.runs.verdicts import Verdict, unjudged
from explore.stories.story import Story
from explore.system.files import read_record, write_record

_ID_FILE = Path(REVIEW, "id.json")


@dataclass(frozen=True)
class ReviewCase:
    """`earlier` is the imported decision that stands on it."""

    story: Story
    verdict: Verdict
    earlier: Review | None

    @property
    def item(self) -> Item:
        return self.earlier.seen(self.verdict) if self.earlier else self.verdict.item


def cases_of(run: Run) -> Iterator[ReviewCase]:
    run.search_settings()
    if run.kind.is_proved:
        raise ExploreError(f"The tracker has proved the answers of {run.path}, so they need no review.")
    for result in run.results.values():
        earlier = run.reviews.of(result.story.id)
        for verdict in (run.judged.get(result.story.id) or unjudged(result)).verdicts:
            yield ReviewCase(result.story, verdict, earlier.get(verdict.item.id))


def by_item(imports: Iterable[ReviewImport]) -> dict[tuple[str, str], list[tuple[str, Review]]]:
    """Each item's decisions in turn, by story and id, with the name of the file that each came from."""
    found = defaultdict(list)
    for imported in imports:
        for review in imported.reviews:
            found[review.story, review.item.id].append((imported.source, review))
    return found


@dataclass(frozen=True)
class _RunId:
    """`folder` is where the run last was."""

    id: str
    folder: str


def run_id(run: Run) -> str:
    """Tells the run from any other in a browser and in a file. It follows a move, but not a copy."""
    folder = run.path.resolve()
    known = _stored_id(folder)
    if known and known.folder == str(folder):
        return known.id
    if known and _stored_id(Path(known.folder)) != known:
        name = known.id
    else:
        made = f"{folder} {(folder / MANIFEST).stat().st_ctime_ns}"
        name = "r" + hashlib.sha256(os.fsencode(made)).hexdigest()[:8]
    with suppress(OSError):  # A run that cannot be written to gets the same id every time.
        write_record(folder / _ID_FILE, _RunId(name, str(folder)))
    return name


def _stored_id(folder: Path) -> _RunId | None:
    return read_record(folder / _ID_FILE, _RunId) if os.access(folder / _ID_FILE, os.R_OK) else None
