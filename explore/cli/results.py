"""The commands that read a run: `report`, `show`, `export`, `audit` and `compare`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from explore.audit.model_checks import AuditModel, compare_models, read_marks_by_group
from explore.audit.stage import audit_options, finish_audit, plan_audit
from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import run_stage
from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError
from explore.export.formats import FORMATS
from explore.reports.audit import assess_audit, present_audit, present_models
from explore.reports.blocks import Grid, counted, note_skips
from explore.reports.costs import present_training
from explore.reports.files import ItemIndex, check_page, write_page, write_tables
from explore.reports.report import build_report
from explore.reports.terminal import view_item, view_sections, view_story
from explore.rounds.record import matched_round, searched_run
from explore.runs.records import Skip
from explore.runs.run import AUDIT, Run
from explore.runs.trials import public_id
from explore.train.dataset import INFO_FILE
from explore.train.recipe import MOST_EPOCHS
from explore.train.stage import TrainJob, export_training

_NAMES_SHOWN = 10
_FORMATS_HELP = " ".join(f"{name}: {form.description}." for name, form in FORMATS.items())


def report(
    run: options.RunPath,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write one page, with an item browser, that works offline.")
    ] = None,
    tables: options.Tables = None,
    as_json: options.AsJson = False,
) -> None:
    directory, item_index = Run.open(run), ItemIndex()
    if html:
        directory.refuse_to_overwrite(html)
        check_page(html)
    if tables:
        directory.refuse_to_overwrite(tables)
    result = build_report(directory, item_index.add if html else None)
    if html:
        write_page(result, item_index, html)
    if tables:
        write_tables((block for section in result.sections for block in section.blocks), tables)
    if as_json:
        console.show_json(result.as_json())
    else:
        shown = result.findings if html else (*result.findings, *result.sections)
        console.say(f"{result.subject}\n")
        console.out.print(view_sections(shown))
    for written in filter(None, (html, tables)):
        console.note(f"Wrote {written}")


def show(
    run: options.RunPath,
    story: Annotated[str, Argument(metavar="STORY", help="A story's id, such as trial54.")],
    question: Annotated[
        str | None, Argument(metavar="[QUESTION]", help="A kept question's id, such as type_d_why_3.")
    ] = None,
) -> None:
    directory = searched_run(Run.open(run))
    if story not in (ids := list(directory.results)):
        more = f" and {len(ids) - _NAMES_SHOWN} more" if len(ids) > _NAMES_SHOWN else ""
        raise ExploreError(
            f"{run} has no story '{story}'. It has {', '.join(ids[:_NAMES_SHOWN]) or 'none'}{more}."
        )
    result = directory.results[story]
    items = {public_id(item): item for item in result.kept}
    if question is not None and question not in items:
        raise ExploreError(f"'{question}' was not kept for {story}. These were: {', '.join(items)}.")
    judgement = directory.judgement(story)
    verdicts = {public_id(verdict.item): verdict for verdict in judgement.verdicts} if judgement else {}
    if question is None:
        console.out.print(view_story(result, list(verdicts.values())))
    else:
        console.out.print(view_item(result, items[question], verdicts.get(question)))
    if prose := directory.prose.get(story):
        console.say(f"\nAs prose, with {sum(prose.retold)} of {len(prose.steps)} steps retold:\n{prose.text}")


@takes(options.SEED)
def export(
    flags: Flags,
    run: options.RunPath,
    out: Annotated[
        Path,
        Option(
            metavar="PATH", help="A file for items, a folder or .jsonl file for training, else a new folder."
        ),
    ],
    form: Annotated[str, Option("--format", metavar="NAME", help=_FORMATS_HELP)] = "items",
    epochs: Annotated[
        int,
        Option(
            min=1, max=MOST_EPOCHS, metavar="N", help="For training: write so many epochs, in fresh orders."
        ),
    ] = 1,
    config: options.Config = None,
) -> None:
    if form not in FORMATS:
        raise BadParameter(f"'{form}' is not one of {', '.join(FORMATS)}.", param_hint="--format")
    (given := Run.open(run)).refuse_to_overwrite(out)
    directory = searched_run(given)
    if (write := FORMATS[form].write) is None:
        _export_training(directory, out, epochs, config, flags)
        return
    if not directory.results:
        raise ExploreError(f"{directory.path} has no finished story yet. Rerun its search command to go on.")
    directory.refuse_to_overwrite(out)
    count = write(directory, out)
    if not directory.status().finished:
        console.note("The search has not finished, so this holds only the stories that have.", "yellow")
    if 0 < len(directory.judged) < len(directory.results):
        console.note("Some stories are not judged yet. Their items have the status unverified.", "yellow")
    console.say(f"Wrote {counted(count, 'item')} to {out}.")


def _export_training(directory: Run, out: Path, epochs: int, config: str | None, flags: Flags) -> None:
    trained = directory.stage("train")
    before = trained.settings if trained else directory.search_settings()
    settings = load_settings(config, {**flags, "limit": trained and before["limit"]}, recorded=before)
    job = TrainJob(directory, baseline_of=matched_round(directory))
    file, report, template = run_stage(lambda _: export_training(job, settings, out, epochs))
    console.show(present_training(report))
    trained_on = directory.training.read_report() if directory.training.report.exists() else report
    if trained_on.examples.keys() != report.examples.keys():
        sources = ", ".join(trained_on.examples)
        console.note(f"These are not the rows that the run was trained on, which were: {sources}.", "yellow")
    console.say(f"Wrote {file} and {file.with_name(INFO_FILE)}. In your LLaMA-Factory YAML, set:")
    console.say(
        f"  dataset_dir: {file.parent.resolve()}\n  dataset: {file.stem}\n  cutoff_len: {report.cutoff}"
    )
    console.say(f"  template: {template or 'NAME  # the one for your model'}")
    if epochs > 1:
        console.say("  num_train_epochs: 1")


@takes(
    Flag(
        "--target MODEL", "target.model", "The model to ask without the story, or none.", "a run's own target"
    ),
    options.SCORING,
    options.COLUMNS,
    options.SEED,
)
def audit(
    flags: Flags,
    path: Annotated[
        Path,
        Argument(
            metavar="RUN_OR_FOLDER",
            help="A run, anything with answers that infer reads, or a workspace (its valid/ is used).",
        ),
    ],
    second: Annotated[
        str | None, Option(metavar="MODEL", help="Another model, to see how much hardness carries over.")
    ] = None,
    items: Annotated[int, Option(min=1, metavar="N", help="The most items to examine of each type.")] = 2000,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    job = plan_audit(path, config, flags, second, items)
    console.note(f"Auditing {job.path}, up to {items:,} items of each type.")
    result = run_stage(partial(finish_audit, job, audit_options(job)))
    skipped = list(map(Skip.of, job.skipped))
    if as_json:
        findings = [note.text for note in assess_audit(result)]
        console.show_json({"findings": findings, **asdict(result), "skipped": list(map(asdict, skipped))})
    else:
        console.show([*assess_audit(result), *present_audit(result), *note_skips(skipped)])


@takes(options.SCORING, options.SEED)
def compare(
    flags: Flags,
    run: options.RunPath,
    models: Annotated[
        list[str],
        Option("--model", metavar="MODEL", help="A URL, a hub name or a folder. Give it once for each."),
    ],
    items: Annotated[int, Option(min=1, metavar="N", help="The most items to ask of each type.")] = 2000,
    tables: options.Tables = None,
    as_json: options.AsJson = False,
) -> None:
    directory = searched_run(Run.open(run))
    if tables:
        directory.refuse_to_overwrite(tables)
    others = [
        AuditModel.from_name(name, flags.get("target.scoring"), directory.path / AUDIT)
        for name in dict.fromkeys(models)
    ]
    compared = run_stage(
        partial(compare_models, read_marks_by_group(directory), others, items, flags.get("seed", 0))
    )
    blocks = list(present_models(compared))
    if as_json:
        console.show_json({block.key: block.as_json() for block in blocks if isinstance(block, Grid)})
    else:
        console.show(blocks)
    if tables:
        write_tables(blocks, tables)
        console.note(f"Wrote {tables}")
