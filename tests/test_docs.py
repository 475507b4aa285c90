"""The manual against the code."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from explore.cli.main import build_app
from tests.test_surface import surface

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def commands(text):
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in re.findall(
            r"(?:^|\s)explore (.*)", block.replace("\\\n", " ").replace("$C", "").replace("$M", "")
        ):
            yield shlex.split(line.partition(" > ")[0], comments=True)


@each_page
def test_every_command_that_is_shown_parses(page):
    for words in commands(PAGES[page]):
        command = get_command(build_app())
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert not command.make_context("explore", words).args


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_every_flag_and_setting_is_described():
    text, lines = "\n".join(PAGES.values()), surface()
    flags = {flag for line in lines for flag in re.findall(r"--[\w-]+", line)}
    # The models' sections take the same keys, and some tables leave out the section.
    names = {line.split()[1].rpartition(".")[2] for line in lines if line.startswith("setting")}
    assert [flag for flag in flags if not re.search(rf"{flag}\b", text)] == []
    assert [name for name in names if not re.search(rf"(`|\.|--){name}\b", text)] == []
