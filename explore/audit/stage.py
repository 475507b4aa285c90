"""Audits a run or a folder of trials. A run keeps the result, for its report."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from explore.audit.items import (
    AuditItem,
    ItemNames,
    audit_items_of,
    by_type,
    fingerprint,
    read_named,
    sampled,
)
from explore.audit.model_checks import AuditModel, Transfer, marks_by_item, transfer_to, without_story
from explore.audit.option_checks import Duplicates, letter_balance, twins
from explore.audit.rule_solvers import RULES
from explore.audit.solvers import Named, SolverResult, named_in_story, position_results, solver_results
from explore.core.errors import ExploreError, ModelError
from explore.core.progress import Progress
from explore.runs.run import AUDIT, Run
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
    transfer: Transfer | None = None


@dataclass(frozen=True)
class Subject:
    """A run also knows the target's accuracy on its items, and on its ordinary ones."""

    items: Sequence[AuditItem]
    marks: Marks | None = None
    ordinary: Marks | None = None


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
    ordinary: Marks = {}
    audited: list[AuditItem] = []
    for result in run.results():
        kept = [verdict.item for verdict in run.verdicts(result) if verdict.accepted]
        audited += audit_items_of(result.story, kept)
        usual, measured = result.ordinary_story or result.story, [item for item in kept if item.is_measured]
        for found, story, items in (
            (marks, result.story, measured),
            (ordinary, usual, result.ordinary_beside(measured)),
        ):
            found.update(zip(audit_items_of(story, items), (each.accuracy for each in items), strict=True))
    if not audited:
        raise ExploreError(f"No kept item of {run.path} is left to audit. `explore report` shows why.")
    return Subject(list(dict.fromkeys(audited)), marks, ordinary)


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
    if request.target:
        try:
            audit = replace(audit, withheld=tuple(await without_story(drawn, request.target, progress)))
        except ModelError as error:
            if not request.optional:
                raise
            log.warning("The target was not asked; --target can name it. %s", error)
    return replace(audit, transfer=await _transfer(drawn, subject, request, progress))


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
    return replace(larger, withheld=withheld, transfer=new.transfer or old.transfer)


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


async def _transfer(
    drawn: Sequence[AuditItem], subject: Subject, request: AuditJob, progress: Progress
) -> Transfer | None:
    """In a folder, every item is an ordinary one, and those that the target gets wrong are hard too."""
    if request.second is None:
        return None
    if subject.marks is not None and subject.ordinary:
        some = sampled(list(subject.ordinary), request.sample, request.seed)
        ordinary = [(each, subject.ordinary[each]) for each in some]
        hard = [(each, subject.marks[each]) for each in drawn if each in subject.marks]
    elif request.target:
        _, right = await request.target.marks(drawn, progress)
        ordinary = list(zip(drawn, map(float, right), strict=True))
        hard = [pair for pair in ordinary if not pair[1]]
    else:
        return None
    if not hard:
        log.warning("The target got every item right, so there is no hardness to carry over.")
        return None
    return transfer_to(*await marks_by_item((*ordinary, *hard), request.second, progress), ordinary, hard)
