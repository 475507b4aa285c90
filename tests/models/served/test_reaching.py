"""Which model a URL means, and the key, the proxy and the rate limit on the way to it."""

import asyncio
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from explore.core.errors import ModelError
from explore.models.identity import Provenance
from explore.models.served.client import key_variable, proxy_for
from explore.prompts.render import Prompt
from explore.settings.schema import ModelSettings
from tests.fake_chat import FakeChat
from tests.fake_vllm import refusal
from tests.loopback import Loopback
from tests.models.served.test_vllm import failing, score
from tests.simulated import SimulatedTarget


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def chat(server):
    with FakeChat(server, "Ollama") as fake:
        yield fake


def at(url):
    return SimpleNamespace(url=url)


class Proxy(Loopback):
    """Hands every request to one fake, whatever host it names."""

    def __init__(self, behind):
        self.behind, self.seen = behind, []

    def answer(self, path, body, headers):
        self.seen.append((path, headers["Proxy-Authorization"]))
        return self.behind.answer(urlsplit(path).path, body, headers)


def test_a_url_names_one_of_several_models(chat):
    chat.models = [{"id": "small:latest"}, {"id": "large:8b"}]
    with pytest.raises(ModelError, match=r"serves 2 models. End its URL with #NAME.*small:latest, large:8b"):
        score(chat)
    for named, sent in (("small", "small:latest"), ("large:8b", "large:8b")):
        score(at(f"{chat.url}#{named}"))
        assert chat.requests[-1]["model"] == sent
    with pytest.raises(ModelError, match="Keep one of them"):
        score(at(f"{chat.url}#small"), served_name="large:8b")
    chat.models = None
    with pytest.raises(ModelError, match="has no model"):
        score(chat)


def test_a_server_with_no_list_needs_a_name(chat):
    answer = chat.answer
    with Proxy(
        SimpleNamespace(answer=lambda path, *rest: answer(path.replace("models", "x"), *rest))
    ) as unlisted:
        with pytest.raises(ModelError, match="end it with #NAME"):
            score(unlisted)
        assert score(at(f"{unlisted.url}#mine"))[0].identity.name == "mine"


def test_a_list_that_refuses_the_key_leaves_it_to_chat(chat, monkeypatch):
    def answer(path, *rest):
        return refusal(401, "x-api-key is required") if "models" in path else chat.answer(path, *rest)

    chat.key = "good"
    with Proxy(SimpleNamespace(answer=answer)) as service:
        monkeypatch.setenv("VLLM_API_KEY", "good")
        assert score(at(f"{service.url}#mine"))[0].identity.name == "mine"
        monkeypatch.setenv("VLLM_API_KEY", "bad")
        with pytest.raises(ModelError, match="refused the API key"):
            score(at(f"{service.url}#mine"))


def test_an_unlisted_name_is_used_only_where_the_server_tells_names_apart(chat):
    with pytest.raises(ModelError, match="no model named 'mine'"):
        score(at(f"{chat.url}#mine"))
    chat.fault = lambda body: body["model"] != "mine" and refusal(404, "DeploymentNotFound")
    assert score(at(f"{chat.url}#mine"))[0].identity.name == "mine"
    with pytest.raises(ModelError, match="no model named 'other'"):
        score(at(f"{chat.url}#other"))


def test_a_spent_quota_stops_at_once(chat):
    chat.fault = lambda body: (429, {"error": {"message": "Pay.", "code": "insufficient_quota"}}, {})
    with pytest.raises(ModelError, match="no credit left"):
        score(chat)
    assert len(chat.requests) == 1


@pytest.mark.parametrize("parent", [None, "served"])
@pytest.mark.parametrize("is_first", [False, True])
def test_an_adapter_under_its_bases_root_is_never_picked_or_passed_over(server, parent, is_first):
    server.models.insert(0 if is_first else 1, {"id": "tuned", "root": "weights", "parent": parent})
    targets = {"served": server.target, "tuned": SimulatedTarget(seed=1)}
    server.fault = lambda body: setattr(server, "target", targets[body["model"]]) or False
    with pytest.raises(ModelError, match="serves 2 models"):
        score(server)


def test_an_adapter_too_light_to_move_the_probes_is_not_passed_over(server):
    server.models.append({"id": "light", "root": "weights"})
    with pytest.raises(ModelError, match=r"#NAME, or set served_name to one of: served, light\."):
        score(server)
    assert score(server, served_name="light")[0].identity.name == "light"


