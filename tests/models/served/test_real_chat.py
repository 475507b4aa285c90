"""Real llama.cpp and Ollama against the in-process backend. `make test-chat` installs them."""

import json
import math

import pytest

from explore.core.errors import PromptTooLongError
from explore.prompts.render import Prompt
from explore.runs.run import Run
from tests.cli.support import brief, config, explore, read_items
from tests.models.local.test_backend import LAPTOP, PROMPTS, score, settings_for
from tests.real_servers import converted, llama_server, ollama
from tests.verifier.test_real import VERDICTS, reviewed

pytestmark = pytest.mark.chat

ASKED = [
    *PROMPTS,
    Prompt("Zoë quotes <repo_name>, <b> and 你好.", "Which number?", tuple(map(str, range(26)))),
]


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return converted(LAPTOP.model, tmp_path_factory.mktemp("gguf") / "smol.gguf", "f32")


@pytest.fixture(scope="module")
def llama_url(gguf):
    with llama_server(gguf, gguf.with_name("llama.log"), "--ctx-size", "2048", "--threads", "1") as url:
        yield url


@pytest.fixture(scope="module")
def ollama_url(gguf, tmp_path_factory):
    with ollama(gguf, tmp_path_factory.mktemp("ollama"), {"smol": 2048, "short": 256}) as url:
        yield url


def largest_gap(served, local):
    """In probability. Both servers keep their keys and values in half precision."""
    pairs = (
        pair for x, y in zip(served, local, strict=True) for pair in zip(x.logprobs, y.logprobs, strict=True)
    )
    print(f"largest gap {(gap := max(abs(math.exp(a) - math.exp(b)) for a, b in pairs)):.1e}")
    return gap


def test_llama_cpp_agrees_and_makes_the_same_choices_of_style(llama_url):
    (served, scores), (here, expected) = (
        score(settings_for(each, scoring="letter"), ASKED) for each in (llama_url, LAPTOP.model)
    )
    assert served.identity.style == here.identity.style and served.identity.style.answer_prefix
    assert {each.basis for each in scores} == {"exact"}
    assert largest_gap(scores, expected) < 0.01
    assert largest_gap(reviewed(llama_url, VERDICTS), reviewed(LAPTOP.model, VERDICTS)) < 0.01


def test_ollama_agrees_where_it_lists_the_letters_and_bounds_the_others(ollama_url):
    served, scores = score(settings_for(f"{ollama_url}#smol", scoring="letter"), ASKED)
    style = {"answer_prefix": "", "spellings": served.identity.style.spellings}
    expected = score(settings_for(LAPTOP.model, scoring="letter", **style), ASKED)[1]
    assert served.identity.route.top_logprobs == 20 and scores[-1].basis == "bounded"
    assert [each.choice for each in scores] == [each.choice for each in expected]
    exact = [pair for pair in zip(scores, expected, strict=True) if pair[0].basis == "exact"]
    assert largest_gap(*zip(*exact, strict=True)) < 0.01


def test_a_long_prompt_is_refused_by_one_and_caught_on_the_other(llama_url, ollama_url):
    for url, words, message in (
        (llama_url, 2100, "exceeds"),
        (f"{ollama_url}#short", 300, "only 256 tokens"),
    ):
        with pytest.raises(PromptTooLongError, match=message):
            score(
                settings_for(url, scoring="letter", top_logprobs=0),
                [Prompt("very " * words, "Why?", ("x", "y"))],
            )


@pytest.mark.parametrize("name", ["llama.cpp", "Ollama"])
def test_search_judge_and_infer_run(llama_url, ollama_url, short_corpus, tmp_path, name):
    url, run, out = (
        llama_url if name == "llama.cpp" else f"{ollama_url}#smol",
        tmp_path / "run",
        tmp_path / "out.json",
    )
    flags = ("--target", url, "--limit", 1, "--budget", 10, "--run", run, *brief(tmp_path))
    assert "Searched 1 story with 10 prompts" in explore("search", short_corpus, *flags).stdout
    assert len(read_items(run)) == 1
    limits = config(tmp_path, "judge: {attempts: 1, max_tokens: 24, planted: 0, repairs: 0}")
    explore("judge", run, "--judge", url, *limits)
    assert Run(run).judgement("trial9001").usage.tokens > 0
    asked = {"question": "Who left?", "options": ["a. Ana", "b. Ben"]}
    (short_corpus / "trial9001" / "question_new.json").write_text(json.dumps({"type_a_what_1": asked}))
    explore("infer", short_corpus / "trial9001", "--model", url, "--out", out, "--run", tmp_path / "answers")
    assert json.loads(out.read_text())["trial9001"]["type_a_what_1"] in ("a", "b")
