import asyncio
import itertools
import time
from email.utils import formatdate

import pytest

from explore.core.errors import ModelError, PromptTooLongError
from explore.models.backends import open_model
from explore.models.protocol import Score
from explore.models.wrappers import CachedModel
from explore.prompts.render import Prompt
from explore.runs.reply_cache import open_replies
from explore.settings.schema import ModelSettings
from tests.fake_vllm import add_drift, refusal
from tests.simulated import SimulatedTarget

PROMPTS = [Prompt("A story.", "Why?", tuple(f"option {n}" for n in range(size))) for size in (2, 8, 24, 26)]


def score(server, prompts=PROMPTS, before=lambda: None, **settings):
    async def run():
        async with open_model(ModelSettings(model=server.url, **settings)) as model:
            before()
            return model, await model.score(prompts)

    return asyncio.run(run())


def failing(server, fault, **settings):
    """Scores with a fault that starts after the checks of the server."""
    return score(server, before=lambda: setattr(server, "fault", fault), **settings)[1]


def altering(server, change):
    def fault(body):
        status, reply, headers = server.complete(body)
        for choice in reply["choices"]:
            change(choice["logprobs"]["top_logprobs"][0])
        return status, reply, headers

    return fault


@pytest.mark.parametrize(("version", "method"), [("current", "ids"), ("old", "forced")])
def test_every_letter_is_exact_on_every_version(server, version, method):
    server.version = version
    checks = []
    model, scores = score(server, before=lambda: checks.extend(server.prompts))
    assert model._replicas[0].server.reader.method == method
    assert len(checks) <= 40
    for found, expected in zip(scores, asyncio.run(server.target.score(PROMPTS)), strict=True):
        assert found.logprobs == pytest.approx(expected.logprobs)
        assert 0 < found.mass < 1


def test_a_request_is_one_batch_with_the_story_first_and_no_sampling_left_to_the_server(server):
    _, scores = score(server, system_prompt="Be brief.")
    body = server.requests[-1]
    assert body["prompt"][0] == (
        "<system>Be brief.\n<user>A story.\n\nQuestion: Why?\na. option 0\nb. option 1\n"
        "Answer with the option's letter only.\n<assistant>\n"
    )
    assert (len(body["prompt"]), body["max_tokens"], body["repetition_penalty"], body["top_k"]) == (
        4,
        1,
        1,
        -1,
    )
    assert not {"echo", "prompt_logprobs"} & set(body)
    assert sum(each.tokens for each in scores) == sum(map(len, body["prompt"]))


@pytest.mark.parametrize(
    "reply",
    [
        None,
        refusal(500, "dead"),
        (520, b"<html>Gateway</html>", {}),
        refusal(429, "busy"),
        (200, b'{"choi', {}),
        (200, b'{"choi', {"Content-Length": 900, "Connection": "close"}),
        (200, {"choices": []}, {}),
        (200, [None], {}),
    ],
    ids=["reset", "500", "520", "429", "cut short", "cut off", "no choices", "wrong shape"],
)
def test_passing_faults_are_retried_and_lasting_ones_are_bounded(server, reply):
    expected = score(server)[1]
    faults = itertools.chain([reply] * 3, itertools.repeat(False))
    assert failing(server, lambda body: next(faults)) == expected
    attempts = []
    with pytest.raises(ModelError, match="in 3 attempts"):
        failing(server, lambda body: attempts.append(body) or reply, retries=2)
    assert len(attempts) == 3


def test_a_slow_server_times_out(server):
    with pytest.raises(ModelError, match="timed out"):
        failing(server, lambda body: time.sleep(5), retries=0, timeout=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda top: top.pop("token_id:98"), "missing or masked"),
        (lambda top: top.update({"token_id:98": -9999.0}), "missing or masked"),
        (lambda top: top.update({"token_id:98": float("nan")}), "NaN"),
        (lambda top: top.update({"token_id:98": None}), "the wrong form"),
        (lambda top: top.update(dict.fromkeys(top, -4.0)), "the same score"),
    ],
)
def test_a_bad_reply_is_never_a_score(server, change, message):
    expected, faults = score(server)[1], iter([altering(server, change)])
    assert failing(server, lambda body: next(faults, lambda body: False)(body)) == expected
    with pytest.raises(ModelError, match=message):
        failing(server, altering(server, change))


def test_a_server_that_scores_flat_is_refused_at_the_start(server):
    server.fault = altering(server, lambda top: top.update(dict.fromkeys(top, -4.0)))
    with pytest.raises(ModelError, match="the same score"):
        score(server, PROMPTS[:1])


