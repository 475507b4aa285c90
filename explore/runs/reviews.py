"""What reviewers have decided. It is stored apart from the judge's verdicts, and overrules them when read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from explore.questions.question import LETTERS
from explore.runs.records import Item
from explore.runs.verdicts import Judgement, Verdict
from explore.stories.corpus import natural_order
from explore.system.files import find_unused_path, read_record, write_record

REVIEW = "review"
_UNDONE = "undone"
Ruling = Literal["accept", "reject", "correct"]


@dataclass(frozen=True)
class BlindAnswer:
    """An answer given before the key was shown. `choice` is None if the reviewer found no clear answer.

    `is_error` says that they then rejected or corrected the item. A later open review leaves both alone.
    `follows_open` says that an open review of the item came first, so the key may have been known.
    """

    choice: int | None
    is_error: bool
    follows_open: bool = False


@dataclass(frozen=True)
class Review:
    """`item` is as the reviewer saw it, since a judge may change it later. No `answer` rejects it.

    `time` is when it was decided, in milliseconds since 1970, or 0 if that is not known.
    """

    story: str
    item: Item
    answer: int | None
    blind: BlindAnswer | None = None
    time: int = 0

    @property
    def ruling(self) -> Ruling:
        return "reject" if self.answer is None else "accept" if self.answer == self.item.answer else "correct"

    @property
    def in_words(self) -> str:
        return f"corrected to {LETTERS[self.answer or 0]}" if self.ruling == "correct" else f"{self.ruling}ed"

    def is_of(self, item: Item) -> bool:
        return (item.texts, item.answer) == (self.item.texts, self.item.answer)

    def seen(self, verdict: Verdict) -> Item:
        return verdict.item if self.is_of(verdict.item) else self.item

    def overrule(self, verdict: Verdict) -> Verdict:
        item = self.seen(verdict)
        if self.answer is None:
            rejected = replace(verdict, item=item, status="rejected", cause="reviewer", rationale=None)
            return replace(rejected, key_failed=verdict.cause == "unsupported")
        barred = tuple(text for text in verdict.barred if text not in item.texts)
        upheld = replace(verdict, item=item, status="reviewed", cause=None, barred=barred)
        if self.answer == item.answer:
            return upheld
        corrected = item.corrected(self.answer)
        unexplained = replace(upheld, rationale=None, rationale_fault=None, confidence=None, passages=())
        return replace(unexplained, item=corrected, status="corrected")


@dataclass(frozen=True)
class ReviewImport:
    """`source` is the name of the file that was imported."""

    source: str
    reviews: tuple[Review, ...]


class Reviews:
    """Each import is one file, so that it is applied and undone whole. The later overrules the earlier."""

    def __init__(self, run: Path) -> None:
        self._folder = run / REVIEW

    def __bool__(self) -> bool:
        return bool(self._by_story)

    def of(self, story: str) -> dict[str, Review]:
        """The story's reviews, by question id."""
        return self._by_story.get(story, {})

    def applied(self, judgement: Judgement) -> Judgement:
        if not (reviews := self.of(judgement.story)):
            return judgement
        verdicts = (reviews[v.item.id].overrule(v) if v.item.id in reviews else v for v in judgement.verdicts)
        return replace(judgement, verdicts=tuple(verdicts))

    def imports(self) -> list[ReviewImport]:
        """The imports that stand, the earliest first."""
        return list(map(_read, self._files()))

    def undone(self) -> list[ReviewImport]:
        return [_read(file) for file in self._folder.glob(f"{_UNDONE}*[0-9]")]

    def add(self, source: str, reviews: Sequence[Review]) -> None:
        last = int(files[-1].stem.removeprefix("import")) if (files := self._files()) else 0
        write_record(self._folder / f"import{last + 1}.json", ReviewImport(source, tuple(reviews)))
        vars(self).pop("_by_story", None)

    def undo(self) -> ReviewImport | None:
        """Takes back the last import, and keeps its file under another name."""
        if not (files := self._files()):
            return None
        undone = _read(files[-1])
        files[-1].rename(find_unused_path(self._folder / _UNDONE))
        vars(self).pop("_by_story", None)
        return undone

    def _files(self) -> list[Path]:
        files = (file for file in self._folder.glob("import*.json") if file.stem[len("import") :].isdecimal())
        return sorted(files, key=lambda file: natural_order(file.stem))

    @cached_property
    def _by_story(self) -> dict[str, dict[str, Review]]:
        by_story: dict[str, dict[str, Review]] = defaultdict(dict)
        for imported in self.imports():
            for review in imported.reviews:
                by_story[review.story][review.item.id] = review
        return by_story


def _read(file: Path) -> ReviewImport:
    return read_record(file, ReviewImport, "delete it, and import its CSV file again")
