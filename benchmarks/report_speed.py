"""The time and memory to report on a judged run of 50,000 items, and for its page to become usable; then the
same for the review page of 5,000.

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
from explore.runner.stage import StageSpec, record_start
from explore.runs.run import Run
from explore.runs.verdicts import Judgement, Verdict
from explore.search.candidates import list_candidates
from explore.search.story import search_story
from explore.settings.schema import Settings
from tests.browser import chromium, opened
from tests.simulated import SimulatedTarget

ITEMS, REVIEWED, KEYS = 50_000, 5_000, 100
# Linux counts the parent's memory in a child's ru_maxrss, but not in VmHWM.
MEASURED = """
import atexit, re
from explore.cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
main()
"""


def searched(stories, corpus_index):
    settings, target = Settings(), SimulatedTarget().learn(*stories)
    return [
        asyncio.run(
            search_story(
                each, list_candidates(each, corpus_index, settings.search, 0), target, settings.search, 0
            )
        )
        for each in stories
    ]


def build(run, results, wanted):
    fixed = {"target.scoring": "letter"}
    record_start(run, StageSpec("search", fixed), SimulatedTarget().identity, Settings())
    items, reply = 0, Score((-2.0794415416798357,) * 12, 0.99, 900)
    for number, result in enumerate(cycle(results)):
        if items >= wanted:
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


def cost_of(*arguments):
    """Seconds, and the most megabytes in memory."""
    start = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments], text=True)
    return time.monotonic() - start, int(printed.split()[-1]) * 1024 / 1e6


def time_report(results, folder):
    run, file = Run(folder / "run"), folder / "report.html"
    items = build(run, results, ITEMS)
    seconds, megabytes = cost_of("report", run.path, "--html", file)
    usable, searching = browse(file)
    size = file.stat().st_size / 1e6
    print(f"{items:,} items; a page of {size:.0f} MB; the first text search takes {searching:.1f} s")
    return [
        check(seconds < 30, f"the report takes under 30 s: {seconds:.1f}"),
        check(megabytes < 300, f"it stays under 300 MB of memory: {megabytes:.0f}"),
        check(usable < 3, f"the page opens, filters and shows an item within 3 s: {usable:.1f}"),
    ]


def time_review(results, folder):
    run, file = Run(folder / "reviewed"), folder / "review.html"
    items = build(run, results, REVIEWED)
    seconds, _ = cost_of("review", run.path, "--out", file)
    with chromium() as browser:
        start = time.monotonic()
        with opened(browser, file, ready=".option") as page:
            usable = time.monotonic() - start
            for _ in range(KEYS):
                page.keyboard.press("Enter")
            page.wait_for_selector(f"#progress:text-matches('^{KEYS} of')")
            each = (time.monotonic() - start - usable) / KEYS
    print(
        f"{items:,} items to review; a page of {file.stat().st_size / 1e6:.1f} MB, written in {seconds:.1f} s"
    )
    return [
        check(usable < 3, f"the review page opens within 3 s: {usable:.1f}"),
        check(each < 0.1, f"a decision takes under 100 ms: {1000 * each:.0f}"),
    ]


def main():
    options, pages = parser(__doc__, stories=100), {"report": time_report, "review": time_review}
    options.add_argument("--pages", nargs="+", choices=pages, default=list(pages))
    arguments = options.parse_args()
    results = searched(*chosen_stories(arguments))
    with tempfile.TemporaryDirectory() as folder:
        met = [each for page in arguments.pages for each in pages[page](results, Path(folder))]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