def test_only_our_own_note_shows_that_two_paths_hold_one_model(server, tmp_path):
    def identity_at(name):
        server.models[0]["root"] = f"{tmp_path}/{name}"
        return score(server)[0].identity

    assert identity_at("base").matches(identity_at("base/"))
    assert not identity_at("base").matches(identity_at("tuned"))
    for name in ("tuned", "moved"):
        Provenance("base", "one hash", "letter", "", {}).save(tmp_path / name)
    assert identity_at("tuned").matches(identity_at("moved"))


def test_a_served_fine_tune_gets_another_scoring_only_on_request(search, server, tmp_path):
    Provenance("base", "hash", "cloze", "", {}).save(tuned := tmp_path / "tuned")
    server.models[0]["root"] = str(tuned)
    assert "--scoring letter" in " ".join(search("--limit", 1, status=1).stderr.split())
    assert not server.about_stories
    search("--limit", 1, "--scoring", "letter")
    assert server.about_stories


def test_a_run_does_not_go_on_with_a_model_from_another_path(search, judge, server):
    search("--limit", 1)
    server.models[0]["root"], asked = "lightly-tuned", len(server.about_stories)
    for refused in (search("--limit", 2, status=1), judge(status=1)):
        assert "path on its server was weights and is now lightly-tuned" in " ".join(refused.stderr.split())
    assert len(server.about_stories) == asked


@pytest.mark.parametrize(
    ("url", "given", "variable"),
    [
        ("https://api.openai.com/v1", {}, "OPENAI_API_KEY"),
        ("https://api.openai.com/v1", {"api_key_env": "MINE"}, "MINE"),
        ("https://api.together.ai/v1", {}, "TOGETHER_API_KEY"),
        ("http://api.openai.com/v1", {}, "VLLM_API_KEY"),
        ("https://api.openai.com.example/v1", {}, "VLLM_API_KEY"),
    ],
)
def test_a_services_key_goes_to_that_service_alone(url, given, variable):
    assert key_variable(url, ModelSettings(**given)) == variable


def test_requests_go_through_the_proxy_with_its_login_and_our_key(chat, monkeypatch):
    expected, chat.key = score(chat)[1], "sk-secret"
    monkeypatch.setenv("VLLM_API_KEY", chat.key)
    with Proxy(chat) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:hidden@127.0.0.1:{proxy.port}")
        assert score(at("http://model.invalid/v1"))[1] == expected
        assert proxy.seen[0] == ("http://model.invalid/v1/models", "Basic bWU6aGlkZGVu")
    with pytest.raises(ModelError, match=r"went through http://\*\*\*@127.*NO_PROXY") as error:
        score(at("http://model.invalid/v1"))
    assert "hidden" not in str(error.value)


def test_https_asks_its_own_proxy_for_a_tunnel(monkeypatch):
    async def refuse(reader, writer):
        seen.append(await reader.readline())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def ask():
        async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
            monkeypatch.setenv("https_proxy", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
            await asyncio.to_thread(score, at("https://model.invalid/v1"), retries=0)

    seen = []
    with pytest.raises(ModelError, match="403"):
        asyncio.run(ask())
    assert seen == [b"CONNECT model.invalid:443 HTTP/1.1\r\n"]


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        *(
            (each, True)
            for each in ("127.0.0.1:80", "localhost", "[::1]", "a.lab.invalid:80", "192.0.2.7:80")
        ),
        *((each, False) for each in ("notlab.invalid", "198.51.100.7")),
    ],
)
def test_this_machine_and_no_proxys_hosts_are_asked_directly(monkeypatch, host, is_direct):
    monkeypatch.setenv("HTTP_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", ".lab.invalid, 192.0.2.0/24")
    assert proxy_for(f"http://{host}/v1") == (None if is_direct else "http://proxy.invalid:3128")


def test_retry_after_holds_back_the_other_requests_too(chat):
    def busy(body):
        times.append(time.monotonic())
        return len(times) == 1 and (429, {"error": "slow down"}, {"Retry-After": "1"})

    times = []
    failing(chat, busy)
    assert min(times[1:]) - times[0] >= 1


def test_a_rate_limit_uses_up_no_retries_while_others_get_through(chat):
    def every_other(body):
        sent.append(body)
        return len(sent) % 2 == 0 and (429, {"error": "slow down"}, {})

    sent, prompts = [], [Prompt("A story.", f"Why {n}?", ("x", "y")) for n in range(32)]
    assert len(failing(chat, every_other, prompts=prompts, retries=2)) == 32
