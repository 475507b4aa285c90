"""Applies a file of decisions to a run, so that an old decision never overrules a newer one."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from explore.review.page import History, group_reviews, identify_run, read_cases
from explore.review.rows import read_decisions
from explore.runs.reviews import BlindAnswer, Review, Ruling
from explore.runs.run import Run
from explore.runs.trials import public_id

_UNDONE = "it was undone"


@dataclass
class Imported:
    """`rulings` counts the decisions that changed anything.

    `replaced` has a line for each earlier decision that they overrule, and `outdated` for each decision
    of the file that was passed over. Of those, `blind_only` still gave a blind answer.
    """

    undecided: int
    rulings: Counter[Ruling] = field(default_factory=Counter)
    unchanged: int = 0
    blind_only: int = 0
    replaced: list[str] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)


def import_decisions(run: Run, file: Path, overrule: bool = False) -> Imported:
    """With `overrule`, every decision of the file counts as made now."""
    with run.locked():
        reviews, undecided = read_decisions(file, read_cases(run), identify_run(run))
        earlier, undone = group_reviews(run.reviews.imports()), group_reviews(run.reviews.undone())
        done, new = Imported(undecided), []
        for review in reviews:
            key = review.story, review.item.id
            given = replace(review, time=0) if overrule else review
            why = None if overrule else _explain_outdated(review, file.name, earlier[key], undone[key])
            if applied := _settle_review(given, why, earlier[key], done):
                new.append(applied)
                done.rulings[applied.ruling] += why is None
        if new:
            run.reviews.add(file.name, new)
    return done


def _explain_outdated(review: Review, source: str, earlier: History, undone: History) -> str | None:
    if earlier and earlier[-1][1].answer == review.answer:
        return None
    if review.time and any(old.answer == review.answer and old.time >= review.time for _, old in undone):
        return _UNDONE
    if not earlier:
        return None
    last_source, last = earlier[-1]
    # A row with no time is old if another file has overruled the same decision.
    is_repeat = last_source != source and any(old.answer == review.answer for _, old in earlier)
    is_old = review.time < last.time if review.time else is_repeat
    return f"it has since been {last.in_words} in {last_source}" if is_old else None


def _settle_review(
    review: Review, why_outdated: str | None, earlier: History, done: Imported
) -> Review | None:
    """Returns what is to be stored for the item, if anything. The rest goes into `done`."""
    name = f"{review.story} {public_id(review.item)}"
    source, last = earlier[-1] if earlier else ("", None)
    if why_outdated:
        done.outdated.append(f"{name}: {review.in_words}, but {why_outdated}")
        # To drop the blind answers of just the disputed items would bias the error rate.
        if why_outdated != _UNDONE and last and review.blind and not last.blind:
            done.blind_only += 1
            return replace(last, blind=review.blind)
        return None
    now = max(time.time_ns() // 1_000_000, last.time + 1 if last else 0)
    review = replace(review, time=review.time or now)
    if last is None:
        return review
    review = replace(review, blind=_merge_blind_answers(review, last))
    if last.answer != review.answer:
        done.replaced.append(f"{name}: {last.in_words} in {source}, and now {review.in_words}")
        return review
    if last.blind == review.blind:
        done.unchanged += 1
        return None
    return replace(review, time=max(review.time, last.time))


def _merge_blind_answers(review: Review, last: Review) -> BlindAnswer | None:
    """A first answer stands, since the reviewer has seen the key by the second."""
    if review.blind is None:
        return last.blind
    if last.blind is None:
        return replace(review.blind, follows_open=last.time < review.time)
    return replace(last.blind, is_error=review.blind.is_error)
