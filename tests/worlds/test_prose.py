import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from explore.reports.hardness import present_prose
from explore.runs.run import Run
from explore.worlds.generator import replay
from explore.worlds.stage import replay_result
from explore.worlds.tracker import LONGEST_NAME, read_settings
from explore.worlds.writing import _list_checks, choose_checks
from tests.cli.support import explore
from tests.fake_vllm import FakeVllm
from tests.worlds.test_search import training_rows
from tests.worlds.test_tracker import random_sequences

OPENING = "And then "


class Novelist(FakeVllm):
    """A scripted judge that retells a step by putting two words before it. `says_yes` is its verdict."""

    def __init__(self, says_yes):
        super().__init__(self)
        self.says_yes, self.retell = says_yes, lambda sentence: OPENING + sentence
        self.write = lambda text, body: self.retell(re.search(r"is this: (.*)", text)[1])

    def logits(self, prompt):
        if prompt.question.startswith("Which is usually"):
            return np.array(
                [
                    -3.0 * (each in ("the pear", "the key")) - 6 * ("thimble" in each)
                    for each in prompt.options
                ]
            )
        if "Yes" not in prompt.options:
            return -np.arange(len(prompt.options), dtype=float)
        wanted = "Yes" if self.says_yes(prompt) else "No"
        return np.array([3.0 * (each == wanted) for each in prompt.options])


def reader_of(run):
    """Knows the truth of every prefix of the run's stories, and answers no about any other text."""
    truths = {}
    for sequence in map(replay_result, Run(run).results.values()):
        for size in range(1, len(sequence.actions) + 1):
            prefix = replay(sequence.world.setting, sequence.actions[:size])
            truths |= {(prefix.text(), text): is_true for text, is_true, _ in _list_checks(prefix)}
    return lambda prompt: truths.get((prompt.context.replace(OPENING, ""), prompt.question))


def steps_of(run):
    proses = [Run(run).prose[name] for name in Run(run).results]
    return [pair for prose in proses for pair in zip(prose.steps, prose.retold, strict=True)]


def test_every_step_is_checked_with_both_answers():
    for sequence, _ in random_sequences(30):
        for size in range(1, len(sequence.actions) + 1):
            prefix = replay(sequence.world.setting, sequence.actions[:size])
            assert {answer for _, answer in choose_checks(prefix, random.Random(0))} == {True, False}


def test_faithful_steps_are_kept_measured_and_trained_on(worlds, server, run, tmp_path):
    worlds("--stories", 2)
    with Novelist(reader_of(run)) as judge:
        done = explore("worlds", "prose", run, "--judge", judge.url)
        judge.requests.clear()
        assert explore("worlds", "prose", run).stdout == done.stdout
        assert not any("is this:" in text for text in judge.prompts)
    assert all(retold and text.startswith(OPENING) for text, retold in steps_of(run))
    assert sum(OPENING in text for text in server.prompts) == 2 * 12
    rows = json.loads(explore("report", run, "--json").stdout)["tables"]["prose"]
    assert [row["count"] for row in rows] == [12, 12] and rows[0]["p_correct"] != rows[1]["p_correct"]
    assert OPENING in explore("show", run, "world1").stdout
    assert all(OPENING in row["input"] for row in training_rows(run, tmp_path, "seed: 0"))


def test_a_step_that_changes_the_meaning_keeps_its_plain_sentence(worlds, run):
    worlds("--stories", 2)
    with Novelist(reader_of(run)) as judge:
        judge.retell = lambda sentence: OPENING + sentence.replace(" put ", " never put ")
        explore("worlds", "prose", run, "--judge", judge.url)
    steps = steps_of(run)
    assert {retold for _, retold in steps} == {True, False}
    assert all(retold == (" put " not in text) and "never" not in text for text, retold in steps)


@pytest.mark.parametrize("manner", ["yes", "no", "first letter"])
def test_a_judge_that_does_not_read_passes_nothing(worlds, run, manner):
    worlds("--stories", 1)
    with Novelist(lambda prompt: manner == "yes" or (manner != "no" and prompt.options[0] == "Yes")) as judge:
        explore("worlds", "prose", run, "--judge", judge.url)
    assert not any(retold for _, retold in steps_of(run))


def knows_containers(prompt):
    if "see-through" in prompt.question:
        return "glass" in prompt.question
    return not re.search("inside the (fish tank|wire cage|easel|table|coat hook)", prompt.question)


def test_a_judge_that_would_hide_a_key_in_an_easel_invents_no_settings(tmp_path):
    command = ("worlds", "settings", "--out", tmp_path / "s.json", "--run", tmp_path / "run", "--judge")
    with Novelist(lambda prompt: knows_containers(prompt) or "inside the easel" in prompt.question) as judge:
        assert "hide a key: easel." in " ".join(explore(*command, judge.url, status=1).stderr.split())
        assert not any("Invent" in text for text in judge.prompts)
    assert not (tmp_path / "s.json").exists()


def test_a_plain_figure_that_chose_its_questions_is_not_compared_with_prose(worlds, run):
    worlds("--stories", 2)
    with Novelist(reader_of(run)) as judge:
        assert "Accuracy moved by" in " ".join(
            explore("worlds", "prose", run, "--judge", judge.url).stdout.split()
        )
    for result in Run(run).results.values():
        Run(run).results[result.story.id] = replace(
            result, ordinary=result.unsearched, unsearched=(), is_unconfirmed=True
        )
    note, grid = present_prose(Run(run))
    assert "Accuracy moved" not in note.text and [row["text"] for row in grid.as_json()] == ["prose"]


def test_sampled_settings_are_checked_and_can_be_searched(worlds, tmp_path):
    def invent(text, body):
        number = int(re.search(r"number (\d+)", text)[1])
        containers = [
            "glass jar" if number in (1, 4) else "box",
            "bag",
            "bag" if number == 2 else f"tin {number}",
        ]
        containers[1] = "thimble" if number == 1 else "bag"
        changes = [{"verb": "peeled", "state": "peeled", "visible": True}]
        changes.append({"verb": "bit", "state": "bitten", "visible": False})
        rooms = [{"name": "the shed", "containers": containers}]
        # Constrained output ends a string at the schema's limit, in the middle of a word.
        topics = [("the lighthouse " * 6)[:LONGEST_NAME]] if number == 3 else []
        return json.dumps(
            {
                "people": ["Al", "Bo", "Cy"],
                "rooms": rooms,
                "object": "pear",
                "changes": changes,
                "topics": topics,
            }
        )

    command = ("worlds", "settings", "--count", 2, "--out", tmp_path / "s.json", "--judge")
    with Novelist(lambda prompt: True) as judge:
        judge.write = invent
        assert "None of the judge's 8" in explore(*command, judge.url, status=1).stderr
        command = (*command[:-1], "--run", tmp_path / "other", "--judge")
        judge.says_yes = knows_containers
        explore(*command, judge.url)
        first = (tmp_path / "s.json").rename(tmp_path / "first.json")
        judge.write = lambda text, body: "A rerun must not need this."
        explore(*command, judge.url)
    assert (tmp_path / "s.json").read_text() == first.read_text()
    kept = read_settings(tmp_path / "s.json")
    assert [each.rooms["shed"] for each in kept] == [("bag", "tin 4"), ("box", "bag", "tin 5")]
    assert [change.state for change in kept[0].objects["pear"]] == ["peeled"]
    worlds("--settings", tmp_path / "s.json")
