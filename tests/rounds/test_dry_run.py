"""A dry run refuses what the command would, counts what is left, and writes nothing. Models are SIMULATED."""

import json
from urllib.parse import urlsplit

import pytest

from explore.models.identity import Provenance
from explore.prompts.render import CHARACTERS_IN_A_TOKEN, render_story
from explore.runs.reply_cache import usage_in
from explore.runs.run import Run
from explore.stories.corpus import find_trials, load_story
from tests.cli.support import config, explore
from tests.rounds.conftest import save_base
from tests.rounds.stand_in import save_skill, simulated
from tests.rounds.task_folder import make_task
from tests.rounds.test_checks import QWEN2_72B


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def dry_run(arena, *flags, status=0):
    arena.flags()
    before = files_in(arena.folder)
    done = arena.play("--dry-run", *flags, status=status)
    assert files_in(arena.folder) == before
    return done


def steps(done):
    """The prompts and tokens of each step."""
    rows = [line.replace(",", "").split() for line in done.stdout.splitlines()]
    return {
        f"{row[0]} {row[1]}": (int(row[2]), int(row[3]))
        for row in rows
        if len(row) in (4, 5) and row[2].isdecimal() and row[3].isdecimal()
    }


def refusal(done):
    return " ".join(done.stderr.split()).rpartition("Error:")[2]


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("token_limit", 5, "no token_limit"),
        ("target", {"scoring": "cloze"}, "only score letters"),
        ("target", {"weights": "/no/such/model"}, "Cannot read the config"),
        ("judge", {"model": "http://127.0.0.1:1/v1"}, "Set judge.weights"),
        ("serve", {"command": ["no-such-vllm"]}, "Cannot find no-such-vllm"),
        ("train", {"script": "no-such.sh"}, "is not a file"),
        ("train", {"script": None, "executable": "no-such-factory"}, "Cannot find LLaMA-Factory"),
        ("train", {"template": "granite3"}, "does not chat in the template"),
        ("train", {"rows": "shared"}, "Shared rows cannot be used"),
        ("play", {"out": "game/mine.json"}, "a test.json of its own"),
        ("play", {"out": "base"}, "is a folder"),
    ],
)
def test_both_refuse_alike_before_anything_starts(arena, monkeypatch, part, change, cause):
    monkeypatch.chdir(arena.folder)
    arena.config[part] = arena.config[part] | change if isinstance(change, dict) else change
    said = refusal(dry_run(arena, status=1))
    assert cause in said and said == refusal(arena.play(status=1))
    assert not arena.events() and not arena.run.exists()


def test_a_port_in_use_and_a_server_that_is_down_are_found(arena, server):
    assert "No usable answer" in dry_run(arena, "--own-servers", status=1).stderr
    arena.config["target"]["model"] = server.url
    assert "Cannot listen" in dry_run(arena, status=1).stderr


def test_the_folder_of_out_is_not_made(arena):
    assert "round1 search" in steps(dry_run(arena, "--out", arena.folder / "new" / "test.json"))


def test_a_model_that_was_trained_on_valid_is_refused(arena):
    story = load_story(find_trials(arena.workspace / "valid")[0])
    Provenance("any", "any", "letter", "", {story.text_hash(): story.id}).save(arena.folder / "base")
    said = refusal(dry_run(arena, status=1))
    assert f"such as {story.id}" in said and said == refusal(arena.play(status=1))


def test_hours_are_given_only_for_a_machine_whose_speeds_are_known(arena, tmp_path):
    said = dry_run(arena).stdout
    assert "Hours" not in said and "--rehearse" in said

    task = make_task(tmp_path / "root")
    save_base(task.checkpoints / "Qwen2-7B-Instruct")
    save_base(task.checkpoints / "Qwen2-72B-Instruct", **QWEN2_72B)
    flags = config(tmp_path, "serve: {command: [no-such-vllm]}\njudge: none")
    done = explore("play", task.root, "--dry-run", *flags, status=1)
    assert "Hours" not in done.stdout and "no GPU to train" in refusal(done)

    done = explore("play", task.root, "--dry-run", "--config", "qwen2-8gpu", status=1)
    said = " ".join(done.stdout.split())
    assert "the plan for the 8" in said and "80 GB GPUs" in said and "shows none" in refusal(done)


@pytest.mark.slow
def test_only_what_is_left_is_counted(arena, monkeypatch):
    arena.config["play"]["workflows"] = ["direct", "rotate"]
    assert list(steps(dry_run(arena, "--deadline", "2020-01-01 00:00"))) == [
        *("round0 validate", "round0 test", "final rotate")
    ]
    monkeypatch.setenv("FAILING", "round1")
    whole = steps(dry_run(arena, "--rounds", 1))
    arena.play("--rounds", 1, status=1)
    left = ("round1 train", "round1 validate", "round1 test", "final rotate")
    assert steps(dry_run(arena, "--rounds", 1)) == {step: whole[step] for step in left}

    arena.config["train"]["arguments"] = {"learning_rate": 3e-4}
    assert "learning_rate was" in refusal(dry_run(arena, "--rounds", 1, status=1))
    assert "round1 train" in steps(dry_run(arena, "--rounds", 1, "--afresh"))
    assert "search.budget was 20" in refusal(dry_run(arena, "--budget", 30, status=1))

    monkeypatch.delenv("FAILING")
    monkeypatch.setenv("GAINS", '{"round1": -3}')
    arena.play("--rounds", 1, "--afresh")
    assert "Nothing is left" in dry_run(arena, "--rounds", 1).stdout
    assert [step for step in steps(dry_run(arena, "--rounds", 3)) if "train" in step] == ["final1 train"]
    more = dry_run(arena, "--rounds", 2, "--patience", 2, "--plain-sft")
    assert [step for step in steps(more) if "train" in step] == [
        "plain1 train",
        "round2 train",
        "plain2 train",
    ]
    assert "measured in round 1" in " ".join(more.stdout.split())
    save_skill(arena.folder / "base", 0.7)
    assert "not the one it was made with" in refusal(dry_run(arena, status=1))


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["astar", "greedy", "filter", "random"])
def test_a_search_takes_about_the_prompts_and_tokens_that_were_planned(arena, strategy):
    """The stand-in has a token for each byte, so its tokens are counted as characters."""
    arena.config["search"] = {"budget": 100, "strategy": strategy}
    target = arena.config["target"]
    with simulated(target["weights"], "mine", urlsplit(target["model"]).port):
        planned = steps(arena.play("--own-servers", "--rounds", 1, "--dry-run"))
        arena.play("--own-servers", "--rounds", 1, status=3)
    results = list(Run(arena.run / "round1").results.values())
    stories = sum((result.prompts - 1) * len(render_story(result.story)) for result in results)
    tokens = (sum(result.tokens for result in results) - stories) / CHARACTERS_IN_A_TOKEN
    assert planned["round1 search"][0] == sum(result.prompts for result in results)
    assert planned["round1 search"][1] == pytest.approx(tokens, rel=0.2)
    trained = json.loads((arena.run / "round1" / "train" / "data.json").read_text())
    assert planned["round1 train"][0] == pytest.approx(trained["rows"], rel=0.1)
    answered = usage_in(arena.run / "round0" / "infer")[0]
    assert planned["round0 validate"][0] + planned["round0 test"][0] == pytest.approx(answered, rel=0.1)
