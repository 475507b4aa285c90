"""The manual against the code."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from explore.cli.main import build_app
from explore.settings.schema import ModelSettings, defaults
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


def test_every_setting_is_described_under_its_full_name():
    described = set(re.findall(r"`([a-z_.]+)[`:]", "\n".join(PAGES.values())))
    # The judge's and the verifier's sections take every key of the target's.
    described |= {f"{role}.{name}" for role in ("judge", "verifier") for name in ModelSettings.model_fields}
    assert sorted(defaults().keys() - described) == []


def test_every_flag_is_described_on_a_page_that_names_its_command():
    flags = (re.match(r"(explore [a-z ]+) (--[\w-]+)", line) for line in surface())
    missing = [
        flag[0]
        for flag in filter(None, flags)
        if not any(flag[1] in text and re.search(rf"{flag[2]}(?![\w-])", text) for text in PAGES.values())
    ]
    assert missing == []