def test_a_server_that_cannot_give_every_letter_by_this_route_or_by_chat_is_refused(server):
    server.version = "old"
    server.fault = lambda body: server.complete({k: v for k, v in body.items() if k != "logit_bias"})
    with pytest.raises(ModelError, match="neither logprob_token_ids nor logit_bias"):
        score(server, route="completions")
    with pytest.raises(ModelError, match="chat/completions answered 404"):
        score(server)


def test_a_server_that_reports_after_the_bias_is_sent_to_the_chat_route(server):
    server.version = "V0"
    with pytest.raises(ModelError, match=r"with raw log-probabilities.*Leave route unset"):
        score(server, route="completions")
    with pytest.raises(ModelError, match="chat/completions answered 404"):
        score(server)


def test_a_long_prompt_is_not_retried(server):
    server.max_length = 1000
    with pytest.raises(PromptTooLongError, match="--max-model-len"):
        score(server, [Prompt("word " * 500, "Why?", ("a", "b"))])
    assert sum(len(text) > 1000 for text in server.prompts) == 1


def test_the_key_comes_from_the_environment_and_stays_out_of_errors(server, monkeypatch):
    server.key = "sk-secret"
    with pytest.raises(ModelError, match=r"needs an API key.*VLLM_API_KEY"):
        score(server)
    monkeypatch.setenv("VLLM_API_KEY", "sk-secret")
    with pytest.raises(ModelError, match=r"bad header \*\*\*"):
        failing(server, lambda body: refusal(400, "bad header sk-secret"))


def test_choosing_among_served_models(server):
    server.models.append({"id": "alias", "root": "weights"})
    assert score(server, served_name="alias")[0].identity.name == "alias"
    server.models.append({"id": "adapter", "root": "lora"})
    with pytest.raises(ModelError, match="served_name to one of: served, alias, adapter"):
        score(server)
    with pytest.raises(ModelError, match="no model named 'other'"):
        score(server, served_name="other")
    score(server, served_name="adapter")
    assert server.requests[-1]["model"] == "adapter"


def test_a_noisy_server_is_still_itself(server):
    add_drift(server, 0.15)
    first, second = (score(server)[0].identity for _ in range(2))
    assert 0 < first.distance(second) < 0.1  # Single probes differ by about 0.17.
    assert first.matches(second) and not first.has_moved_from(second)
    server.target.seed += 1
    assert not first.matches(score(server)[0].identity)


def test_identity_follows_the_weights_and_allows_for_drift(server):
    first = score(server)[0].identity
    server.models = [{"id": "renamed"}]
    server.target.letter_bias[::2] += 0.03
    assert first.matches(score(server)[0].identity)
    server.models, server.target = [{"id": "served"}], SimulatedTarget(seed=1)
    assert not first.matches(score(server)[0].identity)


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(server, form):
    times = []

    def busy(body):
        times.append(time.time())
        after = "1" if form == "seconds" else formatdate(time.time() + 2, usegmt=True)
        return len(times) == 1 and (429, {"error": "busy"}, {"Retry-After": after})

    failing(server, busy)
    assert times[1] - times[0] >= 1


def test_a_restarting_server_is_waited_for(server, monkeypatch):
    def restart(state):
        if state.attempt_number == 4:
            server.__enter__()
        return 0

    monkeypatch.setattr("explore.models.served.client._backoff", restart)
    expected = score(server)[1]
    assert score(server, before=server.__exit__)[1] == expected


def test_flat_scores_are_seen_among_few_options_too(server):
    few = [Prompt("A story.", f"Why {n}?", ("x", "y", "z")) for n in range(4)]
    offered = altering(server, lambda top: top.update({f"token_id:{ord(each)}": -2.0 for each in "abc"}))
    with pytest.raises(ModelError, match="the same score"):
        score(server, few, before=lambda: setattr(server, "fault", offered))
    server.fault = lambda body: False
    everything = altering(server, lambda top: top.update(dict.fromkeys(top, -4.0)))
    with pytest.raises(ModelError, match="the same score"):
        score(server, few[:1], before=lambda: setattr(server, "fault", everything))


def test_a_drifting_score_is_stored_once_and_a_tie_goes_to_the_first(server, tmp_path):
    async def ask():
        async with open_model(ModelSettings(model=server.url)) as model:
            with open_replies(tmp_path / "replies.jsonl") as replies:
                cached = CachedModel(model, replies)
                return await asyncio.gather(cached.score(PROMPTS), cached.score(PROMPTS))

    add_drift(server, 0.03)
    first, overlapping = asyncio.run(ask())
    assert first == overlapping == asyncio.run(ask())[0]
    assert Score((-2.0, -1.0, -1.0)).choice == 1
