"""The inference script, on a stand-in for vLLM that answers as the simulated server does."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from explore.infer.stage import story_questions_in
from explore.prompts.render import PLAIN_SYSTEM_PROMPT, render_story
from explore.questions.question import LETTERS
from explore.rounds import standalone_inference as script
from explore.rounds.inference_script import PATTERNS
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from tests.cli.support import config, explore


def write(text, body):
    return ("Answer: a", "So.\nAnswer: **b**", "Answer: c\nAnswer: a", "No idea.", "Answer: c. Wrong")[
        body["seed"] % 5
    ]


def stand_in(server):
    def reply(prompt, sampling):
        text = "".join(map(chr, prompt["prompt_token_ids"]))
        if "seed" in sampling:
            return SimpleNamespace(text=write(text, sampling), finish_reason="stop")
        logits = server.next_logits(text)[allowed := sampling["allowed_token_ids"]]
        values = (SimpleNamespace(logprob=each) for each in logits - np.logaddexp.reduce(logits))
        return SimpleNamespace(logprobs=[dict(zip(allowed, values, strict=True))])

    llm = SimpleNamespace(
        get_tokenizer=lambda: SimpleNamespace(encode=lambda text, **_: list(map(ord, text))),
        generate=lambda *asked: [SimpleNamespace(outputs=[each]) for each in map(reply, *asked)],
    )
    engine = SimpleNamespace(logprobs_mode=None)
    return SimpleNamespace(LLM=lambda *_, **__: llm, SamplingParams=dict, EngineArgs=engine)


@pytest.mark.slow
@pytest.mark.parametrize("workflow", script.WORKFLOWS)
def test_it_answers_as_infer_does(server, run, tmp_path, monkeypatch, workflow):
    server.write, flags = write, config(tmp_path, "infer: {orders: 3, samples: 3}\nseed: 7")
    out = ("--out", tmp_path / "infer.json", "--run", run)
    explore("infer", EXAMPLES, "--model", server.url, "--workflow", workflow, *out, *flags)
    settings = {
        "model": "any",
        "test": EXAMPLES / "test",
        "out": tmp_path / "alone.json",
        "workflow": workflow,
    }
    settings |= {"before": f"<system>{PLAIN_SYSTEM_PROMPT}\n<user>", "after": "\n<assistant>\n", "prefix": ""}
    settings |= PATTERNS
    settings |= {"letter_tokens": [[ord(each)] for each in LETTERS], "control_tokens": [], "engine": {}}
    monkeypatch.setattr(script, "SETTINGS", settings | {"orders": 3, "samples": 3, "seed": 7, "sampling": {}})
    monkeypatch.setitem(sys.modules, "vllm", stand_in(server))
    monkeypatch.setattr(sys, "argv", ["inference.py"])
    script.main()
    assert (tmp_path / "alone.json").read_text() == (tmp_path / "infer.json").read_text()


@pytest.mark.slow
def test_it_reads_every_published_story_as_explore_does(dyntom):
    for trial in find_trials(dyntom):
        assert script.story_text(json.loads(trial.file.read_bytes())) == render_story(load_story(trial)), (
            trial.id
        )
    ours = [
        (story.id, each.id, render_story(story), each.question, list(each.options))
        for story, questions in story_questions_in(dyntom, [])
        for each in questions
    ]
    assert script.read_questions(dyntom / "test") == ours
