"""Audits a run or a folder of trials. A run keeps the result, for its report.

Works out what an audit is of, and which models it asks.
"""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.audit.items import (
    AuditItem,
    ItemNames,
    audit_items_in,
    audit_items_of,
    by_type,
    fingerprint,
    read_named,
    sampled,
    sampled_like,
)
from explore.audit.model_checks import (
    AuditModel,
    CarryOver,
    carry_over_to,
    marks_by_item,
    missed_in_another_form,
    without_story,
)
from explore.audit.solvers import (
    RULES,
    Duplicates,
    Named,
    SolverResult,
    letter_balance,
    named_in_story,
    position_results,
    solver_results,
    twins,
)
from explore.config.loading import load_settings
from explore.core.errors import DataError, ExploreError, ModelError
from explore.core.progress import Progress
from explore.rounds.record import searched_run
from explore.runner.resume import RUNS
from explore.runs.records import Skip
from explore.runs.run import AUDIT, Run
from explore.stories.columns import ColumnNames
from explore.stories.corpus import is_workspace
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)


Marks = dict[AuditItem, float]

_QUICK_SAMPLE = 400


@dataclass(frozen=True)
class Audit:
    """Of `examined` among `items`. `fingerprint` covers them all, and shows when it is outdated."""

    items: int
    examined: int
    stories: int
    fingerprint: str
    attempts: tuple[SolverResult, ...]
    letters: tuple[SolverResult, ...]
    twins: tuple[Duplicates, ...]
    withheld: tuple[SolverResult, ...] = ()
    carry_over: CarryOver | None = None


@dataclass(frozen=True)
class Subject:
    """A run also knows the target's `marks` on its items and on `unsearched` ones, where those count."""

    items: Sequence[AuditItem]
    marks: Marks | None = None
    unsearched: Marks | None = None

    def baseline(self) -> Marks:
        if not self.unsearched:
            raise ExploreError(
                "This run has no unsearched items on stories that are new to its target, so no model can be "
                "set against a fair baseline. Search such stories into a new run, and use that."
            )
        return self.unsearched


@dataclass(frozen=True)
class AuditJob:
    """An `optional` target that cannot be reached is passed over with a warning."""

    sample: int
    seed: int = 0
    target: AuditModel | None = None
    second: AuditModel | None = None
    optional: bool = False


def subject_of(run: Run) -> Subject:
    marks: Marks = {}
    unsearched: Marks = {}
    audited: list[AuditItem] = []
    for result in run.results.values():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        audited += audit_items_of(result.story, kept)
        if result.exclusion:
            continue
        usual, measured = result.ordinary_story or result.story, [item for item in kept if item.is_measured]
        for found, story, items in (
            (marks, result.story, measured),
            (unsearched, usual, result.unsearched_beside(measured)),
        ):
            found.update(zip(audit_items_of(story, items), (each.accuracy for each in items), strict=True))
    if not audited:
        raise ExploreError(f"No kept item of {run.path} is left to audit. `explore report` shows why.")
    return Subject(list(dict.fromkeys(audited)), marks, unsearched)


def audit_options(items: Sequence[AuditItem], sample: int, seed: int = 0) -> Audit:
    """The part that needs no model, on at most `sample` items of each type."""
    return _audit_of(by_type(sampled(items, sample, seed)).values(), len(items), fingerprint(items))


def _audit_of(types: Iterable[Sequence[AuditItem]], count: int, of_all: str) -> Audit:
    """Only one type's stories need be in memory at a time."""
    attempts, duplicates, drawn = list[SolverResult](), list[Duplicates](), list[AuditItem]()
    named: list[Named] = []
    for items in types:
        attempts += solver_results(items)
        named += named_in_story(items)
        duplicates += twins(items)
        drawn += (each.without_story() for each in items)
    sizes = (count, len(drawn), len({each.story for each in drawn}))
    attempts += position_results(named)
    return Audit(*sizes, of_all, tuple(attempts), tuple(letter_balance(drawn)), tuple(duplicates))


async def audit_models(audit: Audit, subject: Subject, request: AuditJob, progress: Progress) -> Audit:
    drawn = sampled(subject.items, request.sample, request.seed)
    if request.second and subject.marks is not None:
        subject.baseline()
    if request.target:
        try:
            audit = replace(audit, withheld=tuple(await without_story(drawn, request.target, progress)))
        except ModelError as error:
            if not request.optional:
                raise
            log.warning("The target was not asked; --target can name it. %s", error)
    return replace(audit, carry_over=await _carry_over(drawn, subject, request, progress))


def stored_audit(run: Run, of_items: str) -> Audit | None:
    """None if the items have changed since, by their fingerprint."""
    audit = read_record(audit_file(run), Audit) if audit_file(run).exists() else None
    return audit if audit and audit.fingerprint == of_items else None


def store_audit(run: Run, audit: Audit, items: Sequence[AuditItem]) -> None:
    write_record(audit_file(run), fullest(audit, stored_audit(run, fingerprint(items)) or audit))


