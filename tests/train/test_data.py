import asyncio
import json
import shutil
from collections import Counter, defaultdict
from dataclasses import replace
from typing import get_args

import pytest
import yaml

from explore.config.loading import load_settings
from explore.prompts.render import PLAIN_SYSTEM_PROMPT, render_story
from explore.prompts.replies import read_reasoned_reply
from explore.questions.types import TYPES, questions_of
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.settings.schema import ModelSettings, Source
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from explore.train.base_model import TrainingTemplate, load_base
from explore.train.dataset import build_stock_dataset
from explore.train.stage import gather_data
from tests.cli.support import config, explore
from tests.fake_vllm import parse
from tests.rounds.conftest import save_base

pytestmark = pytest.mark.slow


@pytest.fixture
def judged(search, judge, tmp_path):
    search("--budget", 100)
    judge(*config(tmp_path, "judge: {rationales: true}"))


@pytest.fixture
def export(run, tmp_path):
    def export(*flags, run=run, cutoff=20_000, mix="{}", **expected):
        mix = json.dumps({"learned": True} | yaml.safe_load(mix))
        settings = config(tmp_path, f"train: {{cutoff: {cutoff}, mix: {mix}}}")
        done = explore(
            "export", run, "--format", "training", "--out", tmp_path / "data", *settings, *flags, **expected
        )
        file = tmp_path / "data" / "training_data.jsonl"
        return done, [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    return export


def sources(rows):
    return Counter(source for row in rows for source in row["sources"])


def only(source):
    """A lone source is neither repeated nor thinned out."""
    return json.dumps({"shares": {name: int(name == source) for name in get_args(Source)}})


@pytest.mark.parametrize(("source", "count"), [("hard", 60), ("published", 441), ("rationale", 60)])
def test_rows_are_right_balanced_and_worded_as_at_inference(judged, export, stories, source, count):
    _, rows = export(mix=only(source))
    assert sources(rows) == {source: count}
    truth = {(story.id, each.id): each.answer for story in stories for each in questions_of(story, TYPES)}
    letters = defaultdict(Counter)
    for row in rows:
        reasoned = row["sources"] == ["rationale"]
        assert ("step by step" in row["input"]) == reasoned and row["system"] == PLAIN_SYSTEM_PROMPT
        options = parse(f"<user>{row['input'].replace('Reason from', 'Answer with')}").options
        choice = read_reasoned_reply(row["output"], options) if reasoned else ord(row["output"]) - ord("a")
        assert options[choice] == truth[row["story"], row["questions"][0].removesuffix("_composed")]
        letters[reasoned, len(options)][choice] += 1
    for (_, size), counts in letters.items():
        assert max(counts.values()) - min(counts[at] for at in range(size)) <= 1
    assert export(mix=only(source))[1] == rows


def test_the_default_is_the_plain_set_with_stated_shares_of_the_loss(judged, export, stories):
    done, rows = export(mix="{}")
    published = [(row["story"], *row["questions"]) for row in rows if row["sources"] == ["published"]]
    assert sorted(published) == sorted(
        (story.id, each.id) for story in stories for each in questions_of(story)
    )
    assert f"It asks {len(published)} of its stories' {len(published)} published-style" in done.stdout
    assert sources(rows)["hard"] == sources(rows)["rationale"] == 60 and 48 <= sources(rows)["edge"] <= 60
    assert len({row["input"] for row in rows}) > 0.98 * len(rows)

    done, rows = export(mix="{shares: {published: 2, hard: 1, rationale: 1}}")
    # This server's tokens are characters, and one more ends a reply.
    tokens = Counter()
    for row in rows:
        tokens[row["sources"][0]] += len(row["output"]) + 1
    shares = {source: count / tokens.total() for source, count in sorted(tokens.items())}
    assert tokens["hard"] == pytest.approx(tokens["published"] / 2, rel=0.01)
    one_rationale = max(len(row["output"]) for row in rows)
    assert 0 < tokens["rationale"] == pytest.approx(tokens["published"] / 2, abs=one_rationale)
    assert ", ".join(f"{share:.1%} {name}" for name, share in shares.items()) in " ".join(done.stdout.split())


def test_published_style_questions_can_have_rationales(search, judge, export, run, tmp_path):
    search("--budget", 20, "--limit", 1)
    judge("--planted", 0, *config(tmp_path, "judge: {published_rationales: 3}"))
    reasoned = {row["questions"][0] for row in export(mix=only("rationale"))[1]}
    assert len(reasoned - set(map(public_id, Run(run).results["trial9001"].kept))) == 3


def test_a_share_of_0_leaves_a_source_out(judged, search, judge, export, run, server, tmp_path):
    later, worlds = tmp_path / "next", tmp_path / "worlds"
    search("--after", run, "--seed", 1, "--limit", 2, run=later)
    judge(run=later)
    explore("worlds", "search", "--target", server.url, "--run", worlds, "--budget", 24, "--stories", 2)
    everything = set(get_args(Source)) - {"composed"}
    for left_out in (None, *everything):
        shares = {"learned": True, "shares": {source: int(source != left_out) for source in everything}}
        settings = load_settings(
            None, {"target.scoring": "letter", "train.mix": shares, "train.worlds": [str(worlds)]}
        )
        by_story = gather_data(Run.open(later), settings).by_story
        assert {example.source for story in by_story for example in story.examples} == everything - {left_out}
    assert sources(export(mix="{shares: {published: 0, rationale: 0, edge: 0}}")[1]) == {"hard": 60}
    assert "nothing to train on" in export(mix=only("worlds"), status=1)[0].stderr


def test_counts_are_refused(judged, export):
    assert "train.mix.shares" in export(mix="{hard: 2}", status=1)[0].stderr


def test_a_users_own_datasets_stay_listed(judged, export, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "dataset_info.json").write_text('{"mine": {"file_name": "mine.json"}}')
    export()
    info = json.loads((tmp_path / "data" / "dataset_info.json").read_text())
    assert info["mine"] == {"file_name": "mine.json"}
    assert info["training_data"]["columns"] == {"prompt": "input", "response": "output", "system": "system"}


def test_long_rows_are_left_out_whole(judged, export):
    _, everything = export()
    cutoff = sorted(len(row["input"]) for row in everything)[(most := len(everything) * 2 // 3)]
    done, rows = export(cutoff=cutoff)
    assert 0 < len(rows) < most and all(row in everything for row in rows)
    assert f"Left out {len(everything) - len(rows)} questions too long" in done.stdout
    assert "No row fits" in export(cutoff=100, status=1)[0].stderr


def test_what_the_judge_ruled_against_is_in_no_row(search, judge, judge_server, export, run):
    search("--budget", 100)
    item, dropped = (
        next(i for i in Run(run).results["trial9001"].kept if i.type == t)
        for t in ("type_a_what", "type_c_how")
    )
    judge_server.also_right, judge_server.unsupported = {item.texts[item.answer - 1]}, {dropped.id}
    judge("--planted", 0)
    plain = {question.id: question.text for question in questions_of(Run(run).results["trial9001"].story)}
    for mix in ("{shares: {hard: 1}}", "{}"):
        rows = [row for row in export(mix=mix)[1] if row["story"] == "trial9001"]
        asked = [row["input"] for row in rows]
        assert sources(rows)["published"] == 70
        assert not any(dropped.question in text or plain[dropped.id] in text for text in asked)
        own = [text for text in asked if item.question in text or plain[item.id] in text]
        assert own and not any(f". {item.texts[item.answer - 1]}\n" in text for text in own)


def test_earlier_runs_join_the_mix_wherever_they_are_moved(judged, search, judge, export, run, tmp_path):
    search("--after", run, "--seed", 1, "--limit", 2, run=tmp_path / "next")
    judge(run=tmp_path / "next")
    for name in ("run", "next"):
        shutil.move(tmp_path / name, tmp_path / "moved" / name)
    alone = dict.fromkeys(("published", "rationale", "edge"), 0)
    hard, both = (
        export(run=tmp_path / "moved" / "next", mix=json.dumps({"shares": shares}))[1]
        for shares in ({**alone, "earlier": 0}, alone)
    )
    assert len(hard) == 6 and 55 <= sources(both)["earlier"] <= 60
    shutil.rmtree(tmp_path / "moved" / "run")
    assert "Put that run back" in export(run=tmp_path / "moved" / "next", status=1)[0].stderr


def test_cloze_rows_are_conversations_split_at_the_cutoff(search, judge, run, story, tmp_path):
    """Of plain items, since a composed one and its published twin are never in one conversation."""
    search(
        "--budget",
        100,
        "--limit",
        1,
        *config(tmp_path, "search: {composed: false, keep: 5}"),
    )
    judge("--planted", 0)
    base = load_base(save_base(tmp_path / "base"))
    layout = TrainingTemplate(asyncio.run(base.chat(ModelSettings())), "qwen")

    def rows(cutoff, copies=1):
        """Of the five edge items, and ten other published-style questions."""
        settings = load_settings(None, {"train.cutoff": cutoff, "limit": 1, "train.mix.learned": True})
        data = gather_data(Run(run), settings)
        [mixed] = data.by_story
        hard = [example for example in mixed.examples if example.source == "edge"]
        others = [example for example in mixed.examples if example.id not in {kept.id for kept in hard}]
        data = replace(data, by_story=[replace(mixed, examples=(*hard * copies, *others[:10]))], shares=None)
        return asyncio.run(build_stock_dataset(data, settings, layout)).rows

    [whole] = rows(100_000)
    answers = {each.text: each.answer for each in questions_of(story, TYPES)}
    assert len(set(whole.questions)) == len(whole.turns) == 15
    assert all(answers[asked.rpartition("Question: ")[2]] == reply for asked, reply in whole.turns)
    assert list(whole.sources[:5]) != ["edge"] * 5
    parts = rows(whole.tokens - 1)
    assert sorted(len(part.turns) for part in parts) == [1, 14]
    assert all(
        [render_story(story) in asked for asked, _ in part.turns][:2] in ([True], [True, False])
        for part in parts
    )
    assert sorted(len(part.turns) for part in rows(100_000, copies=2)) == [5, 15]


def test_no_sketch_text_reaches_the_target(corpus, search, judge, judge_server, server, export, tmp_path):
    for file in corpus.glob("*/story.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"option reasons": "CANARY"}))
    explore("questions", corpus, "--out", tmp_path / "exam", "--limit", 1)
    questions = tmp_path / "exam" / "trial9001" / "question_new.json"
    questions.write_text(
        json.dumps(
            {k: v | {"option reasons": ["CANARY"]} for k, v in json.loads(questions.read_text()).items()}
        )
    )
    shutil.copy(corpus / "trial9001" / "story.json", questions.parent)
    search()
    judge()
    server.write = lambda text, body: "Answer: a"
    for workflow in ("direct", "reason"):
        explore(
            "infer",
            questions.parent,
            "--model",
            server.url,
            "--out",
            tmp_path / "t.json",
            "--run",
            tmp_path / "i",
            "--workflow",
            workflow,
        )
    rows = export()[1]
    seen = [*server.prompts, *(row["input"] for row in rows)]
    sketches = [load_story(trial).sketch for trial in find_trials(corpus)]
    tracks = [track for sketch in sketches for track in sketch.tracks.values()]
    assert not any(
        text in prompt for text in ("CANARY", *(t for track in tracks for t in track.long)) for prompt in seen
    )
    stories = {prompt.partition("\n\nQuestion: ")[0].rpartition("<user>")[2] for prompt in seen}
    assert {text for text in stories if "Scenario" in text} == set(judge_server.stories)
    assert not any("sketch" in row["output"].lower() for row in rows)


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "workspace")


@pytest.mark.parametrize("given", ["", "train", "train/trial9001"])
@pytest.mark.parametrize("how", ["id", "copy", "edited copy"])
def test_a_held_out_story_is_not_searched(workspace, raw, server, run, given, how):
    if how == "id":
        (workspace / "test" / "trial9004").rename(workspace / "test" / "trial9001")
    else:
        if how == "edited copy":
            raw["story"]["scenario 1"]["background"] += " It rains."
        (workspace / "valid" / "trial9008" / "story.json").write_text(json.dumps(raw, indent=3))
    done = explore("search", workspace / given, "--target", server.url, "--run", run, status=1)
    assert f"trial9001 has the {'id' if how == 'id' else 'text'} of the held-out story" in done.stderr


def test_a_story_held_out_after_the_search_is_not_trained_on(judged, run, corpus, tmp_path):
    shutil.copytree(corpus / "trial9002", tmp_path / "secret" / "trial1")
    flags = config(tmp_path, f"held_out: ['{tmp_path / 'secret'}']")
    done = explore("export", run, "--format", "training", "--out", tmp_path / "data", *flags, status=1)
    assert "trial9002 has the text of the held-out story trial1" in done.stderr
