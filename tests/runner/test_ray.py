"""On a real Ray cluster of this machine's."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from explore.runner.ray_pool import connected
from explore.settings.schema import RaySettings
from explore.stories.corpus import EXAMPLES
from explore.system.processes import install_command
from tests.cli.support import config, explore, exported, spawn
from tests.runner.test_faults import after
from tests.scripted import ScriptedWriter
from tests.simulated import SimulatedTarget

pytestmark = pytest.mark.ray
RAY = ("--executor", "ray", "--workers", 2)


@pytest.fixture(scope="module")
def ray():
    with connected(RaySettings(address="local")) as module:
        yield module


def workers(ray):
    return [each["Pid"] for each in ray._private.state.actors().values() if each["State"] == "ALIVE"]


def files(run, stage):
    return {file.name: file.read_bytes() for file in (run / stage / "stories").iterdir()}


def test_a_killed_worker_changes_nothing(ray, search, server, corpus, run, tmp_path):
    (corpus / "trial9002" / "story.json").write_text("{")
    search("--limit", 4, run=tmp_path / "calm")
    seen = []
    after(server, 50, lambda: seen.extend(workers(ray)) or os.kill(seen[0], signal.SIGKILL))
    done = search("--limit", 4, *RAY)
    assert len(seen) == 2 and "4/4 stories" in done.stderr and "Skipped 1 story" in done.stdout
    assert exported(run) == exported(tmp_path / "calm")
    assert files(run, "search") == files(tmp_path / "calm", "search")


def test_judging_and_answering_are_as_in_one_process(ray, search, judge, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, flags in (("one", ()), ("many", RAY)):
        search(run=Path(name))
        judge(*flags, run=Path(name))
        explore(
            "infer", EXAMPLES, "--model", server.url, "--out", f"{name}.json", "--workflow", "rotate", *flags
        )
    assert files(Path("one"), "judge") == files(Path("many"), "judge")
    for name in ("{}/judge/gate.json", "{}.json"):
        assert Path(name.format("one")).read_bytes() == Path(name.format("many")).read_bytes()


def test_changed_weights_are_noticed_and_one_process_can_resume(ray, search, server, run, tmp_path):
    search(run=tmp_path / "calm")
    first = server.target
    after(server, 50, lambda: setattr(server, "target", SimulatedTarget(seed=1)))
    assert "changed during the run" in search(*RAY, status=1).stderr
    server.target = first
    search()
    assert exported(run) == exported(tmp_path / "calm")


def test_a_workers_error_arrives_as_it_is(ray, search, server, tmp_path):
    server.max_length = 1000
    assert "A prompt is too long" in search(*RAY, status=1).stderr
    assert "Lower ray.workers" in search(*RAY, *config(tmp_path, "ray: {gpus: 100}"), status=1).stderr


def test_a_command_joins_the_cluster_that_is_named(ray, search, server, corpus, run, tmp_path, monkeypatch):
    search(run=tmp_path / "calm")
    monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    reached, release = threading.Event(), threading.Event()
    after(server, 50, lambda: reached.set() or release.wait(60))
    process = spawn("search", corpus, "--target", server.url, "--run", run, "--budget", 30, *RAY)
    assert reached.wait(120) and len(workers(ray)) == 2
    process.terminate()
    errors = process.communicate(timeout=60)[1]
    release.set()
    assert process.returncode == 130 and "rerun the command to resume" in errors and "Traceback" not in errors
    search()
    assert exported(run) == exported(tmp_path / "calm")


def test_our_own_cluster_is_on_loopback_with_no_dashboard(ray):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert "dashboard" not in ray._private.worker._global_node.all_processes


def test_without_ray_the_extra_is_named(server, run):
    script = "import sys; sys.modules['ray'] = None; from explore.cli.main import main; main()"
    command = [
        sys.executable,
        "-c",
        script,
        "search",
        "--target",
        server.url,
        "--run",
        run,
        "--executor",
        "ray",
    ]
    assert install_command("ray") in subprocess.run(command, capture_output=True, text=True).stderr


def test_workers_write_the_same_stories(ray, stories, corpus, tmp_path):
    written = []
    with ScriptedWriter(stories) as writer:
        for out, flags in ((tmp_path / "local", ()), (tmp_path / "on ray", RAY)):
            explore("stories", corpus, "--judge", writer.url, "--count", 2, "--out", out, *flags)
            written.append({file.parent.name: file.read_bytes() for file in out.glob("*/story.json")})
    assert len(written[0]) == 2 and written[0] == written[1]
