"""The time to report on a judged run of 50,000 items, and for its page to become usable.

The run is made of copies: a few stories are searched against a SIMULATED target and stored under many ids.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import msgspec

from benchmarks.common import check, chosen_stories, parser
from explore.models.protocol import Score
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, Verdict
from explore.search.candidates import candidates_of
from explore.search.story import search_story
from explore.settings.schema import Settings
from tests.browser import chromium, opened
from tests.simulated import SimulatedTarget

ITEMS = 50_000


def build(run, stories, corpus_index):
    settings, target = Settings(), SimulatedTarget().learn(*stories)
    results = [
        asyncio.run(
            search_story(
                each, candidates_of(each, corpus_index, settings.search, 0), target, settings.search, 0
            )
        )
        for each in stories
    ]
    run.begin("search", settings.model_dump(mode="json"), {"target.scoring": "letter"}, target.identity)
    items, reply = 0, Score((-2.0794415416798357,) * 12, 0.99, 900)
    for number, result in enumerate(cycle(results)):
        if items >= ITEMS:
            break
        name, prose = f"trial{number}", [scenario.background for scenario in result.story.scenarios]
        verdicts = tuple(
            Verdict(item, "verified", reasons=prose[0], rationale=" ".join(prose[1:4]))
            for item in result.kept
        )
        write(run, f"search/stories/{name}.json", replace(result, story=replace(result.story, id=name)))
        write(run, f"judge/stories/{name}.json", Judgement(name, verdicts))
        with run.replies("search", name) as replies:
            replies.put({f"{at:032}": reply for at in range(result.prompts)})
        items += len(verdicts)
    return items


def write(run, name, record):
    (run.path / name).parent.mkdir(parents=True, exist_ok=True)
    (run.path / name).write_bytes(msgspec.json.format(msgspec.json.encode(record), indent=1))


def browse(file):
    with chromium() as browser:
        start = time.monotonic()
        with opened(browser, file) as page:
            page.select_option("[name=type]", "type_d_why")
            page.click(".item summary")
            page.wait_for_selector(".option")
            usable = time.monotonic() - start
            page.fill("[name=text]", "no story says this")
            page.wait_for_selector("#count:text-matches('^0 of')")
            return usable, time.monotonic() - start - usable


def main():
    arguments = parser(__doc__, stories=100).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run, file = Run(Path(folder) / "run"), Path(folder) / "report.html"
        items = build(run, *chosen_stories(arguments))
        start = time.monotonic()
        command = [sys.executable, "-m", "explore", "report", run.path, "--html", file]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - start
        usable, searching = browse(file)
        size = file.stat().st_size / 1e6
    print(f"{items:,} items; a page of {size:.0f} MB; the first text search takes {searching:.1f} s")
    results = [
        check(seconds < 30, f"the report takes under 30 s: {seconds:.1f}"),
        check(usable < 3, f"the page opens, filters and shows an item within 3 s: {usable:.1f}"),
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
