"""The figures that close a judging run: the gate, then the share kept by type and by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.console import Group, RenderableType

from explore.questions.question import TYPES
from explore.reports.summary import ALL, Figures
from explore.reports.terminal import figure_cells, skips_view, table_of
from explore.reports.text import counted, duration, literal, percent
from explore.runs.run import Run
from explore.runs.verdicts import FAULTS, Gate, Judgement, PlantKind, Usage
from explore.stats import Tally

_PLANTS: dict[PlantKind, str] = {
    "wrong_key": "Wrong keys caught",
    "second_right": "Second right options caught",
    "control": "Sound controls passed",
}
_OUTCOMES = ("verified", "adjudicated", "unverified", "unsupported", "second_right", "unreadable")


@dataclass
class JudgeSummary:
    """`kept` and `outcomes` are keyed by question type, and by `ALL`."""

    stories: int = 0
    usage: Usage = field(default_factory=Usage)
    kept: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    accepted: Figures = field(default_factory=Figures)
    repaired: Counter[bool] = field(default_factory=Counter)
    rationales: int = 0
    rationale_faults: Counter[str] = field(default_factory=Counter)
    written: int = 0

    def add(self, judgement: Judgement) -> None:
        self.stories += 1
        self.usage += judgement.usage
        self.written += sum(map(len, judgement.written.values()))
        for verdict in judgement.verdicts:
            for name in (verdict.item.type, ALL):
                self.kept[name].add(judgement.story, verdict.accepted)
                self.outcomes[name][verdict.cause or verdict.status] += 1
            if verdict.accepted:
                self.accepted.add(judgement.story, verdict.item)
            if verdict.repairs:
                self.repaired[verdict.accepted] += 1
            if verdict.rationale_fault:
                self.rationale_faults[verdict.rationale_fault] += 1
            self.rationales += verdict.rationale is not None


def gate_view(gate: Gate) -> Group:
    table = table_of("Planted items", ">Count", ">Share (95%)")
    for kind, name in _PLANTS.items():
        if share := gate.share(kind):
            table.add_row(name, str(share.count), percent(share))
    if balanced := gate.balanced_accuracy():
        table.add_row("Balanced accuracy", str(balanced.count), percent(balanced), style="bold")
    unit = "story" if gate.by_story else "item, as there are too few stories"
    outcome = "passed" if gate.passed else "did not pass"
    line = (
        f"The judge {outcome}: the balanced interval must lie above chance, 50%. Intervals are by {unit}.\n"
    )
    warnings = [
        literal(f"Warning: on '{_PLANTS[fault]}' alone it is not clearly above chance.\n", "yellow")
        for fault in FAULTS
        if gate.passed and not gate.can_tell(fault)
    ]
    return Group(table, literal(line, "" if gate.passed else "yellow"), *warnings)


def judging_view(run: Run) -> Group:
    summary = JudgeSummary()
    for judgement in run.judgements():
        summary.add(judgement)
    gate, skipped = run.gate() or Gate(), run.status("judge").skipped
    summary.usage += gate.usage
    heading = literal(
        f"Judged {summary.stories:,} of {counted(len(run.story_ids()), 'story')} with "
        f"{counted(summary.usage.calls, 'call')} and {summary.usage.tokens:,} tokens in "
        f"{duration(run.status('judge').seconds)}.\n"
    )
    return Group(
        heading,
        *([gate_view(gate)] if gate.plants else []),
        *_parts(summary),
        *([skips_view(skipped)] if skipped else []),
    )


def _parts(summary: JudgeSummary) -> Iterator[RenderableType]:
    seen = [outcome for outcome in _OUTCOMES if summary.outcomes[ALL][outcome]]
    table = table_of("Type", ">Items", ">Kept (95%)", *(f">{outcome.replace('_', ' ')}" for outcome in seen))
    for name in (name for name in (*TYPES, ALL) if name in summary.kept):
        share, counts = summary.kept[name].share(), (f"{summary.outcomes[name][each]:,}" for each in seen)
        table.add_row(name, f"{share.count:,}", percent(share), *counts, style="bold" if name == ALL else "")
    yield table
    yield literal("\n".join(("", *_notes(summary))))
    if unverified := summary.outcomes[ALL]["unverified"]:
        yield literal(
            f"Warning: no judge that passed the gate has checked {counted(unverified, 'item')}.", "yellow"
        )


def _notes(summary: JudgeSummary) -> Iterator[str]:
    if summary.accepted.accuracy:
        count, chance, accuracy, p_correct = figure_cells(summary.accepted)
        yield f"The target on the {count} kept: accuracy {accuracy}, chance {chance}, p_correct {p_correct}."
    if summary.repaired:
        yield f"Repaired {counted(summary.repaired.total(), 'item')}; kept {summary.repaired[True]:,}."
    if summary.rationales or summary.rationale_faults:
        faults = ", ".join(
            f"{n:,} {fault.replace('_', ' ')}" for fault, n in summary.rationale_faults.most_common()
        )
        yield f"Rationales: {summary.rationales:,} kept" + (f"; dropped: {faults}." if faults else ".")
    if summary.usage.unreadable:
        yield f"Replies that were cut off or malformed, and not used: {summary.usage.unreadable:,}."
    if summary.written:
        yield f"Wrote {counted(summary.written, 'distractor')} for a later `explore search --after` this run."
