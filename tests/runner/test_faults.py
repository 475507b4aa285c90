"""Whole commands that meet a fault, and are rerun."""

import json
import random
import re
import resource
import subprocess
import sys
import threading

import pytest

from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from tests.cli.support import config, explore, exported, spawn
from tests.fake_vllm import OPENING, FakeVllm, add_drift, is_about_story, refusal
from tests.simulated import SimulatedTarget

pytestmark = pytest.mark.slow

FAULTS = (None, refusal(500, "dead"), refusal(429, "busy"), (200, b'{"choi', {}))


def after(server, prompts, action):
    """Acts once, when so many prompts about stories have come."""

    def fault(body):
        if len(server.about_stories) >= prompts:
            server.fault = lambda body: False
            action()
        return False

    server.requests.clear()
    server.fault = fault


@pytest.mark.release
def test_three_kills_and_a_failing_server_change_nothing(search, server, corpus, run, tmp_path):
    search(run=tmp_path / "calm")
    rng, lock, answered = random.Random(0), threading.Lock(), []
    flags = (
        "--target",
        server.url,
        "--run",
        run,
        "--budget",
        30,
        *config(tmp_path, "target: {concurrency: 2}"),
    )

    def fault(body):
        with lock:
            if rng.random() < 0.1:
                return rng.choice(FAULTS)
            if is_about_story(body):
                answered.append(body["prompt"])
                if len(answered) in (7, 14, 21):
                    process.kill()
            return False

    server.fault = fault
    for expected in (-9, -9, -9, 0):
        with lock:
            process = spawn("search", corpus, *flags)
        errors = process.communicate(timeout=200)[1]
        assert process.returncode == expected, errors
    assert exported(run) == exported(tmp_path / "calm")
    assert sum(map(len, set(map(tuple, answered)))) == 180


@pytest.mark.parametrize("swaps", [False, True], ids=["one set of weights", "others for a while"])
def test_a_kill_loses_the_replies_since_the_last_check_and_no_others(
    search, server, corpus, run, tmp_path, swaps
):
    flags, first = ("--budget", 100, *config(tmp_path, "target: {concurrency: 1}")), server.target
    search(*flags, run=tmp_path / "calm")
    checked, whole = [], len(server.about_stories)

    def fault(body):
        asked = len(server.about_stories)
        if not is_about_story(body):
            checked.append(asked)
        elif checked[-1] and asked > checked[-1] + 120:
            process.kill()
        elif swaps and checked[-1] and asked > checked[-1] + 40:
            server.target = SimulatedTarget(seed=1)
        return False

    server.requests, server.fault = [], fault
    process = spawn("search", corpus, "--target", server.url, "--run", run, *flags)
    process.communicate()
    assert process.returncode == -9 and (server.target is not first) == swaps
    server.requests, server.fault, server.target = [], lambda body: False, first
    assert "doubted1" in search(*flags).stderr
    assert exported(run) == exported(tmp_path / "calm") and not list(run.rglob("*.sizes"))
    assert whole - checked[-1] <= len(server.about_stories) <= whole - checked[-1] + 64


@pytest.mark.parametrize("replicas", [1, 3])
def test_drift_that_starts_under_load_stops_nothing(search, server, run, monkeypatch, replicas):
    monkeypatch.setattr("explore.runner.pool._PROMPTS_FOR_EACH_CHECKED", 2)
    after(server, 5, lambda: add_drift(server, 0.15))
    urls = ",".join(server.url + "/" * count for count in range(replicas))
    search("--limit", 4, "--target", urls)
    search("--target", urls)
    assert len(list(Run(run).results)) == 6 and not list(run.glob("doubted*"))


def test_drift_at_the_start_does_not_refuse_a_resume(search, server, run):
    search("--limit", 2)
    exact, until = server.target.logits, len(server.prompts) + OPENING
    server.target.logits = lambda prompt: exact(prompt) * (1.5 if len(server.prompts) <= until else 1)
    search()
    assert len(list(Run(run).results)) == 6 and not list(run.glob("doubted*"))


def test_a_large_batch_is_stored_request_by_request(search, server, run):
    flags = ("--strategy", "greedy", "--budget", 400, "--limit", 1)
    answered = set()

    def fault(body):
        if not is_about_story(body):
            return False
        if len(server.about_stories) > 200:
            return refusal(400, "no more")
        answered.update(body["prompt"])
        return False

    server.fault = fault
    search(*flags, status=1)
    server.requests, server.fault = [], lambda body: False
    search(*flags)
    assert len(answered) > 128 and answered.isdisjoint(server.prompts)


