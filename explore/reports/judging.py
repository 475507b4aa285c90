"""What the judge and the reviewers decided: the gate, the share kept, and the rate of label errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

from explore.core.stats import ClusteredMean
from explore.judge.gate import FEWEST_PLANTED, find_passable_types
from explore.models.protocol import inexact_warnings
from explore.questions.types import GIVEN, TYPES
from explore.reports.blocks import Block, Column, Grid, Note, counted, duration, note_skips, percent
from explore.reports.summary import ALL
from explore.runs.reply_cache import bases_in
from explore.runs.reviews import Ruling
from explore.runs.run import Run
from explore.runs.verdicts import FAULTS, STATE_ANCHOR, Gate, GateItemKind, Judgement, unjudged

_GATE_ITEMS: dict[GateItemKind, str] = {
    "wrong_key": "Wrong keys caught",
    "second_right": "Second right options caught",
    "control": "Sound controls passed",
}
_OUTCOMES = (
    "verified",
    "adjudicated",
    "unverified",
    "unsupported",
    "second_right",
    "bad_anchor",
    "unreadable",
)
_RULINGS: tuple[Ruling, ...] = get_args(Ruling)
_SHARE = Column("share", "share")


class JudgeSummary:
    """`kept` and `outcomes` are keyed by question type, and by `ALL`. `kept` leaves out the items of a
    type that the judge passed over. `untrusted` counts the items that it changed without passing the gate."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.gate = run.gate() or Gate()
        self.usage = self.gate.usage
        self.searched = len(run.results)
        self.stories = 0
        self.kept: dict[str, ClusteredMean] = defaultdict(ClusteredMean)
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self.untrusted = 0
        self.repaired = Counter[bool]()
        self.rationales = 0
        self.rationale_faults = Counter[str]()
        self.written = 0
        self.published = Counter[str]()

    def add(self, judgement: Judgement) -> None:
        self.stories += 1
        self.usage += judgement.usage
        self.rationales += len(judgement.rationales)
        self.written += sum(map(len, judgement.written.values()))
        for question in judgement.published:
            state = "unsupported" if question.is_unsupported else "barred" if question.barred else "sound"
            self.published[state] += 1
        for verdict in judgement.verdicts:
            is_unread = verdict.status == "unverified" and verdict.confidence is None and not verdict.reasons
            is_passed_over = self.gate.beats_chance and is_unread
            for name in (verdict.item.type, ALL):
                if not is_passed_over:
                    self.kept[name].add(judgement.story, verdict.accepted)
                self.outcomes[name][verdict.cause or verdict.status] += 1
            if verdict.repairs or not verdict.accepted:
                tested_as = STATE_ANCHOR if verdict.anchor_failed else verdict.item.type
                self.untrusted += not self.gate.trusts(tested_as)
            if verdict.repairs:
                self.repaired[verdict.accepted] += 1
            if verdict.rationale_fault:
                self.rationale_faults[verdict.rationale_fault] += 1
            self.rationales += verdict.rationale is not None


@dataclass
class ReviewSummary:
    """`rulings` are keyed by the judge's status. Only blind reviews count for `errors` and `disagreed`.

    `spared` counts the rejected items whose published question stands, since they are composed.
    """

    rulings: dict[str, Counter[Ruling]] = field(default_factory=lambda: defaultdict(Counter))
    errors: ClusteredMean = field(default_factory=ClusteredMean)
    disagreed: ClusteredMean = field(default_factory=ClusteredMean)
    spared: int = 0


def summarise_judging(run: Run) -> JudgeSummary:
    summary = JudgeSummary(run)
    for judgement in run.judged.values():
        summary.add(judgement)
    return summary


def assess_judging(summary: JudgeSummary) -> Iterator[Note]:
    outcomes, balanced = summary.outcomes[ALL], summary.gate.balanced_accuracy()
    if outcomes["proved"]:
        yield Note("Every answer comes from the tracker, which follows who saw and heard what.")
    elif not summary.usage.calls:
        yield Note.warning(
            "No judge has checked the items. Some may be hard only because a distractor is right too."
        )
    elif balanced is None:
        yield Note.warning("The judge was not tested on planted faults, so the items count as unverified.")
    else:
        passed = summary.gate.passed
        alarms, controls = summary.gate.false_alarms
        yield Note(
            f"The judge {'passed' if passed else 'failed'} its test, with a balanced accuracy of "
            f"{percent(balanced)} on {counted(balanced.count, 'planted item')}, where chance is 50%. It "
            f"ruled against {alarms:,} of the {controls:,} that were sound.",
            "plain" if passed else "warning",
        )
        yield from _warn_of_failed_types(summary.gate)
    if summary.usage.calls and ALL in summary.kept:
        kept = summary.kept[ALL].share()
        yield Note(f"It kept {percent(kept)} of {counted(kept.count, 'item')}.")
        yield from _warn_of_untrusted(summary)
    if summary.usage.calls and (waiting := summary.searched - summary.stories):
        yield Note.warning(f"Not judged yet: {counted(waiting, 'story')}.")


