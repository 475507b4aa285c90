import csv
import json
import shutil
import unicodedata
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES, find_trials
from explore.system.files import file_name, folder_names
from tests.cli.support import explore, read_items

IDS = [
    ".s1",
    "..",
    "s/../../outside",
    "a\\b",
    "Ann",
    "ann",
    "con",
    "test",
    "story.json",
    "NOTICE.md",
    "故" * 300,
]


@given(st.sets(st.one_of(st.text(), st.text("aA./ é\u0301e", max_size=3), st.sampled_from(IDS))))
def test_each_id_gets_one_visible_name_of_its_own(ids):
    for names in ([file_name(name) for name in ids], folder_names(ids).values()):
        assert len({unicodedata.normalize("NFD", name).casefold() for name in names}) == len(ids)
        for name in names:
            assert PureWindowsPath(name).parts == (name,) and name[0] != "." and name != "con"
            assert len(f".{name}.sizes".encode()) <= 255


def test_usual_ids_keep_their_names():
    assert file_name("trial7") == "trial7" and file_name("Trial 7") == "Trial_7+eb5ae85ef3882497"
    assert list(folder_names(["Trial 7", "故事.1"]).values()) == ["Trial 7", "故事.1"]


def test_every_story_is_kept_and_exported_under_out_whatever_its_id(server, run, tmp_path):
    with (table := tmp_path / "items.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["story", "id", "context", "question", "A", "B", "C", "answer", "p_correct", "kinds"])
        for number, name in enumerate(IDS):
            story = f"Wren leaves {number} plums in the tin. Bodo moves them to the jar."
            writer.writerow(
                [name, 1, story, "Where will Wren look?", "the jar", "the tin", "the shelf", "B", 0.1, "x"]
            )
    explore("search", table, "--target", server.url, "--run", run, "--budget", 10)
    assert sorted(item["story"] for item in read_items(run)) == sorted(IDS)
    explore("export", run, "--format", "dyntom", "--out", out := tmp_path / "a" / "b" / "out")
    assert all(file.is_relative_to(out) for file in (tmp_path / "a").rglob("*") if file.is_file())
    assert len(find_trials(out)) == len(IDS)


@pytest.mark.parametrize("name", [".s1", "Story 1", "a/b"])
def test_a_story_stored_under_its_quoted_id_opens_and_stays_one_story(run, name):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "format1" / "search", run)
    for file in list(run.glob("*/stories/trial9001.json")):
        file.with_stem(quote(name, safe="")).write_text(file.read_text().replace('"trial9001"', f'"{name}"'))
        file.unlink()
    stored = Run.open(run)
    stored.results[name] = stored.results[name]
    assert sorted(stored.results) == sorted([name, "trial9002"]) and stored.judgement(name).story == name


def test_a_split_keeps_stories_whose_ids_are_no_fit_names(tmp_path):
    files = sorted(EXAMPLES.glob("train/*/story.json"))
    ids = ["Ann", "ann", "test", "valid", "故" * 99]
    packed = {name: {"stage": json.loads(file.read_text())} for name, file in zip(ids, files, strict=False)}
    (source := tmp_path / "packed.json").write_text(json.dumps(packed))
    explore("split", source, "--out", out := tmp_path / "workspace", "--test", 2)
    assert len({trial.id.casefold() for trial in find_trials(out)}) == len(ids)
    assert set(json.loads((out / "test_answers.json").read_text())) == {
        trial.id for trial in find_trials(out / "test")
    }
