import json

import pytest

from explore.questions.types import TYPES
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore
from tests.fake_vllm import FakeVllm
from tests.simulated import Coin, SimulatedTarget

pytestmark = pytest.mark.slow


def audit(*arguments):
    return json.loads(explore("audit", *arguments, "--json").stdout)


def test_it_finds_the_two_published_shortcuts(dyntom):
    result = audit(dyntom / "valid", "--items", 250)
    accuracy = {(row["type"], row["solver"]): row["accuracy"]["mean"] for row in result["attempts"]}
    assert accuracy["type_d_whether", "chain position"] > 0.99
    assert accuracy["type_d_how", "next to the agreed order"] > 0.9
    assert {"type_d_whether", "type_d_how"} <= {line.split()[0] for line in result["findings"]}


def test_the_target_is_asked_without_the_story_and_only_once(search, run, server):
    search()
    asked, logits = [], server.target.logits
    server.target.logits = lambda prompt: asked.append(prompt) or logits(prompt)
    result = audit(run)
    assert audit(run) == result
    blind = [prompt for prompt in asked if "Scenario" not in prompt.context and "scenario" in prompt.question]
    assert len(blind) == sum(row["accuracy"]["count"] for row in result["withheld"]) == 18


def test_a_target_that_needs_no_story_is_a_shortcut(search, run, server):
    search("--budget", 100)
    answers = server.target.answers
    right = {(question, answer) for (_, question), answer in answers.items()}
    logits = server.target.logits
    server.target.logits = lambda prompt: (
        logits(prompt)
        + [50 * (not prompt.context and (prompt.question, option) in right) for option in prompt.options]
    )
    result = audit(run)
    assert {row["type"]: row["accuracy"]["mean"] for row in result["withheld"]} == dict.fromkeys(TYPES, 1)
    assert any("has a shortcut" in line and "story withheld" in line for line in result["findings"])


@pytest.mark.parametrize("flags", [(), ("--allow-shortcuts",)])
@pytest.mark.parametrize(("seed", "share"), [(0, 1), (1, 0)])
def test_hardness_carries_over_to_the_same_model_only(search, run, stories, seed, share, flags):
    search("--budget", 200, *flags)
    with FakeVllm(SimulatedTarget(seed).learn(*stories)) as second:
        result = audit(run, "--second", second.url)
    low, high = result["carry_over"]["carried"]["interval"]
    assert low < share < high
    assert result["carry_over"]["second"]["hard"]["count"] == 60
    assert result["findings"][-1].endswith("of the hardness carries over.") == bool(share)


def test_a_second_model_that_guesses_shows_nothing(search, run):
    search("--budget", 200)
    with FakeVllm(SimulatedTarget(seed=1)) as guesser:
        result = audit(run, "--second", guesser.url)
    assert result["carry_over"]["carried"] is None and "little to lose" in result["findings"][-1]


def test_in_a_folder_the_hard_items_are_those_that_the_target_misses(corpus, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("questions", corpus, "--out", "set")
    assert "Give --target too" in explore("audit", "set", "--second", server.url, status=1).stderr
    found = audit("set", "--target", server.url, "--second", server.url, "--items", 20)["carry_over"]
    assert found["target"]["change"]["interval"][1] < 0 and found["carried"]["mean"] == pytest.approx(1)
    assert found["chances"][0] == pytest.approx(found["chances"][1])


def test_in_a_folder_no_item_is_hard_for_a_coin(corpus, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("questions", corpus, "--shortcut-proof", "--out", "set")
    with FakeVllm(Coin(0)) as coin:
        found = audit("set", "--target", coin.url, "--second", server.url)["carry_over"]
    assert found["target"]["hard"]["mean"] == pytest.approx(found["chances"][1], abs=0.1)
    assert found["carried"] is None


def test_other_weights_are_never_reported_as_the_target(search, run, stories, server):
    search()
    server.target = SimulatedTarget(seed=9).learn(*stories)
    done = explore("audit", run)
    assert "The target was not asked" in done.stderr and "story withheld" not in done.stdout
    assert "other weights" in explore("audit", run, "--target", server.url, status=1).stderr


def test_the_report_uses_a_stored_audit_until_the_items_change(search, run):
    def report():
        return " ".join(explore("report", run).stdout.split())

    search("--limit", 3)
    audit(run)
    audit(run, "--target", "none")
    assert "target, story withheld" in report()
    search()
    assert "target, story withheld" not in report() and "items have changed" in report()


def test_every_split_with_questions_can_be_audited():
    for split in ("valid", "test", "reference"):
        result = audit(EXAMPLES / split)
        chain = next(
            r for r in result["attempts"] if (r["type"], r["solver"]) == ("type_d_whether", "chain position")
        )
        assert chain["accuracy"]["mean"] == 1 and bool(result["letters"]) == (split != "reference")
    assert audit(EXAMPLES) == audit(EXAMPLES / "valid")
    assert "explore questions" in explore("audit", EXAMPLES / "train", status=1).stderr


def test_the_target_is_opened_as_it_was_searched_whatever_an_earlier_audit_used(search, run, server):
    search("--budget", 50)
    first = audit(run)["withheld"]
    for file in (run / "audit").glob("*/run.json"):
        manifest = json.loads(file.read_text())
        manifest["stages"]["audit"]["model"] |= {"weights": "other", "answers": []}
        manifest["stages"]["audit"]["model"]["style"]["spellings"] = ["A"]
        file.write_text(json.dumps(manifest))
    assert first and audit(run, "--target", server.url)["withheld"] == first
