"""`explore stories` with a SCRIPTED judge."""

import re
import shutil
from collections import Counter

import pytest

from explore.generation.briefs import Briefs, find_weaknesses
from explore.prompts.render import render_story
from explore.questions.similarity import characters_of
from explore.runs.run import Run
from explore.stories.corpus import find_trials, load_story
from tests.cli.support import config, explore, read_items
from tests.scripted import MADE_UP


def read(folder):
    return [load_story(trial, needs_sketch=True) for trial in find_trials(folder)]


def files(folder):
    return {file.parent.name: file.read_bytes() for file in folder.glob("*/story.json")}


def said(done):
    return " ".join(f"{done.stdout} {done.stderr}".split())


def test_the_sketch_comes_first_and_each_scenario_shows_its_states(write, writer, out):
    assert "3 model-written stories, from 3 drafts" in said(write())
    stories = read(out)
    assert len({story.main_character for story in stories}) == 3
    for story in stories:
        assert story.writer == "weights" and len(characters_of(story)) == 2
        for track in story.sketch.tracks.values():
            for at, short in enumerate(track.short):
                assert [short in scenario.background for scenario in story.scenarios] == [
                    place == at for place in range(len(story.scenarios))
                ]


def test_a_rerun_asks_nothing_and_a_higher_count_adds_to_the_same_stories(write, writer, out, tmp_path):
    write(count=2)
    first, asked = files(out), len(writer.about_stories)
    write(count=2)
    assert len(writer.about_stories) == asked
    write(count=4)
    write(count=4, out=tmp_path / "at once")
    assert first.items() < files(out).items() and files(out) == files(tmp_path / "at once")
    assert "seed was 0 and is now 1" in said(write("--seed", 1, status=1))


def test_a_token_limit_stops_it_and_a_rerun_gives_the_same_stories(write, out, tmp_path):
    write("--token-limit", 500_000, status=4)
    assert len(files(out)) < 3
    write()
    write(out=tmp_path / "at once")
    assert files(out) == files(tmp_path / "at once")


def test_a_story_that_the_user_has_edited_stays(write, out):
    write(count=1)
    [file] = out.glob("*/story.json")
    file.write_text(edited := file.read_text().replace("Zo", "Xo"))
    write(count=2)
    assert file.read_text() == edited and len(files(out)) == 2


def test_a_scenario_that_does_not_show_a_state_is_written_again(write, writer, out):
    def forget(text, fields):
        if "write scenario 2" in text and "especially clear" not in text:
            fields["background"] = fields["background"].rpartition(",")[0]
        return fields

    writer.change = forget
    assert re.search(r"does not show one of its states\W+0\W+3", said(write()))
    assert all(story.sketch.tracks["action"].short[1] in story.scenarios[1].background for story in read(out))


def recite(text, fields):
    return (
        fields | {"background": " ".join(re.findall("Someone has .*", text)[-2:])}
        if "dialogue" in fields
        else fields
    )


def omit(text, fields):
    return fields | {"background": "Nothing happens."} if "dialogue" in fields else fields


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text, fields: "Nonsense", "in 20, a reply was malformed"),
        (
            lambda text, fields: fields | {"short": "Calm"} if "short" in fields else fields,
            "in 20, a state hardly",
        ),
        (recite, "in 20, a scenario recites"),
        (omit, "in 20, a scenario does not show"),
    ],
)
def test_a_judge_that_writes_badly_yields_no_story(write, writer, out, tmp_path, change, cause):
    writer.change = change
    flags = config(tmp_path, "judge: {repairs: 0, attempts: 1}")
    assert cause in said(write(*flags, count=1, status=1)) and not files(out)


