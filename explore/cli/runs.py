"""`explore report`, `explore show` and `explore export`: the commands that read a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from explore.cli import options
from explore.core.errors import ExploreError

if TYPE_CHECKING:
    from explore.runs.run import Run

_NAMES_SHOWN = 10


def report(
    run: options.RunPath,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write one page, with an item browser, that works offline.")
    ] = None,
    tables: options.Tables = None,
    as_json: options.AsJson = False,
) -> None:
    """Report where the model is weak, whether the items can be trusted, and whether rounds helped."""
    from explore.cli import console
    from explore.reports.html import ItemIndex, check_page, write_page
    from explore.reports.report import build_report
    from explore.reports.table_files import write_tables
    from explore.reports.terminal import sections_view
    from explore.runs.run import Run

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
        console.out.print(sections_view(shown))
    for written in filter(None, (html, tables)):
        console.note(f"Wrote {written}")


def show(
    run: options.RunPath,
    story: Annotated[str, Argument(metavar="STORY", help="A story's id, such as trial54.")],
    question: Annotated[
        str | None, Argument(metavar="[QUESTION]", help="A kept question's id, such as type_d_why_3.")
    ] = None,
) -> None:
    """Show a story's kept items, or one item and how it was found."""
    from explore.cli.console import out, say
    from explore.reports.terminal import item_view, story_view
    from explore.rounds.record import searched_run
    from explore.runs.run import Run
    from explore.runs.trials import public_id

    directory = searched_run(Run.open(run))
    if story not in (ids := directory.story_ids()):
        more = f" and {len(ids) - _NAMES_SHOWN} more" if len(ids) > _NAMES_SHOWN else ""
        raise ExploreError(
            f"{run} has no story '{story}'. It has {', '.join(ids[:_NAMES_SHOWN]) or 'none'}{more}."
        )
    result = directory.result(story)
    items = {public_id(item): item for item in result.kept}
    if question is not None and question not in items:
        raise ExploreError(f"'{question}' was not kept for {story}. These were: {', '.join(items)}.")
    judgement = directory.judgement(story)
    verdicts = {public_id(verdict.item): verdict for verdict in judgement.verdicts} if judgement else {}
    if question is None:
        out.print(story_view(result, list(verdicts.values())))
    else:
        out.print(item_view(result, items[question], verdicts.get(question)))
    if prose := directory.prose(story):
        say(f"\nAs prose, with {sum(prose.retold)} of {len(prose.steps)} steps retold:\n{prose.text}")


def export(
    run: options.RunPath,
    out: Annotated[
        Path,
        Option(
            metavar="PATH", help="A file for items, a folder or .jsonl file for training, else a new folder."
        ),
    ],
    form: Annotated[str, Option("--format", metavar="NAME", help="{formats}")] = "items",
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Write out a run's items, finished or not, or a judged run's training data."""
    from explore.cli.console import note, say
    from explore.export.formats import FORMATS
    from explore.reports.blocks import counted
    from explore.rounds.record import searched_run
    from explore.runs.run import Run

    if form not in FORMATS:
        raise BadParameter(f"'{form}' is not one of {', '.join(FORMATS)}.", param_hint="--format")
    (given := Run.open(run)).refuse_to_overwrite(out)
    directory = searched_run(given)
    if (write := FORMATS[form].write) is None:
        _export_training(directory, out, config, seed)
        return
    if not directory.story_ids():
        raise ExploreError(f"{directory.path} has no finished story yet. Rerun its search command to go on.")
    directory.refuse_to_overwrite(out)
    count = write(directory, out)
    if not directory.status().finished:
        note("The search has not finished, so this holds only the stories that have.", "yellow")
    if 0 < len(directory.story_ids("judge")) < len(directory.story_ids()):
        note("Some stories are not judged yet. Their items have the status unverified.", "yellow")
    say(f"Wrote {counted(count, 'item')} to {out}.")


def _export_training(directory: "Run", out: Path, config: str | None, seed: int | None) -> None:
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import continued_settings
    from explore.reports.training import training_blocks
    from explore.rounds.record import matched_round
    from explore.train.dataset import INFO_FILE
    from explore.train.stage import TrainJob, export_training

    trained = directory.manifest().stages.get("train")
    before = trained.settings if trained else directory.search_settings()
    settings = continued_settings(before, config, {"seed": seed, "limit": trained and before["limit"]})
    job = TrainJob(directory, like=matched_round(directory))
    file, report, template = run_stage(lambda _: export_training(job, settings, out))
    console.show(training_blocks(report))
    console.say(f"Wrote {file} and {file.with_name(INFO_FILE)}. In your LLaMA-Factory YAML, set:")
    console.say(
        f"  dataset_dir: {file.parent.resolve()}\n  dataset: {file.stem}\n  cutoff_len: {report.cutoff}"
    )
    console.say(f"  template: {template or 'NAME  # the one for your model'}")
