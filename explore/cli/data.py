"""`explore split` and `explore questions`: the commands that need no model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explore.cli import options


def split(
    corpus: Annotated[Path, Argument(metavar="CORPUS", help="DynToM in any of its forms.")],
    out: Annotated[Path, Option(metavar="WORKSPACE", help="A new folder for the workspace.")],
    valid: Annotated[int | None, Option(min=0, help="Stories for valid/.", show_default="5%")] = None,
    test: Annotated[int | None, Option(min=0, help="Stories for test/.", show_default="5%")] = None,
    reference: Annotated[int | None, Option(min=0, help="Stories for reference/.", show_default="3")] = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    """Split a corpus by story into reference/, train/, valid/ and test/."""
    from explore.cli.console import say
    from explore.config.loading import load_settings
    from explore.questions.workspace import Sizes, split_corpus
    from explore.reports.blocks import counted

    settings = load_settings(None, {"seed": seed, "limit": limit})
    written = split_corpus(corpus, out, Sizes(valid, test, reference), settings.seed, settings.limit)
    sizes = ", ".join(f"{count} {name}" for name, count in written.counts.items())
    say(f"Wrote {out}: {sizes}. Skipped {counted(len(written.skipped), 'story')}.")


def questions(
    out: Annotated[
        Path, Option(metavar="DIR", help="A new folder, or the stories' own to add the files that they lack.")
    ],
    stories: options.Stories = None,
    shortcut_proof: Annotated[
        bool, Option("--shortcut-proof", help="Write options that do not give the answer away.")
    ] = False,
    config: options.Config = None,
    seed: options.Seed = None,
    limit: options.Limit = None,
) -> None:
    """Write each story's questions as trialN/question_new.json, by default in DynToM's published style."""
    from explore.cli.console import note, say
    from explore.cli.running import stories_or_examples
    from explore.config.loading import load_settings
    from explore.questions.workspace import write_questions
    from explore.reports.blocks import counted

    settings = load_settings(config, {"seed": seed, "limit": limit})
    if settings.limit and limit is None:
        note(f"Story limit {settings.limit}, from {config}.")
    written = write_questions(
        stories_or_examples(stories), out, settings.seed, settings.limit, shortcut_proof
    )
    counts = written.counts
    say(
        f"Wrote {counts['questions']:,} questions about {counted(counts['stories'], 'story')} "
        f"to {out}. Skipped {counted(len(written.skipped), 'story')}."
    )
    if counts["untouched"]:
        say(f"Left the question files of {counted(counts['untouched'], 'story')} as they are.")
    if shortcut_proof:
        left_out = counts["possible"] - counts["questions"]
        say(f"Left out {counted(left_out, 'question')} to keep the set fair.")
