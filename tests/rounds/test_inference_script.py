"""The inference script, on a stand-in for vLLM that answers as the simulated server does."""

import asyncio
import json
import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from explore.infer.answer_key import read_notes
from explore.infer.stage import read_test_set
from explore.prompts.render import PLAIN_SYSTEM_PROMPT, render_story
from explore.questions.question import LETTERS
from explore.rounds import standalone_inference as script
from explore.rounds.task import PATTERNS, leave_script, script_text
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from tests.cli.support import config, explore
from tests.rounds.task_folder import make_task

BY_TYPE = {"type_a_what": "reason", "type_d_why": "rotate"}


def write(text, body):
    endings = ("Answer: a (so)", "So.\nAnswer: **b**", "Answer: c\nAnswer: a", "Answer: c. Wrong")
    return (*endings, "<think>Answer: a</think>Answer: 'c'")[body["seed"] % 5]


def stand_in(server):
    def reply(prompt, sampling):
        text = "".join(map(chr, prompt["prompt_token_ids"]))
        if "seed" in sampling:
            return SimpleNamespace(text=server.write(text, sampling), finish_reason="stop")
        logits = server.next_logits(text)[allowed := sampling["allowed_token_ids"]]
        values = (SimpleNamespace(logprob=each) for each in logits - np.logaddexp.reduce(logits))
        return SimpleNamespace(logprobs=[dict(zip(allowed, values, strict=True))])

    llm = SimpleNamespace(
        get_tokenizer=lambda: SimpleNamespace(encode=lambda text, **_: list(map(ord, text))),
        generate=lambda *asked: [SimpleNamespace(outputs=[each]) for each in map(reply, *asked)],
    )
    engine = SimpleNamespace(logprobs_mode=None)
    return SimpleNamespace(LLM=lambda *_, **__: llm, SamplingParams=dict, EngineArgs=engine)


def run_script(server, tmp_path, monkeypatch, workflow, by_type=BY_TYPE):
    settings = {
        "model": "any",
        "test": str(EXAMPLES / "test"),
        "out": str(tmp_path / "alone.json"),
        "workflow": workflow,
        "by_type": by_type,
    }
    settings |= {"before": f"<system>{PLAIN_SYSTEM_PROMPT}\n<user>", "after": "\n<assistant>\n", "prefix": ""}
    settings |= PATTERNS
    settings |= {"letter_tokens": [[ord(each)] for each in LETTERS], "control_tokens": [], "engine": {}}
    text = script_text(settings | {"orders": 3, "samples": 3, "seed": 7, "sampling": {}})
    assert "from explore" not in text
    (file := tmp_path / "inference.py").write_text(text)
    monkeypatch.setitem(sys.modules, "vllm", stand_in(server))
    monkeypatch.setattr(sys, "argv", [file.name])
    runpy.run_path(str(file), run_name="__main__")


@pytest.mark.slow
@pytest.mark.parametrize("workflow", script.WORKFLOWS)
def test_it_answers_as_infer_does(server, run, tmp_path, monkeypatch, workflow):
    how = {"by_type": BY_TYPE} if workflow == "by-type" else {"workflow": workflow}
    server.write = write
    flags = config(tmp_path, json.dumps({"infer": {"orders": 3, "samples": 3, **how}, "seed": 7}))
    ours, alone = tmp_path / "infer.json", tmp_path / "alone.json"
    explore("infer", EXAMPLES, "--model", server.url, "--out", ours, "--run", run, *flags)
    run_script(server, tmp_path, monkeypatch, workflow)
    assert alone.read_text() == ours.read_text() and read_notes(alone) == read_notes(ours)


def test_it_refuses_options_that_it_would_misread(tmp_path):
    folder = shutil.copytree(EXAMPLES / "test" / "trial9004", tmp_path / "trial1")
    (folder / "question_new.json").write_text(
        json.dumps({"q": {"question": "How?", "options": ["Sad", "Calm"]}})
    )
    with pytest.raises(ValueError, match="trial1 q: this script needs options"):
        script.read_questions(tmp_path)


def test_it_does_not_pass_off_direct_as_by_type(server, tmp_path, monkeypatch):
    with pytest.raises(SystemExit):
        run_script(server, tmp_path, monkeypatch, "by-type", {})
    assert not (tmp_path / "alone.json").exists()


def test_it_fails_if_it_mostly_fell_back(server, tmp_path, monkeypatch):
    server.write = lambda text, body: "No idea."
    with pytest.raises(SystemExit, match="failed"):
        run_script(server, tmp_path, monkeypatch, "reason")
    assert len(read_notes(tmp_path / "alone.json").fell_back) == 56


@pytest.mark.slow
def test_it_reads_every_published_story_as_explore_does(dyntom):
    for trial in find_trials(dyntom):
        assert script.story_text(json.loads(trial.file.read_bytes())) == render_story(load_story(trial)), (
            trial.id
        )
    ours = [
        (story.id, each.id, render_story(story), each.question, list(each.options))
        for story, questions in read_test_set(dyntom, [])
        for each in questions
    ]
    assert script.read_questions(dyntom / "test") == ours


def test_it_keeps_other_content_of_its_file_once(tmp_path):
    (out := tmp_path / "again.json").write_bytes(b"theirs")
    for _ in range(2):
        script.write_keeping(out, b"ours")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {
        out.name: b"ours",
        "again.old1": b"theirs",
    }


def test_none_is_left_that_would_misread_the_test_set(tmp_path, caplog):
    task = make_task(tmp_path / "root")
    (earlier := task.scripts / "inference.py").write_text(script_text({}))
    for file in (task.workspace / "test").glob("*/question_new.json"):
        file.rename(file.with_name("Question_new.json"))
    context, source = SimpleNamespace(job=task), SimpleNamespace(workflow="direct")
    asyncio.run(leave_script(context, task, source, task.outputs / "test.json"))
    assert not earlier.exists() and "would not read these test files" in caplog.text
