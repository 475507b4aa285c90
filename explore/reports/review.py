"""What reviewers decided, and the label error rate that their blind sample gives."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import get_args

from explore.core.stats import ClusteredMean
from explore.reports.blocks import COUNT, Block, Column, Grid, Note
from explore.reports.formatting import counted, percent
from explore.runs.reviews import Review, Ruling
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, unjudged

_RULINGS: tuple[Ruling, ...] = get_args(Ruling)


@dataclass
class ReviewSummary:
    """`rulings` are keyed by the judge's status. Only blind reviews count for `errors` and `disagreed`.

    `spared` counts the rejected items whose published question stands, since they are composed.
    """

    rulings: dict[str, Counter[Ruling]] = field(default_factory=lambda: defaultdict(Counter))
    errors: ClusteredMean = field(default_factory=ClusteredMean)
    disagreed: ClusteredMean = field(default_factory=ClusteredMean)
    spared: int = 0

    def add(self, unreviewed: Judgement, reviews: Mapping[str, Review]) -> None:
        for verdict in unreviewed.verdicts:
            if (review := reviews.get(verdict.item.id)) is None:
                continue
            self.rulings[verdict.status][review.ruling] += 1
            self.spared += review.ruling == "reject" and not review.overrule(verdict).denies_sketch
            # A judge that ran later may have dropped or repaired the item.
            if review.blind and verdict.accepted and review.is_of(verdict.item):
                self.errors.add(review.story, review.blind.is_error)
                if not review.blind.follows_open:
                    self.disagreed.add(review.story, review.blind.choice != review.item.answer)


def summarise_review(run: Run) -> ReviewSummary:
    summary = ReviewSummary()
    for story in filter(run.reviews.of, run.story_ids()):
        summary.add(run.unreviewed(story) or unjudged(run.result(story)), run.reviews.of(story))
    return summary


def in_words(rulings: Counter[Ruling]) -> str:
    return ", ".join(f"{rulings[ruling]:,} {ruling}ed" for ruling in _RULINGS)


def review_findings(summary: ReviewSummary) -> Iterator[Note]:
    if not (rulings := sum(summary.rulings.values(), Counter[Ruling]())):
        return
    left_out = ", and leave the corrected ones out" if rulings["correct"] else ""
    yield Note(
        f"Reviewers decided on {counted(rulings.total(), 'item')}: {in_words(rulings)}. The judge's figures "
        f"are from before that. The target's are of the items that stand after it{left_out}."
    )
    if summary.spared:
        yield Note(
            f"For {counted(summary.spared, 'rejected item')} the fault may lie only in the reference, so "
            "training keeps the published question. If the key is wrong, correct the item instead."
        )
    if summary.errors:
        errors = summary.errors.share()
        yield Note(
            f"Label error rate before review: {percent(errors)}, rejected or corrected in a blind sample of "
            f"{counted(errors.count, 'item')} from {counted(errors.stories, 'story')}."
            + _first_answers(summary)
        )


def _first_answers(summary: ReviewSummary) -> str:
    if not summary.disagreed:
        return ""
    share = summary.disagreed.share()
    text = f" Before the key was shown, {percent(share)} of the reviewers' answers differed from it."
    if known := summary.errors.share().count - share.count:
        text += f" That leaves out {counted(known, 'item')} whose key an open review had shown."
    return text


def review_blocks(summary: ReviewSummary) -> Iterator[Block]:
    if summary.rulings:
        counts = (Column(f"{ruling}ed", f"{ruling}ed", "count") for ruling in _RULINGS)
        grid = Grid("review", (Column("status", "Status before review"), COUNT, *counts))
        for status, rulings in sorted(summary.rulings.items()):
            grid.add(status, rulings.total(), *(rulings[ruling] for ruling in _RULINGS))
        yield grid
    if summary.errors:
        grid = Grid(
            "blind", (Column("figure", "Blind sample"), COUNT, Column("share", "Share (95%)", "share"))
        )
        for name, tally in (("Label errors", summary.errors), ("First answer differed", summary.disagreed)):
            if tally:
                grid.add(name, tally.share().count, tally.share())
        yield grid
