import asyncio
import socket
import time
from contextlib import ExitStack

import pytest

from explore.core.errors import ModelError, WeightsChangedError
from explore.models.backends import open_model, resolve_model
from explore.prompts.render import GenerationRequest, Prompt
from explore.settings.schema import ModelSettings
from tests.fake_vllm import FakeVllm, add_drift, parse, refusal
from tests.simulated import SimulatedTarget


@pytest.fixture
def servers(server):
    with ExitStack() as stack:
        yield [server, *(stack.enter_context(FakeVllm(server.target)) for _ in range(2))]


def using(servers, steps, **settings):
    async def run():
        urls = ", ".join(each.url for each in servers)
        async with open_model(await resolve_model(ModelSettings(model=urls, **settings))) as model:
            return await steps(model)

    return asyncio.run(run())


async def ask(model, stories=range(12), at_once=12):
    """Three requests about each story."""
    waiting, scores = iter(stories), {}

    async def work():
        for story in waiting:
            for turn in range(3):
                [score] = await model.score([Prompt(f"Story {story}.", f"Why {turn}?", ("x", "y"))])
                scores[story, turn] = score.logprobs

    await asyncio.gather(*(work() for _ in range(at_once)))
    return scores


def stories_at(server):
    return {parse(text).context for text in server.prompts if "Story" in text}


def test_a_replica_that_answers_alike_from_another_path_is_refused(servers):
    servers[1].models[0]["root"] = "lightly-tuned"
    with pytest.raises(WeightsChangedError, match="from the same path"):
        using(servers, ask)


@pytest.mark.parametrize("at_once", [1, 12])
def test_stories_are_shared_out_evenly_and_stay(servers, at_once):
    scores = using(servers, lambda model: ask(model, at_once=at_once))
    assert [len(stories_at(each)) for each in servers] == [4, 4, 4]
    assert scores == using(servers[:1], ask)


def test_a_slow_replica_gets_fewer(servers):
    servers[0].fault = lambda body: "Story" in body["prompt"][0] and time.sleep(0.3) is not None
    using(servers, lambda model: ask(model, range(60), at_once=6))
    assert len(stories_at(servers[0])) < 12


def test_questions_with_no_story_are_spread(servers):
    async def steps(model):
        await asyncio.gather(*(model.score([Prompt("", f"Story {n}?", ("x", "y"))]) for n in range(6)))

    using(servers, steps)
    assert all(map(stories_at, servers))


@pytest.mark.parametrize("death", ["gone", "500", "hangs"])
@pytest.mark.slow
def test_a_dead_replicas_stories_move_on_and_it_is_used_again_once_back(servers, death, monkeypatch, caplog):
    expected, victim = using(servers, ask), servers[1]

    async def steps(model):
        await ask(model)
        if death == "gone":
            victim.__exit__()
        victim.fault = lambda body: time.sleep(6) if death == "hangs" else refusal(500, "engine dead")
        assert await ask(model) == expected
        await model.check()
        if death == "gone":
            victim.__enter__()
        victim.fault, victim.requests = lambda body: False, []
        monkeypatch.setattr("explore.models.served.replicas._REVIVE_AFTER_SECONDS", 0)
        await model.check()
        await ask(model, range(12, 24))

    using(servers, steps, timeout=3, retries=1000)
    assert stories_at(victim) and stories_at(victim).isdisjoint(f"Story {n}." for n in range(12))


def test_one_that_is_down_at_the_start_is_left_out_but_may_not_return_with_other_weights(servers):
    async def steps(model):
        assert len(await ask(model)) == 36
        servers[0].target = SimulatedTarget(seed=9)
        servers[0].__enter__()
        for other in servers[1:]:
            other.__exit__()
        await ask(model)

    servers[0].__exit__()
    with pytest.raises(ModelError, match="must serve the same weights"):
        using(servers, steps)
    assert not stories_at(servers[0])


def test_one_that_hangs_at_the_start_does_not_hold_up_the_rest(servers, monkeypatch):
    monkeypatch.setattr("explore.models.served.replicas._GREETING_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers[0].url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        assert len(using(servers, ask)) == 36


def test_with_all_dead_the_cause_is_given(servers):
    async def steps(model):
        for each in servers:
            each.fault = lambda body: refusal(500, "engine dead")
        await ask(model)

    with pytest.raises(ModelError, match="engine dead"):
        using(servers, steps)


def test_replicas_must_be_alike(servers):
    servers[2].target = SimulatedTarget(seed=9)
    with pytest.raises(ModelError, match="must serve the same weights"):
        using(servers, ask)


def test_a_check_allows_for_drift_but_not_for_other_weights(servers):
    async def steps(model):
        for _ in range(10):
            await model.check()
        servers[2].target = SimulatedTarget(seed=9)
        with pytest.raises(WeightsChangedError, match=str(servers[2].port)):
            await model.check()

    add_drift(servers[0], 0.05)
    using(servers, steps)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0.15, 0.3])
def test_checks_tell_drift_that_starts_later_from_other_weights(server, size):
    async def steps(model):
        add_drift(server, size)
        for _ in range(100):
            await model.check()
        server.target = SimulatedTarget(seed=9)
        add_drift(server, size)
        with pytest.raises(WeightsChangedError):
            await model.check()

    using([server], steps)


def test_replies_without_usage_are_counted_by_the_tokenizer(server):
    async def steps(model):
        [score] = await model.score([Prompt("Story.", "Why?", ("x", "y"))])
        [written] = await model.generate([GenerationRequest("Story.", "Why?", 9)])
        return score.tokens, written.tokens

    def without_usage(body):
        status, reply, headers = server.complete(body)
        return status, reply | {"usage": None}, headers

    server.fault = without_usage
    assert using([server], steps) == (len(server.prompts[-2]), len(server.prompts[-1] + "Hello."))
