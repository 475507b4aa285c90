"""Gathers a run's report: the findings, then the figures behind them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from explore.audit.items import ItemNames
from explore.audit.stage import audit_for_report, is_outdated
from explore.core.errors import ExploreError
from explore.infer.best_of_n import CANDIDATES_FILE, read_candidates
from explore.reports import hardness
from explore.reports.audit import audit_blocks, audit_findings
from explore.reports.blocks import Block, Grid, Note, Section, counted
from explore.reports.costs import cost_blocks
from explore.reports.judging import (
    JudgeSummary,
    ReviewSummary,
    judging_blocks,
    judging_findings,
    review_blocks,
    review_findings,
)
from explore.reports.prose import prose_blocks
from explore.reports.rounds import game_blocks, game_findings, game_json
from explore.reports.summary import Summary
from explore.reports.verifier import (
    curve_blocks,
    curve_findings,
    curve_picture,
    quality_blocks,
    quality_findings,
)
from explore.rounds.record import game_in
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import Verdict, unjudged
from explore.verifier.curve import Curve, make_curve
from explore.verifier.stage import Store
from explore.verifier.training import stored_predictions

# Sees each story as it is read.
StoryHook = Callable[[StoryResult, Sequence[Verdict]], None]

_OUTDATED = Note("The items have changed since they were audited, so that result is not used.", "warning")
_NO_GAME: dict[str, Any] = {"rounds": [], "plain_sft": [], "control": None, "caveats": [], "outcome": None}


@dataclass
class Report:
    name: str
    subject: str = ""
    kind: str = "Hardness report"
    finished: bool = False
    findings: list[Section] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    game: dict[str, Any] = field(default_factory=_NO_GAME.copy)

    def find(self, key: str, question: str, notes: Iterable[Note]) -> None:
        self.findings.append(Section(key, question, list(notes)))

    def show(self, key: str, title: str, blocks: Iterable[Block]) -> None:
        if listed := list(blocks):
            self.sections.append(Section(key, title, listed))

    def as_json(self) -> dict[str, Any]:
        blocks = [block for section in self.sections for block in section.blocks]
        return {
            "subject": self.subject,
            "finished": self.finished,
            "findings": {
                each.key: [note.text for note in each.blocks if isinstance(note, Note)]
                for each in self.findings
            },
            "tables": {block.key: block.as_json() for block in blocks if isinstance(block, Grid)},
            **self.game,
        }


def build_report(run: Run, reader: StoryHook | None = None) -> Report:
    """Of a game, the items are those of the latest round."""
    if (store := Store(run)).exists():
        return _verifier_report(store)
    if (file := run.path / CANDIDATES_FILE).exists() and "search" not in run.manifest().stages:
        questions = read_candidates(file)
        if any(each.answer is None for each in questions):
            raise ExploreError(
                f"{file} lacks answers. Use `explore verifier curve` on it, with --answers and --html."
            )
        return curve_report(run.path.resolve().name, make_curve(questions, (), 0, str(file)))
    report, game = Report(run.path.resolve().name), game_in(run)
    searched = game.latest_search() if game else run
    if game:
        report.find("rounds", "Did the rounds help?", game_findings(game))
    if searched and searched.search_stage() and searched.results:
        _add_items(report, searched, reader)
    else:
        report.subject = "No story has been searched yet."
    if game:
        report.game, report.finished = game_json(game), game.is_finished()
        report.show("rounds", "Rounds", game_blocks(game))
        if searched:
            report.subject += f" The items are those of {searched.path.name}, the latest."
    report.show("costs", "Cost by stage", cost_blocks(run))
    return report


def curve_report(name: str, curve: Curve, chosen: str | None = None) -> Report:
    report = Report(name, "Accuracy against the number of traces sampled.", "Best-of-N report", finished=True)
    report.find("curve", "Do more samples help?", curve_findings(curve, chosen))
    report.show("curve", "Accuracy against N", (curve_picture(curve), *curve_blocks(curve)))
    return report


def _verifier_report(store: Store) -> Report:
    if not (predictions := stored_predictions(store)):
        raise ExploreError(
            f"{store.run.path} has no tested verifier yet. Run `explore verifier train` on it."
        )
    report = Report(
        store.run.path.resolve().name, "A verifier of belief traces.", "Verifier report", finished=True
    )
    report.find("verifier", "Can the verifier tell a wrong step?", quality_findings(predictions))
    report.show("steps", "Step accuracy and calibration", quality_blocks(predictions))
    return report


def _add_items(report: Report, run: Run, reader: StoryHook | None) -> None:
    """The tallies are freed before the audit begins, whose learners take much memory."""
    trust, items = _add_figures(report, run, reader)
    if items.names:
        audit = audit_for_report(run, items)
        trust += audit_findings(audit)
        report.show(
            "audit", "Audit", (*audit_blocks(audit), *([_OUTDATED] if is_outdated(run, audit) else []))
        )
    report.find("trust", "Can the items be trusted?", trust)


def _add_figures(report: Report, run: Run, reader: StoryHook | None) -> tuple[list[Note], ItemNames]:
    """Returns the findings on trust so far, and the items to audit."""
    summary, judging, review, items = _read(run, reader)
    search = run.search_stage()
    scoring, how = search.fixed["target.scoring"], summary.worlds or summary.settings
    proofing = (
        "whole stories"
        if summary.worlds
        else "shortcut-proof"
        if summary.settings.shortcut_proof
        else "shortcuts allowed"
    )
    report.finished = summary.status.finished
    report.subject = (
        f"Target {search.model.name}, {scoring} scoring, {how.strategy}, budget {how.budget}, "
        f"{proofing}, {counted(summary.stories, 'story')}."
    ) + ("" if report.finished else " The search has not finished.")
    report.find("weak", "Where is the model weak?", hardness.hardness_findings(summary))
    report.show("hardness", "Kept against unsearched items", hardness.hardness_blocks(summary))
    report.show("missed", "Items that the target misses", hardness.missed_blocks(summary))
    report.show("references", "Which steps fool the target", hardness.reference_blocks(summary))
    report.show("distractors", "What fools the target", hardness.distractor_blocks(summary))
    report.show("position", "Position bias", hardness.position_blocks(summary, scoring))
    if judging.usage.calls:
        report.show("judge", "The judge", judging_blocks(judging))
    report.show("prose", "Prose", prose_blocks(run))
    trust = [*(Note(warning, "warning") for warning in summary.warnings()), *judging_findings(judging)]
    trust += review_findings(review)
    report.show("review", "Reviewers' decisions", review_blocks(review))
    return trust, items


def _read(run: Run, reader: StoryHook | None) -> tuple[Summary, JudgeSummary, ReviewSummary, ItemNames]:
    summary, judging, review, items = (
        Summary.empty(run),
        JudgeSummary.empty(run),
        ReviewSummary(),
        ItemNames(),
    )
    for result in run.results.values():
        if judgement := run.judged.get(result.story.id):
            judging.add(judgement)
        judgement = judgement or unjudged(result)
        review.add(judgement, run.reviews.of(result.story.id))
        verdicts = run.reviews.applied(judgement).verdicts
        kept = [verdict.item for verdict in verdicts if verdict.accepted]
        summary.add(result, kept)
        items.add(result.story.id, kept)
        if reader:
            reader(result, verdicts)
    return summary, judging, review, items
