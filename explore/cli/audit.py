"""`explore audit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import options


def audit(
    path: Annotated[
        Path,
        Argument(
            metavar="RUN_OR_FOLDER",
            help="A run, anything with answers that infer reads, or a workspace (its valid/ is used).",
        ),
    ],
    target: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="The model to ask without the story, or none.",
            show_default="a run's own target",
        ),
    ] = None,
    second: Annotated[
        str | None, Option(metavar="MODEL", help="Another model, to see how much hardness carries over.")
    ] = None,
    scoring: options.ScoringName = None,
    items: Annotated[int, Option(min=1, metavar="N", help="The most items to examine of each type.")] = 2000,
    columns: options.Columns = None,
    as_json: options.AsJson = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Check whether items can be answered without their story."""
    from explore.audit.stage import Flags, audit_models, audit_options, read_inputs, store_audit
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.reports.audit import audit_blocks, audit_findings
    from explore.reports.blocks import skip_notes
    from explore.stories.columns import parse_column_names

    inputs = read_inputs(
        path, Flags(target, second, scoring, items, config, seed, parse_column_names(columns))
    )
    subject, request = inputs.subject, inputs.request
    console.note(f"Auditing {inputs.path}, up to {items:,} items of each type.")
    blind = audit_options(subject.items, items, request.seed)
    result = run_stage(lambda progress: audit_models(blind, subject, request, progress))
    if inputs.run:
        store_audit(inputs.run, result, subject.items)
    if as_json:
        findings = [note.text for note in audit_findings(result)]
        skipped = list(map(asdict, inputs.skipped))
        console.show_json({"findings": findings, **asdict(result), "skipped": skipped})
    else:
        console.show([*audit_findings(result), *audit_blocks(result), *skip_notes(inputs.skipped)])
