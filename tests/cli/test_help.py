import re
import subprocess
import sys

import pytest
import typer

from explore.cli.main import build_app
from tests.cli.support import explore


def command_lines(command, words=()):
    yield words
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(subcommand, (*words, name))


COMMANDS = list(command_lines(typer.main.get_command(build_app())))


def test_subcommands_are_among_the_commands():
    assert {(), ("search",), ("worlds",), ("worlds", "solve"), ("verifier", "curve")} <= set(COMMANDS)


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_has_help_with_its_names_filled_in(words):
    text = explore(*words, "--help").stdout
    assert text.startswith(" ".join(("Usage: explore", *words))) and not re.search(r"\{[a-z]+s\}", text)


def test_the_list_of_commands_imports_none_of_them():
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import explore.__main__"
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert "Search each story" in done.stdout and "explore.cli.main" in done.stdout
    assert "explore.settings" not in done.stdout


def test_no_command_imports_a_slow_library_before_it_needs_it():
    script = "import sys; from explore.cli.main import build_app; build_app(); print(*sys.modules)"
    modules = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    )
    assert "explore.cli.verifier" in modules
    assert not modules & {"torch", "transformers", "sklearn", "matplotlib", "ray", "openpyxl", "scipy.stats"}


def test_braces_in_help_are_shown():
    assert "{sample_id: container}" in explore("worlds", "solve", "--help").stdout
