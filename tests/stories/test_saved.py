"""Files as people save them, and files that are far too large or deep."""

import json
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from explore.config.loading import load_settings
from explore.core.errors import DataError, ExploreError
from explore.prompts.render import render_story
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from explore.stories.dyntom import read_story
from explore.stories.json_fields import Field
from tests.cli.support import explore, exported
from tests.stories.test_dyntom import JSON, ORIGINAL

SPELLINGS = (str.upper, str.title, lambda key: f" {key} ", lambda key: key.replace(" ", "_"))


def respelled(value, spell, keep=False):
    """Speakers are keys too, but they are text."""
    if keep or not isinstance(value, dict):
        return str(value) if type(value) is int else value
    return {spell(key): respelled(inner, spell, key == "dialogue") for key, inner in value.items()}


def resave(folder, change=lambda value: value):
    for file in folder.rglob("*.json"):
        value = change(json.loads(file.read_text(encoding="utf-8")))
        file.write_text(json.dumps(value, indent=1, ensure_ascii=False), "utf-16", newline="\r\n")
    for each in [folder, *filter(type(folder).is_dir, folder.rglob("*"))]:
        for stray in (".DS_Store", "Thumbs.db", "._story.json"):
            (each / stray).write_bytes(b"\0\5")
    (folder / "__MACOSX").mkdir()


@pytest.mark.slow
def test_a_resaved_corpus_is_searched_alike(search, corpus, run, tmp_path):
    search(run=tmp_path / "clean")
    resave(corpus, lambda value: respelled(value, str.upper))
    search()
    (run / "search" / "stories" / "._trial9001.json").write_bytes(b"\0")
    assert exported(run) == exported(tmp_path / "clean")


@pytest.mark.parametrize("spell", SPELLINGS)
def test_resaved_questions_and_predictions_score_alike(server, tmp_path, spell):
    def scored(valid):
        out = tmp_path / valid.name / "my answers.json"
        explore("infer", valid, "--model", server.url, "--out", out, "--run", tmp_path / f"{valid.name} run")
        return out, explore("score", out, "--answers", valid, "--json").stdout

    clean, expected = scored(EXAMPLES / "valid")
    copy = shutil.copytree(EXAMPLES / "valid", tmp_path / "données" / "検証 set")
    resave(copy, lambda value: respelled(value, spell))
    out, found = scored(copy)
    assert (out.read_bytes(), found) == (clean.read_bytes(), expected)
    resave(out.parent, lambda value: json.loads(json.dumps(respelled(value, spell)).upper()))
    assert explore("score", out, "--answers", EXAMPLES, "--json").stdout == expected


@pytest.mark.slow
def test_a_renamed_trial_is_read_and_a_copy_is_named(search, corpus):
    (corpus / "trial9001" / "story.json").rename(corpus / "trial9001" / "Story.JSON")
    shutil.copytree(corpus / "trial9001", corpus / "trial9001 copy")
    done = search()
    assert "Searched 6 stories" in done.stdout and "trial9001 copy: is a copy of trial9001" in done.stderr


def test_two_spellings_of_one_prediction_are_refused(tmp_path):
    (tmp_path / "p.json").write_text('{"trial9008": {"type_a_what_1": "a"}, "9008": {"Type A What 1": "b"}}')
    assert "given twice" in explore("score", tmp_path / "p.json", status=1).stderr


