"""What `explore search` itself costs, against a SIMULATED server on loopback that answers at once.

Processor time is that of the whole command: start-up, pools, A*, HTTP, the store and the closing summary.
"""

import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import check, parser
from explore.runs.reply_cache import usage_in
from explore.stories.corpus import STORY_FILE, find_trials
from tests.fake_vllm import FakeVllm

EXPLORE = (sys.executable, "-m", "explore")


class Instant(FakeVllm):
    """Each option has a strength, and each prompt noise of its own."""

    def answer(self, path, body, headers):
        self.requests.clear()
        return super().answer(path, body, headers)

    def top(self, text, body):
        rng, options = (
            random.Random(zlib.crc32(text.encode())),
            text.rpartition("\nQuestion: ")[2].split("\n"),
        )
        values = [zlib.crc32(line[3:].encode()) / 2**30 - 8 + rng.random() for line in options[1:-3]]
        letters = dict(enumerate(values, ord("a")))
        tokens = body.get("logprob_token_ids", letters)
        return {f"token_id:{token}": letters.get(token, -20.0) for token in tokens}


def serve(urls):
    with Instant(None) as server:
        urls.put(server.url)
        while True:
            time.sleep(60)


@contextmanager
def instant_server():
    urls = multiprocessing.Queue()
    process = multiprocessing.Process(target=serve, args=(urls,), daemon=True)
    process.start()
    try:
        yield urls.get()
    finally:
        process.kill()


@dataclass
class Cost:
    stories: int
    prompts: int
    seconds: float
    megabytes: float

    @property
    def rate(self):
        return self.prompts / self.seconds


def timed(command, stories, source, *arguments):
    """With the code in the folder `source`, which Python finds before what is installed."""
    with tempfile.TemporaryDirectory() as name:
        words = [*EXPLORE, command, *map(str, arguments), "--run", run := Path(name) / "run"]
        words += ["--out", Path(name) / "answers.json"] if command == "infer" else []
        _, status, usage = os.wait4(subprocess.Popen(words, cwd=source, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            sys.exit(f"`{command}` failed.")
        cost = Cost(stories, usage_in(run)[0], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    print(
        f"{command} of {source or 'this version'}, {stories:,} stories: {cost.rate:,.0f} prompts a processor "
        f"second, {1000 * cost.seconds / stories:.0f} ms a story, {cost.megabytes:.0f} MB",
        flush=True,
    )
    return cost


def search(corpus, stories, url, budget, source=None):
    """The corpus is copied as often as it takes, under new ids."""
    trials = find_trials(corpus, ["train"])
    with tempfile.TemporaryDirectory() as name:
        for number in range(stories):
            (trial := Path(name) / f"trial{number}").mkdir()
            shutil.copy(trials[number % len(trials)].file, trial / STORY_FILE)
        return timed("search", stories, source, name, "--target", url, "--budget", budget)


def infer(corpus, url, source=None):
    """No search is in it: only rendering, HTTP and the store."""
    stories = len(find_trials(corpus, ["test"]))
    return timed("infer", stories, source, corpus.resolve(), "--model", url, "--workflow", "rotate")


def against_release(given, url, own):
    before = (
        search(given.corpus, given.stories, url, given.budget, given.against),
        infer(given.corpus, url, given.against),
    )
    for name, now, then in zip(("search", "infer"), (own, infer(given.corpus, url)), before, strict=True):
        yield check(
            now.rate >= 2 * then.rate, f"{name} is twice as quick as before: {now.rate / then.rate:.2f}"
        )


def help_seconds():
    def once():
        start = time.monotonic()
        subprocess.run([*EXPLORE, "--help"], check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - start

    return sorted(once() for _ in range(9))[4]


def main():
    arguments = parser(__doc__, stories=800)
    arguments.add_argument("--budget", type=int, default=200)
    arguments.add_argument("--scale", type=int, default=10, help="how much larger the second corpus is")
    arguments.add_argument("--against", type=Path, help="a checkout of an earlier release, to compare with")
    given = arguments.parse_args()
    seconds = help_seconds()
    results = [check(seconds < 0.5, f"--help takes under half a second: {seconds:.2f}")]
    with instant_server() as url:
        small = search(given.corpus, given.stories, url, given.budget)
        results += [
            check(small.rate >= 2000, "2,000 prompts a processor second"),
            check(small.megabytes < 500, "under 500 MB"),
        ]
        results += against_release(given, url, small) if given.against else ()
        if given.scale > 1:
            large = search(given.corpus, given.scale * given.stories, url, given.budget)
            slower, larger = large.seconds / given.scale / small.seconds, large.megabytes / small.megabytes
            results += [
                check(slower <= 1.2, f"time for a story grows by at most 20%: {slower - 1:+.0%}"),
                check(larger <= 1.2, f"memory grows by at most 20%: {larger - 1:+.0%}"),
            ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
