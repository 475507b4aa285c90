import asyncio
import json
import signal
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from explore.train import factory
from tests.cli.support import explore, spawn
from tests.rounds.stand_in import simulated


def test_rounds_from_start_to_submissions(arena, tmp_path):
    arena.add_judge()
    arena.config["target"]["model"] += f",{arena.url()}"
    arena.config["play"]["workflows"] = ["rotate", "direct"]
    (tmp_path / "mmlu.csv").write_text("".join(f"Which is {n}?,{n},{n + 1},{n + 2},A\n" for n in range(9)))
    done = arena.play("--rounds", 2, "--control", "--forgetting", tmp_path / "mmlu.csv")
    report = arena.report()
    first, second, third = (each["valid_accuracy"] for each in report["rounds"])
    assert 0 < first < second < third < 1
    assert report["rounds"][2]["gain"]["mean"] == pytest.approx(third - first)
    assert report["rounds"][2]["forgetting"]["accuracy"]["count"] == 9
    assert report["rounds"][1]["solved"]["accuracy"]["count"] == 4
    assert report["control"]["rows"] == report["rounds"][1]["rows"] == 12
    assert "Round 1 less the control" in done.stdout and "round2 is answering" in done.stderr
    assert arena.names("train") == ["round1", "control", "round2"] and not arena.survivors()

    searched = [
        {file.stem for file in (arena.run / name / "search" / "stories").iterdir()}
        for name in ("round1", "round2", "control")
    ]
    assert len(searched[0] | searched[1]) == 3 and searched[2] == searched[0]
    assert json.loads((arena.run / "round2" / "train" / "data.json").read_text())["examples"]["earlier"] == 4
    assert not any(
        '"purpose": "probe"' in file.read_text() for file in arena.run.glob("control/search/stories/*")
    )

    outcome = report["outcome"]
    assert (outcome["best_round"], outcome["best_workflow"]) == (2, "rotate")
    assert (arena.run / "test.json").read_bytes() == (arena.run / "test-rotate.json").read_bytes()
    assert (
        "Missing" not in explore("score", arena.run / "test-direct.json", "--answers", arena.workspace).stdout
    )


def test_stopping_early_going_on_and_pruning(arena, monkeypatch):
    monkeypatch.setenv("GAINS", '{"round1": 3, "round2": -2, "round3": 1}')
    assert "stopped rising" in arena.play("--rounds", 5).stdout
    submission = (arena.run / "test.json").read_bytes()
    assert arena.names("train") == ["round1", "round2"] and arena.names("ask")[-1] == "round1"
    arena.play("--rounds", 3, "--patience", 5, "--prune")
    assert arena.names("train") == ["round1", "round2", "round3"]
    assert sorted(path.parts[-3] for path in arena.run.glob("round*/train/model")) == ["round1", "round3"]
    assert (arena.run / "test.json").read_bytes() == submission
    assert "search.budget was 20" in arena.play("--budget", 30, status=1).stderr


def test_a_round_that_overruns_is_stopped_in_time_for_a_submission(arena, monkeypatch):
    def timeout(room):
        assert 3000 < room < 3600
        deadline = asyncio.timeout(room)
        monkeypatch.setattr(factory.StepWatch, "look", lambda _: deadline.reschedule(0))
        return deadline

    monkeypatch.setattr("explore.rounds.play.asyncio", SimpleNamespace(timeout=timeout))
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
        while arena.survivors():
            time.sleep(0.05)
    (arena.folder / "hold").unlink()
    arena.play("--rounds", 1)
    assert (stored_replies(arena), (arena.run / "test.json").read_bytes()) == (whole, submission)
    # Each kill loses the one request, or the training, that was under way.
    assert len(arena.events("ask")) == asked + 5 and arena.names("train") == ["round1", "round1"]


def test_ctrl_c_leaves_no_process(arena):
    (arena.folder / "hold").write_text("ask")
    process = spawn(*arena.command("play"))
    arena.wait_for("ask", process)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert not arena.survivors()


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--crash", "CUDA is on fire"), ("--die", "the engine is dead"), ("--stale", "just as it did before")],
)
def test_a_bad_server_is_explained(arena, flag, message):
    arena.config["target"]["serve_arguments"] = [flag]
    assert message in arena.play(status=1).stderr
    assert not arena.survivors()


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


def test_serve_runs_until_it_is_stopped(arena):
    process = spawn("serve", "target", *arena.flags(), "--logs", arena.folder / "logs")
    assert process.stdout.readline() == f"Ready: {arena.config['target']['model']}\n"
    process.terminate()
    process.communicate()
    assert len(arena.events("serve")) == 1 and not arena.survivors()
