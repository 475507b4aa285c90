import asyncio
import json
import shutil
import signal
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from explore.rounds import submission as ending
from explore.runs.run import Run
from explore.train import llamafactory
from tests.cli.support import explore, spawn
from tests.rounds.stand_in import simulated

pytestmark = pytest.mark.slow


def test_stopping_early_going_on_and_pruning(arena, monkeypatch):
    monkeypatch.setenv("GAINS", '{"round1": 3, "round2": -2, "round3": 1}')
    assert "stopped rising" in arena.play("--rounds", 5).stdout
    submission = (arena.run / "test.json").read_bytes()
    assert arena.names("train") == ["round1", "round2"]
    assert json.loads((arena.run / "test.source.json").read_text())["round"] == 1
    [tested] = (arena.workspace / "test").glob("trial*")
    assert {line.split()[1] for line in arena.events("ask") if line.split()[2] == tested.name} == {
        "round0",
        "round1",
    }
    arena.play("--rounds", 3, "--patience", 5, "--prune")
    assert arena.names("train") == ["round1", "round2", "round3"]
    assert sorted(path.parts[-3] for path in arena.run.glob("round*/train/model")) == ["round1", "round3"]
    assert not list(arena.run.glob("round2/**/*.safetensors"))
    assert (arena.run / "test.json").read_bytes() == submission
    assert "search.budget was 20" in arena.play("--budget", 30, status=1).stderr


def test_a_round_that_overruns_is_stopped_in_time_for_a_submission(arena, monkeypatch):
    def timeout_at(end):
        assert 3000 < end - asyncio.get_running_loop().time() < 3600
        deadline = asyncio.timeout_at(end)
        monkeypatch.setattr(llamafactory.StepWatch, "look", lambda _: deadline.reschedule(0))
        return deadline

    patched = SimpleNamespace(timeout_at=timeout_at, get_running_loop=asyncio.get_running_loop)
    monkeypatch.setattr("explore.rounds.time_limit.asyncio", patched)
    (arena.folder / "hold").write_text("train")
    assert "time limit" in arena.play("--time-limit", "1h").stdout
    assert arena.report()["outcome"]["best_round"] == 0 and (arena.run / "test.json").exists()
    assert not arena.survivors()


def test_no_round_starts_without_room_for_the_final_answers(arena):
    assert "time limit" in arena.play("--time-limit", "0.1s").stdout
    assert not (arena.run / "round1").exists() and (arena.run / "test.json").exists()


def stored_replies(arena):
    return {
        str(file.relative_to(arena.run)): sorted(file.read_text().splitlines())
        for file in arena.run.rglob("*.jsonl")
        if "doubted" not in str(file)
    }


def test_killed_in_each_stage_it_resumes_without_repeating(arena):
    arena.add_judge()
    arena.config["target"]["concurrency"] = arena.config["judge"]["concurrency"] = 1
    arena.play("--rounds", 1)
    whole, asked, submission = (
        stored_replies(arena),
        len(arena.events("ask")),
        (arena.run / "test.json").read_bytes(),
    )
    arena.run = arena.folder / "killed"
    (arena.folder / "events").unlink()
    train, valid, [test] = (
        sorted(each.name for each in (arena.workspace / name).iterdir())
        for name in ("train", "valid", "test")
    )
    stages = [
        f"ask round0 {valid[1]}",
        f"ask round0 {train[1]}",
        "ask judge",
        "train round1",
        f"ask round1 {valid[1]}",
        f"ask round1 {test}",
    ]
    for stage in stages:
        (arena.folder / "hold").write_text(stage)
        process = spawn(*arena.command("play", "--rounds", 1))
        arena.wait_for(stage, process)
        process.send_signal(signal.SIGKILL)
        process.communicate()
        arena.wait_until_gone()
    (arena.folder / "hold").unlink()
    arena.play("--rounds", 1)
    assert (stored_replies(arena), (arena.run / "test.json").read_bytes()) == (whole, submission)
    # Each kill loses what its stage asked since the last check, or the training that was under way.
    assert asked + 5 <= len(arena.events("ask")) < 1.5 * asked and arena.names("train") == [
        "round1",
        "round1",
    ]


