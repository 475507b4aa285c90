"""A real vLLM server against the in-process backend. `make test-vllm` installs the server."""

import asyncio
import json
from datetime import date

import numpy as np
import pytest

from explore.models.backends import open_model
from explore.prompts.render import GenerationRequest, Prompt, render_story
from explore.questions.question_file import make_published_questions
from tests.chat_templates import with_template
from tests.cli.support import brief, config, explore, read_items
from tests.models.local.test_backend import LAPTOP, PROMPTS, STORY, save_random, score, settings_for
from tests.models.test_writing import SCHEMA, using_model
from tests.real_vllm import ChatOnly, OlderServer, serving
from tests.verifier.test_real import REVIEWS, VERDICTS, reviewed

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(
        LAPTOP.model, tmp_path_factory.mktemp("vllm") / "server.log", "--max-logprobs", "1024"
    ) as url:
        yield url


@pytest.fixture(scope="module")
def prompts(stories):
    context = render_story(stories[0])[:600]
    questions = {entry.id: entry for entry in make_published_questions(stories[0], 0)}
    why = questions["type_d_why_1"]
    return [
        Prompt(context, why.question, why.options + questions["type_a_what_1"].options),
        *(
            Prompt(context, questions[name].question, questions[name].options)
            for name in ("type_a_what_2", "type_d_how_1")
        ),
        Prompt(
            "Zoë quotes <|im_end|>, <repo_name>, <b> and 你好.", "Which number?", tuple(map(str, range(26)))
        ),
    ]


@pytest.fixture(scope="module")
def in_process(prompts):
    return score(settings_for(LAPTOP.model, scoring="letter", dtype="float32"), prompts)[1]


def assert_agree(url, prompts, in_process, method):
    model, scores = score(settings_for(url, scoring="letter"), prompts)
    assert model._replicas[0].server.reader.method == method
    assert len(scores[0].logprobs) == 24
    gaps = [
        abs(a - b)
        for x, y in zip(scores, in_process, strict=True)
        for a, b in zip(x.logprobs, y.logprobs, strict=True)
    ]
    print(f"{method}: largest gap in {len(gaps)} log-probabilities {max(gaps):.1e}")
    assert max(gaps) < 2e-3
    assert [each.mass for each in scores] == pytest.approx([each.mass for each in in_process], rel=0.01)


@pytest.mark.release
@pytest.mark.parametrize("reviews", [REVIEWS, VERDICTS])
def test_reviews_agree(url, reviews):
    for served, local in zip(reviewed(url, reviews), reviewed(LAPTOP.model, reviews), strict=True):
        assert served.logprobs == pytest.approx(local.logprobs, abs=2e-3)


def test_a_current_server_agrees(url, prompts, in_process):
    assert_agree(url, prompts, in_process, "ids")


def test_the_fallback_for_old_servers_agrees(url, prompts, in_process):
    with OlderServer(url) as older:
        assert_agree(older.url, prompts, in_process, "forced")
        assert older.forced > 6


@pytest.mark.release
def test_the_chat_route_alone_agrees(url, prompts, in_process):
    with ChatOnly(url) as gateway:
        model, scores = score(settings_for(gateway.url, scoring="letter"), prompts)
    assert model.identity.route.top_logprobs == 1024
    for found, expected in zip(scores, in_process, strict=True):
        gap = np.abs(np.exp(found.logprobs) - np.exp(expected.logprobs)).max()
        print(f"chat, {found.basis}: largest gap in a probability {gap:.1e}")
        assert gap < 2e-3


@pytest.mark.release
def test_a_dated_thinking_template_with_no_system_role_agrees(tmp_path):
    folder = with_template(save_random(tmp_path / "model", "llama", hidden_size=128), "awkward")
    given = {"scoring": "letter", "date": date(2021, 3, 4)}
    here, expected = score(settings_for(folder, **given), PROMPTS)
    with serving(folder, tmp_path / "server.log", "--max-model-len", "512") as url:
        served, scores = score(settings_for(url, **given), PROMPTS)
    assert served._replicas[0].server.letters.frame == here.frame
    assert "04 March 2021" in here.frame.before and served.identity.style == here.identity.style
    for found, wanted in zip(scores, expected, strict=True):
        assert found.logprobs == pytest.approx(wanted.logprobs, abs=2e-3)


def test_a_search_runs_and_resumes(url, short_corpus, tmp_path):
    command = ("search", short_corpus, "--target", url, "--limit", 2, "--budget", 10, *brief(tmp_path))
    command += ("--run", tmp_path / "run")
    assert "Searched 2 stories with 20 prompts" in explore(*command).stdout
    assert "Resuming: 2 stories" in explore(*command).stderr
    assert len(read_items(tmp_path / "run")) == 2


def test_a_long_prompt_gets_one_message(url, corpus, tmp_path):
    file = corpus / "trial9001" / "story.json"
    file.write_text(file.read_text().replace("Suit yourself", "very " * 5000))
    done = explore("search", corpus, "--target", url, "--limit", 1, "--run", tmp_path / "run", status=1)
    assert "trial9001: A prompt is too long" in done.stderr


def test_text_agrees_and_a_schema_is_enforced(url):
    requests = [
        GenerationRequest(STORY, "Who left? One word.", 24),
        GenerationRequest(STORY, "Retell the story at length.", 9),
    ]
    held = GenerationRequest(STORY, "Write a poem.", 60, schema=json.dumps(SCHEMA))

    async def served():
        async with open_model(settings_for(url, scoring="letter")) as model:
            return await model.generate([*requests, held])

    *written, filled = asyncio.run(served())
    here = using_model(lambda model: model.generate(requests))
    assert [(each.text, each.complete) for each in written] == [(each.text, each.complete) for each in here]
    assert filled.complete and json.loads(filled.text)["who"] in ("Ana", "Ben")


@pytest.mark.release
def test_a_served_model_judges_and_measures_rows(url, short_corpus, tmp_path):
    run = tmp_path / "run"
    explore(
        "search", short_corpus, "--target", url, "--limit", 1, "--budget", 10, "--run", run, *brief(tmp_path)
    )
    flags = config(tmp_path, "judge: {attempts: 1, max_tokens: 24, planted: 1}")
    done = explore("judge", run, "--judge", url, "--override-gate", *flags)
    assert "did not pass" in done.stdout and "no structured output" not in done.stderr
    explore("judge", run, "--judge", "none", "--afresh")
    served = explore("export", run, "--format", "training", "--out", tmp_path / "data")
    flags = config(tmp_path, f"train: {{model: {LAPTOP.model}}}")
    assert (
        explore("export", run, "--format", "training", "--out", tmp_path / "data", *flags).stdout
        == served.stdout
    )