def present_judging(summary: JudgeSummary) -> Iterator[Block]:
    status, outcomes = summary.run.status("judge"), summary.outcomes
    bases, tokens = bases_in(summary.run.path / "judge")  # As the report's table of costs counts them.
    yield Note(
        f"Judged {summary.stories:,} of {counted(summary.searched, 'story')} with "
        f"{counted(bases.total(), 'prompt')} and {tokens:,} tokens in {duration(status.seconds)}."
    )
    if summary.gate.plants:
        yield from present_gate(summary.gate)
    if summary.stories:
        seen = [outcome for outcome in _OUTCOMES if outcomes[ALL][outcome]]
        counts = (Column(outcome, "count", outcome.replace("_", " ")) for outcome in seen)
        grid = Grid("verdicts", ("type", "count", Column("kept", "share"), *counts))
        for name in (name for name in (*TYPES, GIVEN.name, ALL) if outcomes[name]):
            tally, kept = outcomes[name], summary.kept[name].share() if name in summary.kept else None
            grid.add(name, tally.total(), kept, *(tally[outcome] for outcome in seen), strong=name == ALL)
        yield grid
    inexact = inexact_warnings({"bounded": bases["bounded"], "sampled": bases["sampled"]}, bases.total())
    if notes := [*_describe_extras(summary), *inexact]:
        yield Note("\n".join(notes))
    yield from _warn_of_untrusted(summary)
    if unverified := outcomes[ALL]["unverified"]:
        yield Note.warning(
            f"Warning: no judge that passed the gate has checked {counted(unverified, 'item')}."
        )
    yield from note_skips(status.skipped)


def present_gate(gate: Gate) -> Iterator[Block]:
    columns = (Column("planted", heading="Planted items"), "count", _SHARE)
    if gate.by_type.keys() - {GIVEN.name}:
        by_type = Grid("gate_by_type", ("type", *columns))
        for name, part in gate.by_type.items():
            _add_shares(by_type, part, name)
        yield by_type
    _add_shares(whole := Grid("gate", columns), gate)
    yield whole
    unit = "story" if gate.by_story else "item, as there are too few stories"
    yield Note(
        f"The judge {'passed' if gate.passed else 'did not pass'}: the balanced interval must lie above "
        f"chance, 50%, and over two thirds of the sound controls must pass. Intervals are by {unit}.",
        "plain" if gate.passed else "warning",
    )
    for fault in FAULTS:
        if gate.passed and not gate.can_tell(fault):
            yield Note.warning(f"Warning: on '{_GATE_ITEMS[fault]}' alone it is not clearly above chance.")
    yield from _warn_of_failed_types(gate)


def summarise_review(run: Run) -> ReviewSummary:
    summary = ReviewSummary()
    for story in filter(run.reviews.of, list(run.results)):
        for verdict in (run.judged.get(story) or unjudged(run.results[story])).verdicts:
            if (review := run.reviews.of(story).get(verdict.item.id)) is None:
                continue
            summary.rulings[verdict.status][review.ruling] += 1
            summary.spared += review.ruling == "reject" and not review.overrule(verdict).denies_sketch
            # A judge that ran later may have dropped or repaired the item.
            if review.blind and verdict.accepted and review.is_of(verdict.item):
                summary.errors.add(review.story, review.blind.is_error)
                if not review.blind.follows_open:
                    summary.disagreed.add(review.story, review.blind.choice != review.item.answer)
    return summary