def test_ctrl_c_leaves_no_process(arena):
    (arena.folder / "hold").write_text("ask")
    process = spawn(*arena.command("play"))
    arena.wait_for("ask", process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert not arena.survivors()


@pytest.mark.parametrize(
    ("flags", "message", "starts"),
    [
        ("--crash", "CUDA is on fire", 2),
        ("--die", "the engine is dead", 3),
        ("--stale", "just as it did before", 3),
        ("--stale --noisy", "just as it did before", 3),
    ],
)
def test_a_bad_server_is_explained(arena, flags, message, starts):
    arena.config["target"]["serve_arguments"] = flags.split()
    assert (
        message
        in arena.play(status=1).stderr.rpartition("Error: The" if "--stale" not in flags else "Error:")[2]
    )
    assert len(arena.events("serve")) == starts and not arena.survivors()


@pytest.mark.parametrize("flag", ["--die-once", "--noisy"])
def test_a_server_may_die_once_or_drift(arena, flag, monkeypatch):
    monkeypatch.setenv("GAINS", '{"round1": 10}')
    arena.config["target"] |= {"serve_arguments": [flag], "concurrency": 1}
    done = arena.play("--rounds", 1)
    assert ("Starting the servers again" in done.stderr) == (flag == "--die-once")
    assert arena.report()["outcome"]["best_round"] == 1


def test_a_slow_start_is_not_taken_for_slow_answers(arena):
    arena.config["target"]["serve_arguments"] = ["--slow"]
    arena.play("--rounds", 0)
    [first] = arena.report()["rounds"]
    assert first["seconds"] - first["valid_seconds"] >= 1


def test_a_failed_round_leaves_a_submission_and_can_start_afresh(arena, monkeypatch):
    monkeypatch.setenv("FAILING", "round2")
    arena.config["play"]["workflows"] = ["direct", "rotate"]
    assert "out of memory" in arena.play("--rounds", 2, status=1).stderr
    outcome = arena.report()["outcome"]
    assert outcome["best_round"] == 1 and "failed" in outcome["stopped"] and not arena.survivors()
    rotated = (arena.run / "test-rotate.json").read_bytes()

    monkeypatch.delenv("FAILING")
    arena.config["train"]["arguments"], arena.config["play"]["workflows"] = (
        {"learning_rate": 3e-4},
        ["direct"],
    )
    assert "--afresh" in arena.play("--rounds", 2, status=1).stderr
    arena.play("--rounds", 2, "--afresh")
    assert arena.report()["outcome"]["best_round"] == 2
    assert [file.name for file in arena.run.glob("test-*")] == ["test-direct.json"]
    assert (arena.run / "play" / "round1-test-rotate.json").read_bytes() == rotated


def test_weights_that_did_not_move_can_be_trained_again(arena, monkeypatch):
    monkeypatch.setenv("GAINS", '{"round1": 0}')
    assert "--afresh" in arena.play("--rounds", 1, status=1).stderr
    monkeypatch.setenv("GAINS", "{}")
    arena.play("--rounds", 1, "--afresh")
    assert arena.report()["outcome"]["best_round"] == 1


def test_a_control_with_other_settings_is_flagged_and_still_matched_by_tokens(arena):
    arena.config["train"]["mix"] = {"learned": True}
    arena.play("--rounds", 1)
    # Left to itself, the control would have about as many tokens anyway.
    own = arena.run / "round1" / "train" / "data.json"
    own.write_text(json.dumps(json.loads(own.read_text()) | {"tokens": 200_000}))
    arena.add_judge()
    arena.config["train"]["arguments"] = {"learning_rate": 9e-4}
    assert "more than the search" in " ".join(arena.play("--rounds", 1, "--control").stdout.split())
    data = arena.run / "control" / "train" / "data.json"
    assert json.loads(data.read_text())["tokens"] == pytest.approx(200_000, rel=0.01)
    data.write_text(json.dumps(json.loads(data.read_text()) | {"examples": {"edge": 3, "published": 5}}))
    unverified, control = arena.report()["caveats"]
    assert "3 'edge' questions, not 4" in control
    assert "verified 4 of" in unverified and "the judge" in control and "learning_rate" in control


def test_the_users_own_judge_is_tried_before_the_search(arena):
    arena.add_judge()
    port, base = urlsplit(arena.config["target"]["model"]).port, arena.config["target"]["weights"]
    with simulated(base, "mine", port):
        assert "No usable answer" in arena.play("--own-servers", status=1).stderr
    assert not (arena.run / "round1" / "search").exists()


def test_a_port_in_use_is_left_alone(arena, server):
    arena.config["target"]["model"] = server.url
    assert "Cannot listen" in arena.play(status=1).stderr
    assert not arena.events()


def test_with_the_users_own_server_it_says_what_to_serve(arena):
    port, base = urlsplit(arena.config["target"]["model"]).port, arena.config["target"].pop("weights")
    tuned = str(arena.run / "round1" / "train" / "model")
    with simulated(base, "mine", port):
        for _ in range(2):
            done = arena.play("--own-servers", "--rounds", 1, status=3)
            assert f"serve {tuned} --host 127.0.0.1 --port {port} --served-model-name round1" in done.stdout
    with simulated(tuned, "mine", port):
        arena.play("--own-servers", "--rounds", 1)
    assert arena.names("train") == ["round1"] and not arena.events("serve")
    assert arena.report()["outcome"]["best_round"] == 1


def test_a_server_that_kept_discarded_weights_is_not_believed(arena, monkeypatch):
    port, base = urlsplit(arena.config["target"]["model"]).port, arena.config["target"].pop("weights")
    tuned, flags = str(arena.run / "round1" / "train" / "model"), ("--own-servers", "--rounds", 1)
    monkeypatch.setenv("GAINS", '{"round1": 6}')
    with simulated(base, "mine", port):
        arena.play(*flags, status=3)
    monkeypatch.setenv("GAINS", '{"round1": -3}')
    with simulated(tuned, "round1", port) as stale:
        shutil.rmtree(tuned)
        said = arena.play(*flags, "--afresh", status=3).stdout
        assert "earlier weights" in said and "Leave out --afresh" in said
        assert "earlier weights" in explore("infer", "--model", stale.url, status=1).stderr
    name = said.partition("--served-model-name ")[2].split()[0]
    serve = ("serve", "target", "--model", tuned, "--dry-run")
    assert name.removeprefix("round1") in explore(*serve).stdout
    assert f"--name {name}" in explore(*serve, "--name", "round1", status=1).stderr
    with simulated(tuned, name, port):
        assert f"Serve {base} next" in arena.play(*flags, status=3).stdout
    untouched, worse = (each["valid_accuracy"] for each in arena.report()["rounds"])
    assert worse < untouched


def test_an_interrupted_submission_is_not_called_finished(arena, monkeypatch):
    async def answer(context, best, workflow):
        if workflow == "rotate":
            raise KeyboardInterrupt
        return await real(context, best, workflow)

    real, arena.config["play"]["workflows"] = ending._answer, ["direct", "rotate"]
    with monkeypatch.context() as patched:
        patched.setattr(ending, "_answer", answer)
        arena.play("--rounds", 0, status=130)
    assert not arena.report()["finished"] and "not run to its end" in explore("report", arena.run).stdout
    assert "not run to its end" not in arena.play("--rounds", 0).stdout and arena.report()["finished"]


def test_serve_runs_until_it_is_stopped(arena):
    process = spawn("serve", "target", *arena.flags(), "--logs", arena.folder / "logs")
    assert process.stdout.readline() == f"Ready: {arena.config['target']['model']}\n"
    process.terminate()
    process.communicate()
    assert len(arena.events("serve")) == 1 and not arena.survivors()


def test_a_later_round_builds_none_of_the_stories_that_it_was_trained_on(arena):
    arena.config["worlds"] = {"stories": 3, "strategy": "random"}
    arena.play("--rounds", 2, "--worlds")
    first, second = (list(Run(arena.run / name / "worlds").results.values()) for name in ("round1", "round2"))
    used = {story.text_hash() for result in second for story in (result.story, result.ordinary_story)}
    assert len(second) == 3 and not used & {result.story.text_hash() for result in first}


def test_whole_stories_join_each_rounds_mix(arena):
    arena.config["worlds"] = {"stories": 3, "budget": 48}
    arena.config["train"]["mix"] = {"learned": True}
    arena.play("--rounds", 1, "--worlds", "--control")
    for name in ("round1", "control"):
        assert json.loads((arena.run / name / "train" / "data.json").read_text())["examples"]["worlds"] > 6
    explore("export", arena.run / "control", "--format", "training", "--out", arena.folder / "data")
    trained = arena.run / "control" / "train" / "data" / "training_data.jsonl"
    assert (arena.folder / "data" / trained.name).read_bytes() == trained.read_bytes()
    report = arena.report()
    costs = {row["stage"]: row["seconds"] for row in report["tables"]["costs"]}
    timed = sum(costs[f"round1 {stage}"] for stage in ("search", "worlds/search", "train", "infer"))
    judging = Run(arena.run / "round1").status("judge").seconds
    assert report["rounds"][1]["seconds"] == pytest.approx(timed + judging)
    assert "play.worlds was True" in arena.play("--rounds", 1, status=1).stderr
