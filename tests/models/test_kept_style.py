"""A run keeps the precision and the style that it began with, in every stage."""

import json
import re
from datetime import date

import pytest

from explore.models.chat import Style
from explore.models.identity import Provenance, read_provenance
from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from tests.chat_templates import ChatServer, with_template
from tests.cli.support import config, explore
from tests.models.local.test_backend import save_random
from tests.rounds.conftest import save_base
from tests.simulated import SimulatedTarget

FIRST_DAY = date(2030, 5, 30)
STYLE = Style("adapted", False, FIRST_DAY, "Answer:", ("A", "a"))


@pytest.fixture
def another_day(monkeypatch):
    monkeypatch.setattr("explore.models.chat.today", lambda: FIRST_DAY)
    return lambda: monkeypatch.setattr("explore.models.chat.today", lambda: date(2030, 6, 2))


@pytest.fixture
def server(stories, another_day):
    with ChatServer(SimulatedTarget().learn(*stories), "dated") as fake:
        fake.capitals, fake.needs = 0.7, "Answer:"
        yield fake


def days_in(texts):
    return {re.search(r"Today is (.*?)\.", text)[1] for text in texts}


def rows_in(folder):
    return list(map(json.loads, (folder / "training_data.jsonl").read_text().splitlines()))


def test_a_search_and_its_later_stages_keep_one_style(search, server, run, another_day, tmp_path):
    search("--limit", 1)
    assert Run(run).model_of("search").style == STYLE
    another_day()
    server.requests.clear()
    server.needs = ""
    search("--limit", 2)
    explore("judge", run, "--judge", "none")
    explore("audit", run)
    assert days_in(server.prompts) == {"30 May 2030"}
    assert all(text.endswith("Answer:") for text in server.prompts)
    done = explore("export", run, "--format", "training", "--out", tmp_path / "data")
    rows = rows_in(tmp_path / "data")
    assert "template: empty" in done.stdout and days_in(row["input"] for row in rows) == {"30 May 2030"}
    assert all(re.fullmatch(r"[A-Z]\n", row["output"]) and not row["system"] for row in rows)
    assert all(row["input"].endswith("<assistant>\nAnswer:") for row in rows)


def test_another_choice_is_refused_by_name(search, tmp_path):
    search("--limit", 1)
    done = search("--limit", 1, *config(tmp_path, "target: {answer_prefix: ''}"), status=1)
    assert "answer_prefix was 'Answer:' and is now ''" in " ".join(done.stderr.split())


def test_a_run_with_no_date_on_record_says_so_and_then_keeps_one(search, server, run, another_day, tmp_path):
    first_release = "target: {chat_template: as-is, qwen_prompt: true, answer_prefix: '', spellings: [a]}"
    search("--limit", 1, *config(tmp_path, first_release))
    manifest = json.loads((run / "run.json").read_text())
    del manifest["stages"]["search"]["model"]["style"]
    (run / "run.json").write_text(json.dumps(manifest))
    assert "no record of the date" in " ".join(search("--limit", 1).stderr.split())
    another_day()
    assert "no record" not in search("--limit", 2).stderr
    assert days_in(server.prompts) == {"30 May 2030"} and not server.prompts[-1].endswith("Answer:")


def test_inference_finds_its_default_run_on_another_day(server, another_day, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explore("infer", EXAMPLES, "--model", server.url)
    another_day()
    server.requests.clear()
    explore("infer", EXAMPLES, "--model", server.url)
    assert not server.about_stories and len(list((tmp_path / "runs").iterdir())) == 1


@pytest.mark.slow
def test_a_fine_tune_is_trained_and_asked_in_the_searchs_style(search, server, run, another_day, tmp_path):
    search("--limit", 1)
    explore("judge", run, "--judge", "none")
    another_day()
    save_base(base := tmp_path / "base")
    script = tmp_path / "train.sh"
    script.write_text('mkdir -p "$EXPLORE_OUTPUT_DIR" && cp "$EXPLORE_MODEL"/* "$EXPLORE_OUTPUT_DIR"')
    explore("train", run, "--model", with_template(base, "dated"), "--script", script)
    assert days_in(row["input"] for row in rows_in(run / "train" / "data")) == {"30 May 2030"}
    assert read_provenance(str(run / "train" / "model")).style == STYLE
    server.models[0]["root"], server.needs = str(run / "train" / "model"), ""
    server.requests.clear()
    explore(
        "infer", EXAMPLES, "--model", server.url, "--run", tmp_path / "infer", "--out", tmp_path / "out.json"
    )
    assert days_in(server.prompts) == {"30 May 2030"}
    assert all(text.endswith("Answer:") for text in server.prompts)


def test_a_fine_tune_with_no_style_in_its_note_is_asked_as_it_was_trained(search, server, run, tmp_path):
    Provenance("base", "tuned", "letter", "Hello.", {}).save(tmp_path / "tuned")
    server.models[0]["root"] = str(tmp_path / "tuned")
    search("--limit", 1)
    assert Run(run).model_of("search").style == Style(date=FIRST_DAY)


@pytest.mark.model
@pytest.mark.parametrize("first", ["float32", "bfloat16"])
def test_a_run_keeps_its_precision_on_another_processor(short_corpus, run, tmp_path, monkeypatch, first):
    command = (
        "search",
        short_corpus,
        "--target",
        save_random(tmp_path / "model"),
        "--budget",
        10,
        "--run",
        run,
    )
    other = "float32" if first == "bfloat16" else "bfloat16"
    monkeypatch.setattr("explore.models.local.checkpoint.best_dtype", lambda device: first)
    explore(*command, "--limit", 1)
    monkeypatch.setattr("explore.models.local.checkpoint.best_dtype", lambda device: other)
    assert f"in {first}" in " ".join(explore(*command, "--limit", 1).stderr.split())
    done = explore(*command, "--limit", 1, *config(tmp_path, f"target: {{dtype: {other}}}"), status=1)
    assert f"dtype, was {first} and is now {other}" in " ".join(done.stderr.split())