def fullest(new: Audit, old: Audit) -> Audit:
    """Of two audits of the same items, each part from the one that examined more."""
    withheld = max(new.withheld, old.withheld, key=lambda tried: sum(each.accuracy.count for each in tried))
    larger = max(new, old, key=lambda audit: (_has_every_rule(audit), audit.examined))
    return replace(larger, withheld=withheld, carry_over=new.carry_over or old.carry_over)


def audit_for_report(run: Run, items: ItemNames) -> Audit:
    """The stored audit, made up to a quick one's size if it is smaller, outdated or absent."""
    stored, drawn = stored_audit(run, items.fingerprint), sampled(items.names, _QUICK_SAMPLE, 0)
    if stored and _has_every_rule(stored) and stored.examined >= len(drawn):
        return stored
    types = (list(read_named(run, names)) for names in by_type(drawn).values())
    quick = _audit_of(types, len(items.names), items.fingerprint)
    return fullest(quick, stored or quick)


def _has_every_rule(audit: Audit) -> bool:
    """One that an earlier version stored may lack some, and so miss their shortcuts."""
    return RULES.keys() <= {each.solver for each in audit.attempts}


def is_outdated(run: Run, audit: Audit) -> bool:
    return audit_file(run).exists() and read_record(audit_file(run), Audit).fingerprint != audit.fingerprint


def audit_file(run: Run) -> Path:
    return run.path / AUDIT / "audit.json"


async def _carry_over(
    drawn: Sequence[AuditItem], subject: Subject, request: AuditJob, progress: Progress
) -> CarryOver | None:
    """In a folder, the hard items are those that the target misses, and the baseline is a like sample."""
    if (second := request.second) is None:
        return None
    if subject.marks is not None:
        baseline = subject.baseline()
        unseen = set(await second.unseen([*subject.marks, *baseline]))
        some = sampled([item for item in baseline if item in unseen], request.sample, request.seed)
        unsearched = [(item, baseline[item]) for item in some]
        hard = [(item, subject.marks[item]) for item in drawn if item in unseen and item in subject.marks]
    elif request.target:
        drawn = await second.unseen(await request.target.unseen(drawn))
        missed = await missed_in_another_form(drawn, request.target, progress)
        _, right = await request.target.marks(drawn, progress)
        marks = dict(zip(drawn, map(float, right), strict=True))
        unsearched = [(item, marks[item]) for item in sampled_like(missed, drawn, request.seed)]
        hard = [(item, marks[item]) for item in missed]
    else:
        return None
    if not hard:
        log.warning("No hard item is left to ask about, so there is no hardness to carry over.")
        return None
    return carry_over_to(*await marks_by_item((*unsearched, *hard), second, progress), unsearched, hard)


_NOBODY = "none"


@dataclass(frozen=True)
class Flags:
    target: str | None
    second: str | None
    scoring: str | None
    sample: int
    config: str | None
    seed: int | None
    columns: ColumnNames | None = None


@dataclass(frozen=True)
class AuditInputs:
    path: Path
    subject: Subject
    request: AuditJob
    run: Run | None = None
    skipped: tuple[Skip, ...] = ()


def read_inputs(path: Path, flags: Flags) -> AuditInputs:
    return _of_run(searched_run(Run.open(path)), flags) if Run(path).exists() else _of_folder(path, flags)


def _of_run(run: Run, flags: Flags) -> AuditInputs:
    """The target is scored as it was searched, whatever the flags say."""
    named = None if flags.target == _NOBODY else flags.target
    settings = load_settings(
        flags.config, {"target.model": named, "seed": flags.seed}, recorded=run.search_settings()
    )
    folder = run.path / AUDIT
    target = AuditModel(settings.target, folder, run)
    asked = None if flags.target == _NOBODY else target
    request = AuditJob(flags.sample, settings.seed, asked, _second(flags, folder), optional=named is None)
    return AuditInputs(run.path, subject_of(run), request, run)


def _of_folder(path: Path, flags: Flags) -> AuditInputs:
    """Of a workspace, `valid/`, so that nobody tunes on the test split by accident."""
    trials, folder = path / "valid" if is_workspace(path) else path, RUNS
    has_target = flags.target != _NOBODY and bool(flags.target or flags.config)
    if flags.second and not has_target:
        raise ExploreError("--second needs a first model to compare with. Give --target too.")
    named = {"target.model": flags.target, "target.scoring": flags.scoring} if has_target else {}
    settings = load_settings(flags.config, {**named, "seed": flags.seed, "columns": flags.columns})
    target = AuditModel(settings.target, folder, keep_scoring=bool(flags.scoring)) if has_target else None
    errors: list[DataError] = []
    subject = Subject(audit_items_in(trials, errors, settings.columns))
    request = AuditJob(flags.sample, settings.seed, target, _second(flags, folder))
    return AuditInputs(trials, subject, request, skipped=tuple(map(Skip.of, errors)))


def _second(flags: Flags, folder: Path) -> AuditModel | None:
    return None if flags.second is None else other_model(flags.second, flags.scoring, folder)


def other_model(name: str, scoring: str | None, folder: Path) -> AuditModel:
    settings = load_settings(None, {"target.model": name, "target.scoring": scoring})
    return AuditModel(settings.target, folder, keep_scoring=bool(scoring))