def test_a_resaved_config_means_the_same(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "my job.yaml").write_text(text, encoding, newline="\r\n")
        return load_settings(str(tmp_path / "my job.yaml"), {})

    free = "serve: {environment: {My_Key: Ünï}}\n"
    clean = read(
        free + "search:\n  budget: 50\n  shortcut_proof: no\n  strategy: greedy\n  types: {type_d_why: 1}"
    )
    messy = "Search:\n  BUDGET : '50'\n  Shortcut-Proof: no\n  strategy: Greedy\n  types: {Type D Why: '1'}"
    assert read(free + messy, "utf-16") == clean and clean.serve.environment == {"My_Key": "Ünï"}
    assert (read("seed: 010").seed, read("judge: None").judge.model) == (10, "none")
    with pytest.raises(DataError, match="not valid YAML"):
        read("seed: !!bool x")
    with pytest.raises(DataError, match="Seed: is given twice"):
        read("seed: 1\nSeed: 2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20 + "\n", "larger than 1 MB"),
        ("seed: " + "[" * 60 + "]" * 60, "more than 50 levels"),
        ("seed: " + "[" * 5000, "more than 50 levels"),
        ("seed: &a [*a]", "more than 50 levels"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(20)),
            "values",
        ),
    ],
    ids=["large", "deep", "very deep", "endless", "doubling"],
)
@pytest.mark.slow
def test_a_config_past_the_limits_is_refused(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(DataError, match=message):
        load_settings(str(tmp_path / "job.yaml"), {})


@pytest.mark.parametrize(("name", "size"), [("story.json", 17), ("DynToM.json", 2049)])
def test_a_huge_file_is_refused_unread(tmp_path, name, size):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size * 2**20)
    with pytest.raises(DataError, match=f"larger than {size - 1:,} MB"):
        load_story(find_trials(tmp_path / name)[0])


@pytest.mark.parametrize("depth", [60, 100_000])
@pytest.mark.parametrize("name", ["story.json", "DynToM.json"])
def test_a_deep_file_is_refused(tmp_path, name, depth):
    (tmp_path / name).write_text('{"trial1": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(DataError, match="more than 50 levels"):
        load_story(find_trials(tmp_path / name)[0])


def test_too_many_scenarios_are_refused(raw):
    raw["story"] = [raw["story"]["scenario 1"]] * 41
    with pytest.raises(DataError, match="needs 2 to 40 scenarios"):
        read_story("trial1", Field(raw, "story.json"))


def test_dialogue_given_twice_is_never_halved():
    text = json.dumps(ORIGINAL).replace('"dialogue":', '"Dialogue": [{"Ann": "First."}], "dialogue":', 1)
    with pytest.raises(DataError, match="given twice"):
        read_story("trial1", Field.parse(text.encode(), "story.json"))


SAVED = [json.dumps(ORIGINAL).encode(each) for each in ("utf-8", "utf-16")]


@st.composite
def spliced(draw):
    data = draw(st.sampled_from(SAVED))
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.integers(0, 40)) :]


@given(
    st.sampled_from(["story.json", "DynToM.json"]),
    st.binary()
    | spliced()
    | (JSON | JSON.map(lambda each: {"1": {"stage": each}})).map(json.dumps).map(str.encode),
)
def test_any_bytes_give_stories_or_a_clear_error(tmp_path_factory, name, data):
    file = tmp_path_factory.getbasetemp() / name
    file.write_bytes(data)
    try:
        stories = list(map(load_story, find_trials(file)))
    except ExploreError as error:
        assert name in str(error)
    else:
        assert all(map(render_story, stories))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["Ann", "花子", "علي"]),
            st.text(st.characters(categories=["Lo", "Nd"]), min_size=1),
        ),
        min_size=1,
    )
)
def test_every_line_of_dialogue_survives_in_any_script(turns):
    pairs = ", ".join(f"{json.dumps(speaker)}: {json.dumps(line)}" for speaker, line in turns)
    raw = ORIGINAL | {"story": ORIGINAL["story"] | {"scenario 1": {"background": "", "dialogue": "HERE"}}}
    story = read_story(
        "trial1", Field.parse(json.dumps(raw).replace('"HERE"', f"{{{pairs}}}").encode(), "story.json")
    )
    assert [(turn.speaker, turn.line) for turn in story.scenarios[0].dialogue] == [
        (speaker, unicodedata.normalize("NFC", line)) for speaker, line in turns
    ]