@pytest.mark.parametrize("prompts", [30, 450, 580], ids=["early", "after a good check", "at the end"])
def test_no_reply_of_other_weights_outlives_their_discovery(search, server, run, tmp_path, prompts):
    flags, first = ("--budget", 100, *config(tmp_path, "target: {concurrency: 1}")), server.target
    search(*flags, run=tmp_path / "calm")
    after(server, prompts, lambda: setattr(server, "target", SimulatedTarget(seed=1)))
    errors = search(*flags, status=1).stderr
    assert "changed during the run" in errors and "Rerun the command to resume" in errors
    assert len(list(Run(run).results)) in ((0,) if prompts < 400 else (3, 4))
    assert list(run.glob("doubted1/search/replies/*"))
    assert "not the one it was made with" in search(*flags, status=1).stderr
    server.target = first
    search(*flags)
    assert exported(run) == exported(tmp_path / "calm")


def test_a_swap_that_only_the_rerun_sees_is_set_aside_too(search, server, run, tmp_path):
    search(run=tmp_path / "calm")
    first = server.target

    def swap_and_fail(body):
        if len(server.about_stories) > 50:
            server.target = SimulatedTarget(seed=1)
        return len(server.about_stories) > 90 and refusal(400, "stopping")

    server.requests, server.fault = [], swap_and_fail
    search(status=1)
    server.fault = lambda body: False
    assert "doubted1" in search(status=1).stderr
    server.target = first
    search()
    assert exported(run) == exported(tmp_path / "calm")


def test_a_finished_run_loses_nothing_to_a_wrong_server(search, server, run):
    search("--limit", 2)
    after(server, 1, lambda: setattr(server, "target", SimulatedTarget(seed=1)))
    search(status=1)
    search(status=1)
    assert list(Run(run).results) == ["trial9001", "trial9002"]


def test_a_swap_is_seen_before_any_long_story_ends(search, server, run):
    after(server, 10, lambda: setattr(server, "target", SimulatedTarget(seed=1)))
    search("--budget", 2000, status=1)
    assert not list(run.glob("doubted1/search/stories/*"))


def test_infer_writes_nothing_from_changed_weights(server, run, tmp_path):
    command, first = ("infer", EXAMPLES, "--model", server.url, "--out"), server.target
    explore(*command, tmp_path / "calm.json", "--run", tmp_path / "calm")
    after(server, 1, lambda: setattr(server, "target", SimulatedTarget(seed=1)))
    assert "changed during" in explore(*command, tmp_path / "out.json", "--run", run, status=1).stderr
    assert not (tmp_path / "out.json").exists()
    server.target = first
    explore(*command, tmp_path / "out.json", "--run", run)
    assert (tmp_path / "out.json").read_bytes() == (tmp_path / "calm.json").read_bytes()


def test_judging_keeps_no_verdict_if_either_model_changed(search, judge, server, judge_server, run):
    search()

    def change_after_the_gate(body):
        if Run(run).gate():
            server.target = SimulatedTarget(seed=1)
        return False

    judge_server.fault = change_after_the_gate
    assert "changed during" in judge(status=1).stderr
    assert Run(run).gate() and not list(Run(run).judged)


def test_checks_of_the_weights_stay_within_one_percent(search, server, tmp_path):
    search("--budget", 300, *config(tmp_path, "target: {concurrency: 1}"))
    assert 13 <= len(server.prompts) - len(server.about_stories) <= 10 + 0.01 * len(server.about_stories)


def test_a_replica_that_dies_changes_nothing(search, server, run, tmp_path):
    search(run=tmp_path / "calm")
    with FakeVllm(server.target) as other:
        after(other, 20, lambda: threading.Thread(target=other.__exit__).start())
        assert "move to the other replicas" in search("--target", f"{server.url},{other.url}").stderr
    assert exported(run) == exported(tmp_path / "calm")


@pytest.mark.parametrize("folder", ["replies", "stories"])
def test_a_full_disk_stops_the_run_with_the_way_on(search, server, corpus, run, tmp_path, folder):
    search("--budget", 60, run=tmp_path / "calm")
    # At this budget a reply log is larger than run.json, and a result is larger than any log.
    room = min(file.stat().st_size for file in (tmp_path / "calm/search" / folder).glob("trial*")) - 100
    command = [sys.executable, "-B", "-m", "explore", "search", corpus, "--target", server.url, "--run", run]
    done = subprocess.run(
        [*command, "--budget", "60"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert re.search(rf"{run}/search/{folder}/trial\d+\.jsonl?: File too large", done.stderr)
    assert f"saved in {run}. Rerun the command" in done.stderr
    assert json.loads((run / "run.json").read_text()) and not list(run.rglob("*.tmp"))
    search("--budget", 60)
    assert exported(run) == exported(tmp_path / "calm")


def test_what_a_killed_process_was_writing_is_removed(search, run):
    search("--limit", 1)
    draft, own = run / "search" / "stories" / f".{'5a' * 16}.tmp", run / "search" / ".notes.tmp"
    for each in (draft, own):
        each.write_text("{")
    search("--limit", 2)
    assert not draft.exists() and own.exists()
