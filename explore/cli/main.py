"""The `explore` command. Every error that a user can act on ends here, as one message."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Annotated

import typer

from explore import __version__
from explore.core.errors import ExploreError

INTERRUPTED = 130
_SHOW_CURSOR = b"\x1b[?25h"

# By command, the module that has its function, and its help. Importing one of them takes half a second, which
# `explore --help` should not wait for.
_COMMANDS = {
    "demo": ("search", "Search one bundled story, and set its hardest items against plain ones."),
    "search": ("search", "Search each story for the target's hardest questions. Rerun to resume."),
    "judge": ("train", "Verify a run's kept items, repair them and write rationales. Rerun to resume."),
    "review": ("review", "Check a run's items on an offline page, and import your decisions."),
    "train": (
        "train",
        "Fine-tune on a judged run, or on annotated chats, with LLaMA-Factory. Rerun to resume.",
    ),
    "infer": ("infer", "Answer every question of a test set with one model. Rerun to resume."),
    "score": ("infer", "Give the accuracy of predictions, or the quality of replies."),
    "play": (
        "play",
        "Search, judge, train and validate, round after round, then answer the test set. Rerun to resume.",
    ),
    "serve": ("play", "Run vLLM at each of the role's URLs in the config, until Ctrl-C."),
    "doctor": (
        "play",
        "Check the data, GPUs, disk, programs, servers and template that `play` would use. "
        "Given a URL, say what that server supports.",
    ),
    "report": (
        "results",
        "Report where the model is weak, whether the items can be trusted, and whether rounds helped.",
    ),
    "audit": ("results", "Check whether items can be answered without their story."),
    "compare": (
        "results",
        "Score a run's items on other models, and see how far their hardness carries over.",
    ),
    "show": ("results", "Show a story's kept items, or one item and how it was found."),
    "export": ("results", "Write out a run's items, finished or not, or a judged run's training data."),
    "split": ("search", "Split a corpus by story into reference/, train/, valid/ and test/."),
    "questions": (
        "search",
        "Write each story's questions as trialN/question_new.json, by default in DynToM's published style.",
    ),
    "stories": (
        "stories",
        "Have the judge write new stories, each from a sketch, and check them (experimental). It resumes.",
    ),
    "annotate": (
        "dialogue",
        "Have the judge write mental states for stories, transcripts or support chats. Rerun to resume.",
    ),
    "reply": (
        "dialogue",
        "Infer the supporter's states from each history, and reply from them (experimental). It resumes.",
    ),
    "worlds search": ("worlds", "Search for stories that the target misreads. Rerun to resume."),
    "worlds prose": (
        "worlds",
        "Have the judge retell a run's stories, and measure the target again. Rerun to resume.",
    ),
    "worlds settings": (
        "worlds",
        "Have the judge invent and check people, rooms, objects and topics. Rerun to resume.",
    ),
    "worlds solve": ("worlds", "Answer a Hi-ToM or ToMi file with the tracker alone."),
    "verifier data": (
        "verifier",
        "Write true, planted and sampled traces as marked conversations. Rerun to resume.",
    ),
    "verifier train": (
        "verifier",
        "Fine-tune the verifier from the target's base model, and test it on unseen stories.",
    ),
    "verifier curve": ("verifier", "Give accuracy against N for every rule, with no model calls."),
}
_GROUPS = {
    "worlds": "Search for whole stories whose answers a program proves.",
    "verifier": "Train a verifier for best-of-n (experimental).",
}


def build_app(wanted: Container[str] | None = None) -> typer.Typer:
    """Commands and groups that are not `wanted` are only listed. By default all are wanted."""
    # Help that rich draws takes half as long again to appear.
    new_group = partial(
        typer.Typer,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app, groups = new_group(callback=_start), {name: new_group(help=text) for name, text in _GROUPS.items()}
    for words, (module, text) in _COMMANDS.items():
        group, _, name = words.rpartition(" ")
        is_wanted = wanted is None or (group or name) in wanted
        function = getattr(import_module(f"explore.cli.{module}"), name) if is_wanted else lambda: None
        summary = text.split(". ")[0].rstrip(".")
        groups.get(group, app).command(name, help=text, short_help=f"{summary}.")(function)
    for name, commands in groups.items():
        app.add_typer(commands, name=name)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"explore {__version__}")
        raise typer.Exit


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
        with stopping_with(_interrupt):
            build_app(sys.argv[1:3])(prog_name="explore")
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


def _interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def stopping_with(stop: Callable[[], object]) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM stops the work in good order, and a second ends the process at once.

    Once a signal has come, the handler for a second one stays, since Python's own exit can take long.
    """

    def on_first(*_: object) -> None:
        for number in before:
            signal.signal(number, _exit_now)
        stop()

    # A shell starts a background job with Ctrl-C ignored.
    numbers = [
        number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN
    ]
    before = {number: signal.getsignal(number) for number in numbers}
    for number in before:
        signal.signal(number, on_first)
    try:
        yield
    finally:
        for number, handler in before.items():
            if signal.getsignal(number) is on_first:
                signal.signal(number, handler)


def _exit_now(*_: object) -> None:
    """As safe as being killed: files are whole or absent, and each child's supervisor ends it."""
    os.write(2, _SHOW_CURSOR * sys.stderr.isatty() + b"\nStopped at once. Rerun the command to resume.\n")
    os._exit(INTERRUPTED)
