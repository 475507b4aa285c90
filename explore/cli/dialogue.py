"""`explore annotate` and `explore reply`, and the part of `explore score` that scores replies."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import console, options
from explore.cli.options import Flag, takes
from explore.cli.running import quote, resolve_writer, run_stage
from explore.config.loading import Flags, load_settings
from explore.core.errors import ExploreError
from explore.dialogue.annotate import JobRunner
from explore.dialogue.annotate import annotate as annotate_path
from explore.dialogue.chats import ANNOTATIONS_FILE
from explore.dialogue.judging import measure_preferences, rate_replies
from explore.dialogue.reply import (
    drop_trained_chats,
    get_annotated_states,
    read_replies,
    read_test_chats,
    write_replies,
)
from explore.reports.blocks import counted
from explore.reports.scores import present_annotation, present_reply_scores
from explore.runs.run import Run
from explore.settings.schema import Settings
from explore.system.files import check_writable, write_lines_output
from explore.system.processes import install_command

REPLY_RUN = Path("runs/replies")
_SCORING_PACKAGES = ("sacrebleu", "rouge_score", "nltk")

ReplyRun = Annotated[Path, Option(metavar="DIR", help="Where the models' output on chats is kept.")]
_LIMIT = Flag("--limit N", "limit", "Use only the first so many stories or chats.")
_LAYOUT = Flag(
    "--layout NAME",
    "annotate.layout",
    "A transcript's layout, where two fit: named, narrated, play, screenplay, whatsapp, time-name, "
    "name-time, zoom-chat or subtitles. annotate also takes prose.",
    "the one that fits",
)


@takes(
    Flag("--judge MODEL", "judge.model", "The model that writes the states."),
    Flag("--character NAME", "annotate.character", "Whose states. Prose needs it.", "whoever says most"),
    _LAYOUT,
    options.SEED,
    _LIMIT,
)
def annotate(
    flags: Flags,
    path: Annotated[
        Path,
        Argument(
            metavar="PATH",
            help="Stories, transcripts, chat exports, subtitles, ESConv's JSON, or ToMESC's JSON Lines.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the trials or the annotated chats go.")],
    config: options.Config = None,
) -> None:
    settings = load_settings(config, flags, whole=True)
    done = run_stage(lambda progress: annotate_path(path, JobRunner(Run(out), settings, progress)))
    console.show(present_annotation(done))
    if not (done.written or (done.given and not done.failures)):
        raise ExploreError("Nothing could be annotated. Use a stronger --judge, or raise judge.attempts.")
    if done.unit == "story":
        console.say(f"\nSearch them:  explore search {quote(out)}")
    else:
        console.say(f"\nWrote {out / ANNOTATIONS_FILE}. Train on it:  explore train {quote(out)}")


@takes(
    Flag(
        "--model MODEL",
        "target.model",
        "The model that replies.",
        "the config's target, or the laptop profile's",
    ),
    _LAYOUT,
    options.SEED,
    _LIMIT,
)
def reply(
    flags: Flags,
    chats: Annotated[
        Path,
        Argument(
            metavar="CHATS",
            help="What annotate wrote (its test chats are used), ESConv's or ToMESC's file, or a transcript.",
        ),
    ],
    states_from: Annotated[
        str | None, Option(metavar="MODEL", help="The model that infers the states.", show_default="the same")
    ] = None,
    no_states: Annotated[
        bool, Option("--no-states", help="Reply from the history alone, as a baseline.")
    ] = False,
    true_states: Annotated[
        bool, Option("--true-states", help="Reply from the annotated states, as an upper bound.")
    ] = False,
    shuffled_states: Annotated[
        bool, Option("--shuffled-states", help="Reply from another chat's annotated states, as a control.")
    ] = False,
    out: Annotated[Path, Option(metavar="FILE", help="The replies to write.")] = Path("replies.jsonl"),
    run: ReplyRun = REPLY_RUN,
    config: options.Config = None,
) -> None:
    sources = {"nobody": no_states, "the annotator": true_states, "other chats": shuffled_states}
    if sum(map(bool, (states_from, *sources.values()))) > 1:
        raise ExploreError(
            "--states-from, --no-states, --true-states and --shuffled-states exclude each other."
        )
    is_input = out.name == ANNOTATIONS_FILE or (out.exists() and chats.exists() and out.samefile(chats))
    if out.suffix.lower() != ".jsonl" or is_input:
        raise ExploreError(f"--out {out} should be a .jsonl file, and not the chats' own.")
    check_writable(out)
    settings = load_settings(config, flags, whole=True)
    asked = read_test_chats(chats, settings.limit, flags.get("annotate.layout"))
    settings = resolve_writer(settings)
    reader = settings.target
    if states_from:
        reader = resolve_writer(load_settings(config, {"target.model": states_from})).target
    asked = drop_trained_chats(asked, (reader, settings.target))
    source = next((name for name, is_chosen in sources.items() if is_chosen), None)
    given = None
    if true_states or shuffled_states:
        given = get_annotated_states(asked, shuffled_states, settings.seed)
    console.note(f"Replies by {settings.target.model}, states by {source or reader.model}.")
    replies = run_stage(
        lambda progress: write_replies(
            asked, None if source else reader, JobRunner(Run(run), settings, progress), given
        )
    )
    write_lines_output(out, [turn.as_json() for turn in replies])
    written = [turn for turn in replies if turn.text]
    for turn in (turn for turn in written if turn.exchange.reply is None):
        console.say(f"{turn.text}\n")
    console.say(
        f"Replied to {len(written):,} of {counted(len(replies), 'turn')} in {counted(len(asked), 'chat')}; "
        f"{sum(turn.cut_off for turn in written):,} were cut off. Wrote {out}"
    )
    if not written:
        raise ExploreError(
            "No reply was written, as the states failed their schema or the model gave no text."
        )


def score_replies(files: Sequence[Path], run: Run, settings: Settings, partial: bool, as_json: bool) -> None:
    given = list(map(read_replies, files))
    embedder = None if settings.reply.embedder == "none" else settings.reply.embedder
    packages = (*_SCORING_PACKAGES, "sentence_transformers") if embedder else _SCORING_PACKAGES
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ExploreError(f"Scoring replies needs {', '.join(missing)}. Run: {install_command('dialogue')}")
    from explore.dialogue import metrics

    totals = list(map(len, given))
    given = metrics.keep_answered_by_all(given) if partial else given
    pairs = metrics.pair_up(*given) if given[1:] else []
    everything = [reply for replies in given for reply in replies]
    ratings = {}
    if settings.has_judge:
        ratings = run_stage(lambda progress: rate_replies(everything, JobRunner(run, settings, progress)))
    wanted = metrics.choose_metrics(everything, embedder, ratings)
    cards = [metrics.measure(replies, wanted, total) for replies, total in zip(given, totals, strict=True)]
    differences = metrics.compare(pairs, wanted)
    if pairs and settings.has_judge:
        differences |= run_stage(
            lambda progress: measure_preferences(pairs, JobRunner(run, settings, progress))
        )
    if as_json:
        console.show_scores_as_json(cards, differences)
    else:
        console.show(present_reply_scores(list(map(str, files)), cards, differences))
