"""Gathers a run's report: the findings, then the figures behind them."""

from collections.abc import Callable, Sequence
from functools import partial

from explore.audit.items import ItemNames
from explore.audit.stage import audit_for_report, is_outdated
from explore.core.errors import ExploreError
from explore.infer.best_of_n import CANDIDATES_FILE, read_candidates
from explore.reports import hardness, judging, rounds, verifier
from explore.reports.audit import assess_audit, present_audit
from explore.reports.blocks import Note, Picture, Report, counted
from explore.reports.costs import present_costs
from explore.reports.summary import Summary
from explore.rounds.record import game_in
from explore.runs.records import StoryResult
from explore.runs.run import Run
from explore.runs.verdicts import Verdict, unjudged
from explore.verifier.curve import Curve, make_curve
from explore.verifier.stage import VerifierDirectory
from explore.verifier.training import read_step_predictions

# It sees each story as it is read.
StoryHook = Callable[[StoryResult, Sequence[Verdict]], None]

_OUTDATED = Note.warning("The items have changed since they were audited, so that result is not used.")


def build_report(run: Run, reader: StoryHook | None = None) -> Report:
    """The items of a game are those of its latest round."""
    name = run.path.resolve().name
    if (store := VerifierDirectory(run)).exists():
        return _build_verifier_report(name, store)
    if (file := run.path / CANDIDATES_FILE).exists() and not run.stage("search"):
        questions = read_candidates(file)
        if any(question.answer is None for question in questions):
            raise ExploreError(
                f"{file} lacks answers. Use `explore verifier curve` on it, with --answers and --html."
            )
        return build_curve_report(name, make_curve(questions, (), 0, str(file)))
    report, game = Report(name, "No story has been searched yet."), game_in(run)
    searched = game.latest_search() if game else run
    if game:
        report.add_finding("rounds", "Did the rounds help?", rounds.assess_game(game))
    if searched and searched.search_stage() and searched.results:
        trust, items = _add_figures(report, searched, reader)
        if items.names:
            audit = audit_for_report(searched, items)
            trust += assess_audit(audit)
            outdated = [_OUTDATED] if is_outdated(searched, audit) else []
            report.add_section("audit", "Audit", (*present_audit(audit), *outdated))
        report.add_finding("trust", "Can the items be trusted?", trust)
    if game:
        report.game, report.finished = rounds.game_as_json(game), game.is_finished()
        report.add_section("rounds", "Rounds", rounds.present_game(game))
        if searched:
            report.subject += f" The items are those of {searched.path.name}, the latest."
    report.add_section("costs", "Cost by stage", present_costs(run))
    return report


def build_curve_report(name: str, curve: Curve, chosen: str | None = None) -> Report:
    report = Report(name, "Accuracy against the number of traces sampled.", "Best-of-N report", finished=True)
    report.add_finding("curve", "Do more samples help?", verifier.assess_curve(curve, chosen))
    description = "Accuracy against N. The table below has the figures."
    picture = Picture("curve_plot", description, partial(verifier.draw_curve, curve))
    report.add_section("curve", "Accuracy against N", (picture, *verifier.present_curve(curve)))
    return report


def _build_verifier_report(name: str, store: VerifierDirectory) -> Report:
    if not (predictions := read_step_predictions(store)):
        raise ExploreError(
            f"{store.run.path} has no tested verifier yet. Run `explore verifier train` on it."
        )
    report = Report(name, "A verifier of belief traces.", "Verifier report", finished=True)
    findings = verifier.assess_quality(predictions)
    report.add_finding("verifier", "Can the verifier tell a wrong step?", findings)
    report.add_section("steps", "Step accuracy and calibration", verifier.present_quality(predictions))
    return report


def _add_figures(report: Report, run: Run, reader: StoryHook | None) -> tuple[list[Note], ItemNames]:
    """Returns the findings on trust so far, and the items to audit.

    The tallies are freed on return, since the audit's learners take much memory.
    """
    summary, judged, items = Summary.empty(run), judging.JudgeSummary(run), ItemNames()
    for result in run.results.values():
        if judgement := run.judged.get(result.story.id):
            judged.add(judgement)
        verdicts = run.reviews.applied(judgement or unjudged(result)).verdicts
        kept = [verdict.item for verdict in verdicts if verdict.accepted]
        summary.add(result, kept)
        items.add(result.story.id, kept)
        if reader:
            reader(result, verdicts)
    search, review = run.search_stage(), judging.summarise_review(run)
    scoring, how = search.fixed["target.scoring"], summary.worlds or summary.settings
    proofing = "shortcut-proof" if summary.settings.shortcut_proof else "shortcuts allowed"
    report.finished = summary.status.finished
    report.subject = (
        f"Target {search.model.name}, {scoring} scoring, {how.strategy}, budget {how.budget}, "
        f"{summary.layout.searched or proofing}, {counted(summary.stories, 'story')}."
    ) + ("" if report.finished else " The search has not finished.")
    report.add_finding("weak", "Where is the model weak?", hardness.assess_hardness(summary))
    report.add_section("hardness", "Kept against unsearched items", hardness.present_hardness(summary))
    report.add_section("missed", "Items that the target misses", hardness.present_missed(summary))
    report.add_section("references", "Which steps fool the target", hardness.present_references(summary))
    report.add_section("distractors", "What fools the target", hardness.present_distractors(summary))
    report.add_section("position", "Position bias", hardness.present_position(summary, scoring))
    if judged.usage.calls:
        report.add_section("judge", "The judge", judging.present_judging(judged))
    report.add_section("prose", "Prose", hardness.present_prose(run))
    report.add_section("review", "Reviewers' decisions", judging.present_review(review))
    warnings = map(Note.warning, summary.warnings())
    return [*warnings, *judging.assess_judging(judged), *judging.assess_review(review)], items