@pytest.mark.parametrize("manner", ["agreeing", "refusing"])
def test_a_judge_that_cannot_check_writes_nothing_and_another_can_take_its_place(write, writer, out, manner):
    writer.manner = manner
    assert "The judge cannot check stories" in said(write(status=1))
    assert not any("Outline a story" in text for text in writer.prompts)
    writer.manner, writer.models = "sound", [{"id": "stronger", "root": "/home/ada/models/large"}]
    write(count=1)
    assert [story.writer for story in read(out)] == ["large"]


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_held_out_stories_are_no_examples_and_no_story_is_copied(write, writer, corpus, out, tmp_path, split):
    workspace = tmp_path / "workspace"
    explore("split", corpus, "--out", workspace, "--valid", 1, "--test", 1, "--reference", 0)
    before, real = sorted(workspace.rglob("*")), load_story(find_trials(workspace / split)[0])
    names = "|".join(word for character in characters_of(real) for word in character.name.split())
    lines = [real.scenarios[2].background, *(turn.line for turn in real.scenarios[2].dialogue)]
    copied, writers = re.sub(names, "", " ".join(lines))[:480], []

    def copy_once(text, fields):
        if "write scenario 3" in text and not writers:
            writers.append(text)
            fields["dialogue"] = [turn | {"line": "Yes."} for turn in fields["dialogue"]]
            fields["dialogue"][0]["line"] = copied
        return fields

    writer.change = copy_once
    assert re.search(r"near copy of another story\W+1\W", said(write(stories=workspace, count=1)))
    [story] = read(out)
    assert story.id.startswith("written2-") and sorted(workspace.rglob("*")) == before
    for trial in find_trials(workspace, ["valid", "test"]):
        backgrounds = [scenario.background[:60] for scenario in load_story(trial).scenarios]
        examples = (text.partition("A scenario of another")[2] for text in writer.prompts)
        assert not any(background in text for text in examples for background in backgrounds)
    assert "may never be searched" in said(
        write("--config", config(tmp_path, f"held_out: ['{corpus}']")[1], out=tmp_path / "other", status=1)
    )


def test_it_refuses_a_folder_that_is_in_use_and_examples_of_its_own(
    write, search, corpus, run, out, tmp_path
):
    assert "neither empty nor a run" in said(write(out=corpus, status=1))
    search("--limit", 1)
    assert "another kind of run" in said(write(out=run, status=1))
    write(count=1)
    assert "only stories that explore wrote" in said(write(stories=out, out=tmp_path / "more", status=1))


def test_a_dry_run_counts_the_prompts_and_sends_none(write, writer, out):
    planned = re.findall(r"(?:judge|stories)\W+([\d,]+)", said(write("--dry-run")))[:2]
    assert not writer.requests and not out.exists()
    spent = re.search(r"took ([\d,]+) prompts", said(write()))[1]
    total = sum(int(count.replace(",", "")) for count in planned)
    assert total == pytest.approx(int(spent.replace(",", "")), rel=0.15)


def test_stories_aim_at_the_targets_mistakes(write, writer, search, run, stories):
    search("--limit", 2)
    weaknesses, errors = find_weaknesses(Run(run)), Counter()
    for weakness in weaknesses:
        errors[weakness.state] += weakness.error
    briefs = [Briefs(stories, weaknesses, 0).draw(str(number)) for number in range(400)]
    assert {brief.example.id for brief in briefs} == set(Run(run).results)
    for state, count in Counter(brief.aim.state for brief in briefs).items():
        assert count / 400 == pytest.approx(errors[state] / errors.total(), abs=0.07)
    write("--aim", run, count=1)
    assert sum("easy to confuse" in text for text in writer.prompts) == 1


def test_written_stories_are_marked_in_reports_and_exports(write, search, corpus, out, run, tmp_path):
    write(count=2)
    for file in out.glob("*/story.json"):
        shutil.copytree(file.parent, corpus / file.parent.name)
    assert "2 model-written stories, which weights wrote" in said(search("--allow-shortcuts"))
    assert "2 model-written stories" in said(explore("report", run))
    assert {(bool(MADE_UP.search(row["context"])), row["writer"]) for row in read_items(run)} == {
        (True, "weights"),
        (False, None),
    }
    for name, note in (("hf", "README.md"), ("lm-eval", "NOTICE.md"), ("inspect", "NOTICE.md")):
        explore("export", run, "--format", name, "--out", tmp_path / name)
        assert (
            "2 are model-written for `explore stories`**, by `weights`"
            in (tmp_path / name / note).read_text()
        )
    explore("export", run, "--format", "dyntom", "--out", tmp_path / "trials")
    exported = map(load_story, find_trials(tmp_path / "trials"))
    assert all(bool(story.writer) == bool(MADE_UP.search(render_story(story))) for story in exported)
