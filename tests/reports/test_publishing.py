"""Tables and charts as files, several models side by side, and the Hub's splits. The models are SIMULATED."""

import csv
import json
import shutil

import pytest

import explore as api
from explore.core.stats import Estimate
from explore.reports.blocks import Grid
from explore.reports.files import write_tables
from explore.stories.corpus import EXAMPLES
from tests.cli.support import explore, read_items
from tests.fake_vllm import FakeVllm
from tests.simulated import SimulatedTarget

pytestmark = pytest.mark.slow


def test_text_stays_text_in_every_file(tmp_path):
    grid = Grid("scores", ("type", "accuracy"), chance=0.25)
    grid.add(r"=1+$x_2$ & \input{a}", Estimate(0.5, (0.25, 0.75), 8, 4))
    write_tables([grid], out := tmp_path / "out")
    [row] = csv.DictReader((out / "scores.csv").read_text().splitlines())
    assert list(row.values()) == [r"'=1+$x_2$ & \input{a}", "0.5", "0.25", "0.75", "8", "4"]
    assert (
        r"=1+\$x\_2\$ \& \textbackslash{}input\{a\} & 50.0\% (25-75) \\" in (out / "scores.tex").read_text()
    )
    assert r">=1+$x_2$ &amp; \input{a}</text>" in (out / "scores.svg").read_text()
    assert b"/FontFile2" in (out / "scores.pdf").read_bytes()


def test_every_table_of_a_report_is_written(search, run, tmp_path):
    search("--limit", 2)
    tables = json.loads(explore("report", run, "--json", "--tables", out := tmp_path / "paper").stdout)[
        "tables"
    ]
    assert (
        {each.stem for each in out.glob("*.csv")} == {each.stem for each in out.glob("*.tex")} == set(tables)
    )
    assert {each.stem for each in out.glob("*.pdf")} == {each.stem for each in out.glob("*.svg")} != set()


def test_models_are_compared_on_the_items_as_infer_scores_them(search, run, stories, server, tmp_path):
    search()
    with FakeVllm(SimulatedTarget(seed=1).learn(*stories)) as other:
        found = json.loads(
            explore("compare", run, "--model", server.url, "--model", other.url, "--json").stdout
        )
        answers = api.answer_questions(
            run, model=other.url, out=tmp_path / "other.json", run=tmp_path / "replies"
        )
    target, first, second = (row for row in found["models"] if row["type"] == "all")
    assert [row["model"] for row in found["carried"]] == ["the target", "served", "served (2)"]
    assert second["accuracy"] == api.score_answers(tmp_path / "other.json", run)["groups"]["all"]["accuracy"]
    assert second["count"] == sum(map(len, answers.values())) == len(read_items(run))
    for key, base in (("less_target", target), ("less_first", first)):
        assert second[key]["mean"] == pytest.approx(second["accuracy"]["mean"] - base["accuracy"]["mean"])


def test_every_file_to_compare_with_is_scored(tmp_path):
    files = [tmp_path / f"{letter}.json" for letter in "abc"]
    story = next((EXAMPLES / "test").iterdir()).name
    for file in files:
        file.write_text(json.dumps({story: {"type_a_what_1": file.stem}}))
    command = ("score", files[0], "--compare", files[1], "--compare", files[2])
    assert "".join(explore(*command).stdout.split()).count("pairedonthequestions") == 2
    shown = json.loads(explore(*command, "--json").stdout)
    assert len(shown["comparisons"]) == 2 and shown["comparisons"][0]["other"] == shown["other"]


def test_judging_from_python(search, run, judge_server):
    search()
    results = api.judge_items(run, judge=judge_server.url, planted=4, limit=1)
    assert [item["status"] for item in results.items()].count("verified") == 3


def test_the_hub_export_is_one_training_split_and_names_the_weights(
    search, run, corpus, server, tmp_path, monkeypatch
):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    for number in range(4):
        file = shutil.copytree(corpus / "trial9001", corpus / f"trial{number}") / "story.json"
        file.write_text(file.read_text().replace("Suit yourself", f"Suit yourself {number}"))
    server.models = [{"id": "round0", "root": "maker/weights"}]
    search("--budget", 10)
    explore("export", run, "--format", "hf", "--out", out := tmp_path / "hub")
    splits = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    assert list(splits) == ["train"] and len(set(splits["train"]["context"])) == 10
    assert sum(map(len, splits.values())) == len(read_items(run)) == 10
    row = splits["train"][0]
    assert row["prompt"].startswith(row["context"]) and row["prompt"].endswith("letter only.")
    card = (out / "README.md").read_text()
    assert "The target was `maker/weights`" in card and "search.budget: 10" in card
    assert "You are a helpful assistant." in card