def assess_review(summary: ReviewSummary) -> Iterator[Note]:
    if not (rulings := sum(summary.rulings.values(), Counter[Ruling]())):
        return
    left_out = ", and leave the corrected ones out" if rulings["correct"] else ""
    yield Note(
        f"Reviewers decided on {counted(rulings.total(), 'item')}: {describe_rulings(rulings)}. The "
        "judge's figures are from before that. The target's are of the items that stand after "
        f"it{left_out}."
    )
    if summary.spared:
        yield Note(
            f"For {counted(summary.spared, 'rejected item')} the fault may lie only in the reference, so "
            "training keeps the published question. If the key is wrong, correct the item instead."
        )
    if not summary.errors:
        return
    errors = summary.errors.share()
    text = (
        f"Label error rate before review: {percent(errors)}, rejected or corrected in a blind sample of "
        f"{counted(errors.count, 'item')} from {counted(errors.stories, 'story')}."
    )
    if summary.disagreed:
        share = summary.disagreed.share()
        text += f" Before the key was shown, {percent(share)} of the reviewers' answers differed from it."
        if known := errors.count - share.count:
            text += f" That leaves out {counted(known, 'item')} whose key an open review had shown."
    yield Note(text)


def present_review(summary: ReviewSummary) -> Iterator[Block]:
    counts = (Column(f"{ruling}ed", "count", f"{ruling}ed") for ruling in _RULINGS)
    grid = Grid("review", (Column("status", heading="Status before review"), "count", *counts))
    for status, rulings in sorted(summary.rulings.items()):
        grid.add(status, rulings.total(), *(rulings[ruling] for ruling in _RULINGS))
    yield from grid.unless_empty()
    tallies = {"Label errors": summary.errors, "First answer differed": summary.disagreed}
    rows = ((name, tally.share().count, tally.share()) for name, tally in tallies.items() if tally)
    yield from Grid("blind", (Column("figure", heading="Blind sample"), "count", _SHARE), rows).unless_empty()


def describe_rulings(rulings: Counter[Ruling]) -> str:
    return ", ".join(f"{rulings[ruling]:,} {ruling}ed" for ruling in _RULINGS)


def _add_shares(grid: Grid, gate: Gate, *before: str) -> None:
    for kind, name in _GATE_ITEMS.items():
        if share := gate.share(kind):
            grid.add(*before, name, share.count, share)
    if balanced := gate.balanced_accuracy():
        grid.add(*before, "Balanced accuracy", balanced.count, balanced, strong=True)


def _warn_of_failed_types(gate: Gate) -> Iterator[Note]:
    types = [GIVEN.name] if GIVEN.name in gate.by_type else [*TYPES, *gate.by_type.keys() & {STATE_ANCHOR}]
    failed = [name for name in types if not gate.trusts(name)]
    if gate.is_outdated:
        yield Note.warning(
            "Its verdicts were given under an earlier gate, which let a judge reject any share of sound "
            f"items. It fails today's for {', '.join(failed)}. Judge again with --afresh."
        )
    elif gate.passed and failed:
        yield Note.warning(f"It did not pass for {', '.join(failed)}, so those items stay unverified.")
        if few := [name for name in failed if name not in find_passable_types(gate.plants)]:
            yield Note.warning(
                f"No judge could pass for {', '.join(few)}: a type needs {FEWEST_PLANTED} planted items of "
                "each kind. Search more stories, then judge with --afresh."
            )


def _warn_of_untrusted(summary: JudgeSummary) -> Iterator[Note]:
    if summary.untrusted:
        yield Note.warning(
            f"It rejected or repaired {counted(summary.untrusted, 'item')} without passing the gate for "
            "their type, so they may have been sound."
        )


def _describe_extras(summary: JudgeSummary) -> Iterator[str]:
    if summary.repaired:
        yield f"Repaired {counted(summary.repaired.total(), 'item')}; kept {summary.repaired[True]:,}."
    if summary.rationales or summary.rationale_faults:
        faults = ", ".join(
            f"{n:,} {fault.replace('_', ' ')}" for fault, n in summary.rationale_faults.most_common()
        )
        yield f"Rationales: {summary.rationales:,} kept" + (f"; dropped: {faults}." if faults else ".")
    if published := summary.published:
        yield (
            f"Of {counted(published.total(), 'published-style question')}, training leaves out "
            f"{published['unsupported']:,} as unsupported, and an option of {published['barred']:,} more."
        )
    if summary.usage.unreadable:
        yield f"Replies that were cut off or malformed, and not used: {summary.usage.unreadable:,}."
    if summary.written:
        yield f"Wrote {counted(summary.written, 'distractor')} for a later `explore search --after` this run."
