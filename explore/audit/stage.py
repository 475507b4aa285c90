"""Audits a run or a folder of trials. A run keeps the result, for its report."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from explore.audit import solvers
from explore.audit.items import (
    AuditItem,
    ItemNames,
    TargetMarks,
    draw_sample,
    group_by_type,
    hash_items,
    read_folder,
    read_named,
    read_run,
)
from explore.audit.model_checks import (
    AuditModel,
    CarryOver,
    ask_without_story,
    compare_in_folder,
    compare_models,
)
from explore.audit.solvers import Duplicates, Mentions, SolverResult
from explore.config.loading import load_settings
from explore.core.errors import DataError, ExploreError, ModelError
from explore.core.progress import Progress
from explore.rounds.record import searched_run
from explore.runner.stage import RUNS
from explore.runs.run import AUDIT, Run
from explore.stories.corpus import is_workspace
from explore.system.files import read_record, write_record

log = logging.getLogger(__name__)

_FILE = Path(AUDIT, "audit.json")
_NO_TARGET = "none"
_QUICK_SAMPLE = 400


@dataclass(frozen=True)
class Audit:
    """The figures are of the `examined` items. `fingerprint` covers all, and shows when it is outdated."""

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
class AuditJob:
    """`sample` is for each type. An optional target that cannot be reached is passed over with a warning."""

    path: Path
    items: Sequence[AuditItem]
    sample: int
    seed: int
    target: AuditModel | None
    second: AuditModel | None
    is_target_optional: bool = False
    run: Run | None = None
    marks: TargetMarks | None = None
    skipped: Sequence[DataError] = ()


def plan_audit(
    path: Path, config: str | None, flags: Mapping[str, Any], second: str | None, sample: int
) -> AuditJob:
    named, scoring = flags.get("target.model"), flags.get("target.scoring")
    run = searched_run(Run.open(path)) if Run(path).exists() else None
    has_target = named != _NO_TARGET and bool(run or named or config)
    if second and not (run or has_target):
        raise ExploreError("--second needs a first model to compare with. Give --target too.")
    if run or not has_target:  # A run's target is scored as it was searched, whatever the flags say.
        flags = {**flags, "target.scoring": None, "target.model": named if has_target else None}
    settings = load_settings(config, flags, recorded=run.search_settings() if run else None)
    folder = run.path / AUDIT if run else RUNS
    target = AuditModel(settings.target, folder, run, bool(scoring)) if has_target else None
    other = None if second is None else AuditModel.from_name(second, scoring, folder)
    if run:
        items, marks = read_run(run)
        return AuditJob(run.path, items, sample, settings.seed, target, other, named is None, run, marks)
    # Of a workspace, valid/ is used, so that nobody tunes on the test split by accident.
    trials, skipped = path / "valid" if is_workspace(path) else path, list[DataError]()
    items = read_folder(trials, skipped, settings.columns)
    return AuditJob(trials, items, sample, settings.seed, target, other, skipped=skipped)


def audit_options(job: AuditJob) -> Audit:
    """Runs the part that needs no model."""
    types = group_by_type(draw_sample(job.items, job.sample, job.seed))
    return _audit_types(types.values(), len(job.items), hash_items(job.items))


async def finish_audit(job: AuditJob, audit: Audit, progress: Progress) -> Audit:
    """Adds the parts that need a model, and stores a run's audit."""
    drawn = draw_sample(job.items, job.sample, job.seed)
    if job.second and job.marks and not job.marks.unsearched:
        raise ExploreError(
            "This run has no unsearched items on stories that are new to its target, so no model can be "
            "set against a fair baseline. Search such stories into a new run, and use that."
        )
    if job.target:
        try:
            audit = replace(audit, withheld=await ask_without_story(drawn, job.target, progress))
        except ModelError as error:
            if not job.is_target_optional:
                raise
            log.warning("The target was not asked; --target can name it. %s", error)
    if job.second and job.marks:
        kept = {item: job.marks.kept[item] for item in drawn if item in job.marks.kept}
        marks = TargetMarks(kept, job.marks.unsearched)
        compared = await compare_models(marks, [job.second], job.sample, job.seed, progress)
        audit = replace(audit, carry_over=compared[-1].carry_over)
    elif job.second and job.target:
        compared = await compare_in_folder(drawn, job.target, job.second, job.seed, progress)
        audit = replace(audit, carry_over=compared[-1].carry_over)
    if job.run:
        write_record(job.run.path / _FILE, _combine_audits(audit, _read_audit(job.run)))
    return audit


def audit_for_report(run: Run, items: ItemNames) -> Audit:
    """Returns the stored audit, made up to a quick one's size if it is smaller, outdated or absent."""
    stored, drawn = _read_audit(run), draw_sample(items.names, _QUICK_SAMPLE, 0)
    if stored and stored.fingerprint == items.fingerprint and _rate_coverage(stored) >= (True, len(drawn)):
        return stored
    types = (list(read_named(run, names)) for names in group_by_type(drawn).values())
    return _combine_audits(_audit_types(types, len(items.names), items.fingerprint), stored)


def is_outdated(run: Run, audit: Audit) -> bool:
    return (_read_audit(run) or audit).fingerprint != audit.fingerprint


def _audit_types(types: Iterable[Sequence[AuditItem]], count: int, fingerprint: str) -> Audit:
    """Only one type's stories need be in memory at a time."""
    attempts, twins, drawn = list[SolverResult](), list[Duplicates](), list[AuditItem]()
    mentions: list[Mentions] = []
    for items in types:
        attempts += solvers.try_solvers(items)
        mentions += solvers.find_mentions(items)
        twins.append(solvers.count_twins(items))
        drawn += (item.without_story() for item in items)
    attempts += solvers.try_positions(mentions)
    letters, stories = solvers.count_letters(drawn), {item.story for item in drawn}
    return Audit(count, len(drawn), len(stories), fingerprint, tuple(attempts), letters, tuple(twins))


def _read_audit(run: Run) -> Audit | None:
    return read_record(run.path / _FILE, Audit) if (run.path / _FILE).exists() else None


def _combine_audits(new: Audit, old: Audit | None) -> Audit:
    """If both are of the same items, each part comes from the audit that examined more."""
    if old is None or old.fingerprint != new.fingerprint:
        return new
    withheld = max(new.withheld, old.withheld, key=lambda types: sum(tried.accuracy.count for tried in types))
    larger = max(new, old, key=_rate_coverage)
    return replace(larger, withheld=withheld, carry_over=new.carry_over or old.carry_over)


def _rate_coverage(audit: Audit) -> tuple[bool, int]:
    """The rules count first, since a stored audit may lack a newer rule and so miss its shortcut."""
    return solvers.RULES.keys() <= {attempt.solver for attempt in audit.attempts}, audit.examined
