import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

import explore as package
from tests.cli.support import explore, read_items

EXAMPLE = (
    (Path(__file__).parents[1] / "docs" / "reference" / "python.md")
    .read_text()
    .split("```")[1]
    .removeprefix("python")
)


@pytest.mark.parametrize("in_a_notebook", [False, True])
def test_the_manuals_example_gives_what_the_command_does(server, tmp_path, monkeypatch, run, in_a_notebook):
    monkeypatch.chdir(tmp_path)
    code, names = EXAMPLE.replace("http://127.0.0.1:8000/v1", server.url), {}

    async def cell():
        exec(code, names)

    asyncio.run(cell()) if in_a_notebook else exec(code, names)
    explore("search", "--target", server.url, "--budget", 30, "--limit", 2, "--run", run)
    assert names["results"].items() == read_items(run) != []
    assert package.open_run(run).report() == json.loads(explore("report", run, "--json").stdout)


@pytest.mark.slow
def test_an_interrupt_stops_the_search_and_a_second_call_resumes(server, run):
    def interrupt(body):
        if len(server.about_stories) > 20:
            server.fault = lambda body: False
            os.kill(os.getpid(), signal.SIGINT)
        return False

    server.fault, before = interrupt, signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            package.search_stories(target=server.url, budget=100, run=run)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(server.about_stories) < 500
    assert len(package.search_stories(target=server.url, budget=100, run=run).items()) == 60


def test_errors_are_of_the_public_kind(tmp_path):
    with pytest.raises(package.ExploreError, match="not a run directory"):
        package.open_run(tmp_path)
    with pytest.raises(package.ExploreError, match="budget"):
        package.search_stories(budget=1)
