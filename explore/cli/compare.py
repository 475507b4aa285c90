"""`explore compare`."""

from typing import Annotated

from typer import Option

from explore.cli import options


def compare(
    run: options.RunPath,
    models: Annotated[
        list[str],
        Option("--model", metavar="MODEL", help="A URL, a hub name or a folder. Give it once for each."),
    ],
    scoring: options.ScoringName = None,
    items: Annotated[int, Option(min=1, metavar="N", help="The most items to ask of each type.")] = 2000,
    tables: options.Tables = None,
    as_json: options.AsJson = False,
    seed: options.Seed = None,
) -> None:
    """Score a run's items on other models, and see how far their hardness carries over."""
    from explore.audit.comparison import compare_models
    from explore.audit.stage import other_model
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.reports.audit import model_blocks
    from explore.reports.blocks import Grid
    from explore.reports.table_files import write_tables
    from explore.rounds.record import searched_run
    from explore.runs.run import AUDIT, Run

    directory = searched_run(Run.open(run))
    if tables:
        directory.refuse_to_overwrite(tables)
    others = [other_model(name, scoring, directory.path / AUDIT) for name in dict.fromkeys(models)]
    blocks = list(
        model_blocks(
            run_stage(lambda progress: compare_models(directory, others, items, seed or 0, progress))
        )
    )
    if as_json:
        console.show_json({block.key: block.as_json() for block in blocks if isinstance(block, Grid)})
    else:
        console.show(blocks)
    if tables:
        write_tables(blocks, tables)
        console.note(f"Wrote {tables}")
