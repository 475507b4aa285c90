"""`explore verifier`: make its data, train it, and see what more samples buy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, resolve_writer, run_stage
from explore.cli.train import report_training
from explore.config.loading import Flags, default_model, load_settings, load_tuning_settings
from explore.infer.best_of_n import fill_answers, read_candidates
from explore.reports.blocks import note_skips
from explore.reports.files import ItemIndex, check_page, write_page
from explore.reports.report import build_curve_report
from explore.reports.terminal import view
from explore.reports.verifier import (
    assess_curve,
    assess_quality,
    check_plot,
    present_curve,
    present_quality,
    present_traces,
    write_plot,
)
from explore.runs.run import Run
from explore.verifier.curve import make_curve, refuse_overlap
from explore.verifier.stage import TRACES, VerifierDirectory, make_data
from explore.verifier.training import measure_quality, train_contrasts, train_verifier, train_writer


@takes(
    Flag("--stories N", "verifier.stories", "The most stories from each source."),
    Flag("--target MODEL", "target.model", "The model to sample traces from.", "the config's"),
    Flag("--samples N", "verifier.samples", "Traces to sample for each question.", "4, or 0 with no target"),
    *options.RAY,
    options.SEED,
    Flag("--limit STORIES", "limit", "Sample for only so many train, and valid, stories."),
)
def data(
    flags: Flags,
    out: Annotated[Path, Option(metavar="DIR", help="The verifier's directory.")],
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="SOURCE",
            help="A run of `explore worlds`, Hi-ToM's or ToMi's file, or DynToM stories with sketches.",
            show_default="newly generated stories",
        ),
    ] = None,
    config: options.Config = None,
) -> None:
    settings, store = load_settings(config, flags, whole=True), VerifierDirectory(Run(out))
    is_laptop = settings.target.model == default_model()
    if is_laptop and "target.model" not in flags and "samples" not in settings.verifier.model_fields_set:
        settings = settings.replace_in("verifier", samples=0)
    how = settings.verifier
    sampling = "no samples (see --target)"
    if how.samples:
        settings = resolve_writer(settings)
        sampling = f"{how.samples} samples from {settings.target.model}"
    console.note(
        f"Up to {how.stories:,} stories {'from each source' if sources else 'to generate'}, up to "
        f"{how.questions} questions for each, {sampling}, seed {settings.seed}."
    )
    counts = run_stage(lambda progress: make_data(sources or [], store, settings, progress))
    console.show([*present_traces(counts), *note_skips(store.run.status(TRACES).skipped)])
    console.say(f"\nWrote {out}. Train on it:  explore verifier train {quote(out)}")


@takes(
    *options.TRAINER,
    options.SEED,
    Flag("--limit STORIES", "limit", "Train on only so many stories, and test on no more."),
)
def train(
    flags: Flags,
    directory: Annotated[Path, Argument(metavar="DIR", help="What `explore verifier data` wrote.")],
    writer: Annotated[
        bool, Option("--writer", help="Train a model to write the true traces, and not the verifier.")
    ] = False,
    afresh: options.Afresh = False,
    config: options.Config = None,
    contrasts: Annotated[
        bool, Option("--contrasts", help="Train a start for the verifier, on each question's deciding step.")
    ] = False,
) -> None:
    if writer and contrasts:
        raise BadParameter("it and --writer train different models; give one", param_hint="--contrasts")
    store = VerifierDirectory.open(directory)
    settings = load_tuning_settings(store.settings(), config, flags)
    tune, run = train_verifier, store.run
    if writer or contrasts:
        tune, run = (train_writer, store.writer) if writer else (train_contrasts, store.contrasts)
    run_stage(lambda progress: tune(store, settings, afresh, progress))
    if (folder := report_training(run)) is None:
        return
    trained, questions = quote(folder), quote(store.questions / "valid")
    if writer:
        console.say(f"\nTo add its traces, rerun `explore verifier data` with:  --target {trained}")
        return
    if contrasts:
        console.say(f"\nNext:  explore verifier train {quote(directory)} --model {trained}")
        return
    settings = settings.replace_in("verifier", model=str(folder))
    predictions = run_stage(lambda progress: measure_quality(store, settings, progress))
    console.show([*assess_quality(predictions), *present_quality(predictions)])
    console.say(
        f"\nUse it:  explore infer {questions} --model MODEL --workflow best-of-n --verifier {trained} "
        "--out valid.json"
    )


@takes(options.SEED)
def curve(
    flags: Flags,
    file: Annotated[Path, Argument(metavar="FILE", help="Candidates with step scores, as JSON Lines.")],
    sizes: Annotated[
        str | None,
        Option("--n", metavar="LIST", help="Values of N, as in 1,4,16.", show_default="powers of 2"),
    ] = None,
    choose_on: Annotated[
        Path | None, Option(metavar="FILE", help="Candidates for other stories, to choose the rule on.")
    ] = None,
    answers: Annotated[
        Path | None,
        Option(metavar="FOLDER_OR_FILE", help="A workspace, trials with answers, or test_answers.json."),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="A .png, .svg or .pdf file.", show_default="FILE with .png, unless --json"
        ),
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write the plot and the table as one page.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    wanted, chosen = _parse_sizes(sizes), None
    questions = list(fill_answers(read_candidates(file), answers, file))
    result = make_curve(questions, wanted, flags.get("seed", 0), str(file))
    if choose_on:
        others = list(fill_answers(read_candidates(choose_on), answers, choose_on))
        refuse_overlap(questions, others, str(choose_on))
        chosen = make_curve(others, result.sizes, flags.get("seed", 0), str(choose_on)).best_rule()
    plot = plot or (None if as_json else file.with_suffix(".png"))
    if plot:
        check_plot(plot)
    if html:
        check_page(html)
    if as_json:
        console.show_json(result.as_json())
        if chosen:
            console.err.print(view(assess_curve(result, chosen)))
    else:
        console.show([*present_curve(result), *assess_curve(result, chosen)])
    if plot:
        write_plot(result, plot)
        console.note(f"Wrote {plot}")
    if html:
        write_page(build_curve_report(file.name, result, chosen), ItemIndex(), html)
        console.note(f"Wrote {html}")


def _parse_sizes(text: str | None) -> list[int]:
    parts = (text or "").replace(",", " ").split()
    if text is not None and not (parts and all(part.isdecimal() and int(part[:18]) for part in parts)):
        raise BadParameter("give whole numbers from 1 up, as in 1,4,16", param_hint="--n")
    return [int(part[:18]) for part in parts]
