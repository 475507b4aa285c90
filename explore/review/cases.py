"""A run's items as a reviewer gets them: with the key and the verdict that they had before any review."""

from collections.abc import Iterator
from dataclasses import dataclass

from explore.core.errors import ExploreError
from explore.runs.records import Item
from explore.runs.reviews import Review
from explore.runs.run import Run
from explore.runs.verdicts import Verdict, unjudged
from explore.stories.story import Story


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
    if run.is_of_worlds():
        raise ExploreError(f"The tracker has proved the answers of {run.path}, so they need no review.")
    for result in run.results():
        earlier = run.reviews.of(result.story.id)
        for verdict in (run.unreviewed(result.story.id) or unjudged(result)).verdicts:
            yield ReviewCase(result.story, verdict, earlier.get(verdict.item.id))
