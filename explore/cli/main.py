"""The `explore` command. Every error that a user can act on ends here, as one message."""

import gc
import io
import sys
from collections.abc import Callable, Iterable
from typing import Annotated

import typer

from explore.cli import (
    audit,
    compare,
    data,
    demo,
    dialogue,
    infer,
    judge,
    play,
    review,
    runs,
    search,
    serve,
    train,
    verifier,
    worlds,
)
from explore.cli.help import CommandWithNames
from explore.cli.signals import INTERRUPTED, interrupt, stopping_with
from explore.core.errors import ExploreError
from explore.core.version import __version__


def _group(commands: Iterable[Callable[..., None]]) -> typer.Typer:
    # Help that rich draws takes half as long again to appear.
    group = typer.Typer(
        no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    for command in commands:
        summary = " ".join((command.__doc__ or "").split()).split(". ")[0].rstrip(".")
        group.command(cls=CommandWithNames, short_help=f"{summary}.")(command)
    return group


app = _group(
    (
        demo.demo,
        search.search,
        judge.judge,
        review.review,
        train.train,
        infer.infer,
        infer.score,
        play.play,
        serve.serve,
        serve.doctor,
        runs.report,
        audit.audit,
        compare.compare,
        runs.show,
        runs.export,
        data.split,
        data.questions,
        dialogue.annotate,
        dialogue.reply,
    )
)
app.add_typer(
    _group((worlds.search, worlds.prose, worlds.settings, worlds.solve)),
    name="worlds",
    help="Search for whole stories whose answers a program proves.",
)
app.add_typer(
    _group((verifier.data, verifier.train, verifier.curve)),
    name="verifier",
    help="Train a verifier for best-of-n (experimental). A 2B model gains 2.5 points, within noise.",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"explore {__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the theory-of-mind questions that a language model gets wrong."""
    from explore.cli.console import show_logs

    show_logs()


def main() -> None:
    # Records are many and hold no cycles. At the default of 700, collecting takes a quarter of the time.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show a story's script gets escapes, and no crash.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping_with(interrupt):
            app(prog_name="explore")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except MemoryError as error:
        _fail("This machine ran out of memory. Free some, or lower --limit or the concurrency.", error)
    except RecursionError as error:
        _fail("An input is nested too deeply to be read. Check the files that this command was given.", error)
    except ExploreError as error:
        _fail(str(error), error)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}. Mend that first.", error)


def _fail(message: str, error: Exception) -> None:
    from explore.cli.console import note

    note("\n".join((f"Error: {message}", *getattr(error, "__notes__", ()))), "red")
    sys.exit(1)
