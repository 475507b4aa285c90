"""Works out what an audit is of, and which models it asks."""

from dataclasses import dataclass
from pathlib import Path

from explore.audit.items import audit_items_in
from explore.audit.model_checks import AuditModel
from explore.audit.stage import AuditJob, Subject, subject_of
from explore.config.loading import continued_settings, load_settings
from explore.core.errors import DataError, ExploreError
from explore.rounds.record import searched_run
from explore.runs.default_paths import RUNS
from explore.runs.records import Skip
from explore.runs.run import AUDIT, Run
from explore.stories.columns import ColumnNames
from explore.stories.corpus import is_workspace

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
    settings = continued_settings(
        run.search_settings(), flags.config, {"target.model": named, "seed": flags.seed}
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
