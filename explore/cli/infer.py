"""`explore infer` and `explore score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.api import find_stories, prepare_inference
from explore.cli import console, options
from explore.cli.dialogue import REPLY_RUN, ReplyRun, score_replies
from explore.cli.options import Flag, takes
from explore.cli.running import quote, run_stage
from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError
from explore.infer.best_of_n import candidates_beside
from explore.infer.scoring import score_files
from explore.infer.stage import InferJob, answer_questions
from explore.infer.workflows import WORKFLOWS
from explore.reports.scores import present_answers, present_comparison, present_scorecard
from explore.runs.run import Run
from explore.stories.columns import ColumnNames


@takes(
    Flag(
        "--model MODEL",
        "target.model",
        "A server's URL or URL#NAME, a hub name or a folder.",
        "the config's target, or the laptop profile's",
    ),
    Flag("--workflow NAME", "infer.workflow", f"One of {', '.join(WORKFLOWS)}."),
    Flag("--verifier MODEL", "verifier.model", "What `explore verifier train` made, for best-of-n."),
    Flag(
        "--rule NAME", "infer.rule", "majority, avg, last, min, prod, or weighted- and one of the last four."
    ),
    Flag("--samples N", "infer.samples", "Samples for each question.", "reason 5, best-of-n 16"),
    options.SCORING,
    options.COLUMNS,
    options.TOKEN_LIMIT,
    *options.RAY,
    options.SEED,
    options.LIMIT,
)
def infer(
    flags: Flags,
    test: Annotated[
        Path | None,
        Argument(
            metavar="[TEST]",
            help="A workspace (its test/ is used), a folder of trials with questions, a table of your own "
            "questions, a run, or a benchmark such as ToMi or ToMBench.",
            show_default="the bundled stories",
        ),
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The predictions to write.")] = Path("test.json"),
    run: Annotated[
        Path | None, Option(metavar="DIR", help="Where to keep replies.", show_default="a folder under runs/")
    ] = None,
    config: options.Config = None,
) -> None:
    job = InferJob(find_stories(test), out, Run(run) if run else None)
    settings = run_stage(lambda _: prepare_inference(config, flags))
    console.note(
        f"Asking {settings.target.model}: {settings.infer.workflow}, {settings.target.scoring} scoring."
    )
    answers = run_stage(lambda progress: answer_questions(job, settings, progress))
    console.show(present_answers(answers))
    console.say(f"Wrote {out}")
    if answers.candidates:
        console.say(f"Compare the rules:  explore verifier curve {quote(candidates_beside(out))}")
    answers.check(out)


@takes(
    Flag("--judge MODEL", "judge.model", "For replies: a model to rate them."),
    Flag(
        "--embedder MODEL", "reply.embedder", "For replies: a sentence embedder, or none.", "all-MiniLM-L6-v2"
    ),
    options.COLUMNS,
)
def score(
    flags: Flags,
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="A file that infer wrote, or a .jsonl file of reply's.")
    ],
    answers: Annotated[
        Path | None,
        Option(
            metavar="FOLDER_OR_FILE",
            help="What infer was given, if that has answers, or test_answers.json.",
            show_default="the bundled stories",
        ),
    ] = None,
    compare: Annotated[
        list[Path] | None,
        Option(metavar="PREDICTIONS", help="Another file, for paired differences. It may be repeated."),
    ] = None,
    partial: Annotated[
        bool,
        Option("--partial", help="Score only what every file answers. Otherwise a missing answer is wrong."),
    ] = False,
    run: ReplyRun = REPLY_RUN,
    as_json: options.AsJson = False,
    config: options.Config = None,
) -> None:
    files = [predictions, *(compare or ())]
    if predictions.suffix.lower() == ".jsonl":
        if answers:
            raise ExploreError("A file of replies holds its own answers. Leave out --answers.")
        if len(files) > 2:
            raise ExploreError("Replies are compared two files at a time. Give --compare once.")
        score_replies(files, Run(run), load_settings(config, flags), partial, as_json)
    elif flags.keys() & {"judge.model", "reply.embedder"}:
        raise ExploreError("--judge and --embedder are for a .jsonl file that `explore reply` wrote.")
    else:
        _score_predictions(files, answers, flags.get("columns"), partial, as_json)


def _score_predictions(
    files: list[Path], answers: Path | None, columns: ColumnNames | None, partial: bool, as_json: bool
) -> None:
    cards, differences = score_files(files, find_stories(answers), columns, partial)
    if as_json:
        console.show_scores_as_json(cards, *differences)
        return
    first, *others = names = list(map(str, files))
    blocks = [block for pair in zip(names, cards, strict=True) for block in present_scorecard(*pair)]
    blocks += (
        block for pair in zip(others, differences, strict=True) for block in present_comparison(first, *pair)
    )
    console.show(blocks)
