"""`explore annotate` and `explore reply`, and the part of `explore score` that scores replies."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import options
from explore.core.errors import ExploreError

REPLY_RUN = Path("runs/replies")
_SCORING_PACKAGES = ("sacrebleu", "rouge_score", "nltk", "sentence_transformers")

ReplyRun = Annotated[Path, Option(metavar="DIR", help="Where the models' output on chats is kept.")]
ChatLimit = Annotated[int | None, Option(metavar="N", help="Use only the first so many stories or chats.")]
Layout = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="A transcript's layout, where two fit: named, narrated, play, screenplay, whatsapp, time-name, "
        "name-time, zoom-chat or subtitles. annotate also takes prose.",
        show_default="the one that fits",
    ),
]


def annotate(
    path: Annotated[
        Path,
        Argument(
            metavar="PATH",
            help="Stories, transcripts, chat exports, subtitles, ESConv's JSON, or ToMESC's JSON Lines.",
        ),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the trials or the annotated chats go.")],
    judge: Annotated[str | None, Option(metavar="MODEL", help="The model that writes the states.")] = None,
    character: Annotated[
        str | None,
        Option(metavar="NAME", help="Whose states. Prose needs it.", show_default="whoever says most"),
    ] = None,
    layout: Layout = None,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: ChatLimit = None,
) -> None:
    """Have the judge write mental states for stories, transcripts or support chats. Rerun to resume."""
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import whole_settings
    from explore.dialogue.annotate import ANNOTATIONS_FILE, JobRunner
    from explore.dialogue.annotate import annotate as annotate_path
    from explore.reports.dialogue import annotation_blocks
    from explore.runs.run import Run

    flags = {"judge.model": judge, "annotate.character": character, "seed": seed, "limit": limit}
    settings = whole_settings(config, flags | {"annotate.layout": layout})
    done = run_stage(lambda progress: annotate_path(path, JobRunner(Run(out), settings, progress)))
    console.show(annotation_blocks(done))
    if not (done.written or (done.given and not done.failures)):
        raise ExploreError("Nothing could be annotated. Use a stronger --judge, or raise judge.attempts.")
    if done.unit == "story":
        console.say(f"\nSearch them:  explore search {shlex.quote(str(out))}")
    else:
        console.say(f"\nWrote {out / ANNOTATIONS_FILE}. Train on it:  explore train {shlex.quote(str(out))}")


def reply(
    chats: Annotated[
        Path,
        Argument(
            metavar="CHATS",
            help="What annotate wrote (its test chats are used), ESConv's or ToMESC's file, or a transcript.",
        ),
    ],
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="The model that replies.",
            show_default="the config's target, or the laptop profile's",
        ),
    ] = None,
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
    layout: Layout = None,
    run: ReplyRun = REPLY_RUN,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: ChatLimit = None,
) -> None:
    """Infer the supporter's states from each history, and reply from them (experimental). It resumes.

    A judge's preference for them over replies from no states is 46% (31 to 61).
    """
    from explore.cli import console
    from explore.cli.running import run_stage, settle_writer
    from explore.config.loading import load_settings
    from explore.dialogue.annotate import ANNOTATIONS_FILE, JobRunner
    from explore.dialogue.reply import annotated_states, chats_to_answer, unseen_chats, write_replies
    from explore.reports.blocks import counted
    from explore.runs.run import Run
    from explore.system.files import check_writable
    from explore.system.outputs import write_keeping

    sources = {"nobody": no_states, "the annotator": true_states, "other chats": shuffled_states}
    if sum(map(bool, (states_from, *sources.values()))) > 1:
        raise ExploreError(
            "--states-from, --no-states, --true-states and --shuffled-states exclude each other."
        )
    if (
        out.suffix.lower() != ".jsonl"
        or out.name == ANNOTATIONS_FILE
        or (out.exists() and chats.exists() and out.samefile(chats))
    ):
        raise ExploreError(f"--out {out} should be a .jsonl file, and not the chats' own.")
    check_writable(out)
    asked = chats_to_answer(chats, limit, [], layout)
    settings = settle_writer(load_settings(config, {"target.model": model, "seed": seed}))
    reader = settings.target
    if states_from:
        reader = settle_writer(load_settings(config, {"target.model": states_from})).target
    asked = unseen_chats(asked, (reader, settings.target))
    source = next(filter(sources.__getitem__, sources), None)
    given = (
        annotated_states(asked, shuffled_states, settings.seed) if true_states or shuffled_states else None
    )
    console.note(f"Replies by {settings.target.model}, states by {source or reader.model}.")
    replies = run_stage(
        lambda progress: write_replies(
            asked, None if source else reader, JobRunner(Run(run), settings, progress), given
        )
    )
    write_keeping(out, [each.as_json() for each in replies])
    written = [each for each in replies if each.text]
    for each in (each for each in written if each.exchange.reply is None):
        console.say(f"{each.text}\n")
    console.say(
        f"Replied to {len(written):,} of {counted(len(replies), 'turn')} in {counted(len(asked), 'chat')}; "
        f"{sum(each.cut_off for each in written):,} were cut off. Wrote {out}"
    )
    if not written:
        raise ExploreError(
            "No reply was written, as the states failed their schema or the model gave no text."
        )


def score_replies(
    files: Sequence[Path],
    run: Path,
    config: str | None,
    flags: dict[str, object],
    partial: bool,
    as_json: bool,
) -> None:
    from explore.cli import console
    from explore.cli.running import run_stage
    from explore.config.loading import load_settings
    from explore.dialogue.annotate import JobRunner
    from explore.dialogue.judging import preferences, rate_replies
    from explore.dialogue.reply import read_replies
    from explore.reports.dialogue import reply_score_blocks
    from explore.runs.run import Run

    settings, given = load_settings(config, flags), list(map(read_replies, files))
    embedder = None if settings.reply.embedder == "none" else settings.reply.embedder
    _require(_SCORING_PACKAGES if embedder else _SCORING_PACKAGES[:-1])
    from explore.dialogue import metrics

    totals = list(map(len, given))
    given = metrics.answered_by_all(given) if partial else given
    pairs, everything = metrics.pair_up(*given) if given[1:] else [], [each for one in given for each in one]
    ratings = {}
    if settings.has_judge:
        ratings = run_stage(
            lambda progress: rate_replies(everything, JobRunner(Run(run), settings, progress))
        )
    wanted = metrics.metrics_for(everything, embedder, ratings)
    cards, differences = (
        [metrics.measure(replies, wanted, total) for replies, total in zip(given, totals, strict=True)],
        metrics.compare(pairs, wanted),
    )
    if pairs and settings.has_judge:
        differences |= run_stage(lambda progress: preferences(pairs, JobRunner(Run(run), settings, progress)))
    if as_json:
        console.show_scores_as_json(cards, differences)
    else:
        console.show(reply_score_blocks(list(map(str, files)), cards, differences))


def _require(packages: Sequence[str]) -> None:
    from importlib.util import find_spec

    from explore.system.processes import install_command

    if missing := [name for name in packages if find_spec(name) is None]:
        raise ExploreError(f"Scoring replies needs {', '.join(missing)}. Run: {install_command('dialogue')}")
