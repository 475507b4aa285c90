"""The commands against SIMULATED chat servers, their dry runs, and the cap on tokens."""

import json
import re

import pytest

from explore.prompts.render import CHARACTERS_IN_A_TOKEN
from explore.runs.reply_cache import usage_in
from explore.runs.run import Run
from explore.stories.corpus import EXAMPLES
from tests.cli.support import config, explore, exported
from tests.fake_chat import FakeChat
from tests.fake_vllm import refusal

pytestmark = pytest.mark.slow


def said(result):
    return " ".join((result.stdout + result.stderr).split())


def row(result, step):
    [line] = (line for line in result.stdout.splitlines() if step in line)
    return [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", line)[-4:]]


def test_probes_shrink_and_the_report_counts_the_bounds(server, search, run):
    with FakeChat(server, "Ollama") as fake:
        search("--target", fake.url, "--strategy", "greedy", "--allow-shortcuts", "--limit", 1)
    sizes = [
        len(re.findall(r"\n[a-z]\. ", each["messages"][-1]["content"]))
        for each in fake.requests
        if "logprobs" in each
    ]
    assert max(sizes) == 20
    [result] = Run(run).results.values()
    assert f"In {result.inexact['bounded']} of 30 prompts" in said(explore("report", run))
    assert (
        json.loads((run / "run.json").read_text())["stages"]["search"]["model"]["route"]["top_logprobs"] == 20
    )


def test_a_search_from_written_letters_keeps_its_budget_and_its_route(server, search, run):
    with FakeChat(server, "LM Studio") as fake:
        assert "In 60 of 60 prompts (100%), the server gave one written" in said(
            search("--target", fake.url, "--limit", 2)
        )
    assert len([each for each in fake.about_stories if each["max_tokens"] > 1]) <= 60
    for item in (item for result in Run(run).results.values() for item in result.kept):
        assert item.p_correct == item.accuracy
    with FakeChat(server, "llama.cpp") as better:
        search("--target", better.url, "--limit", 3)
    assert not any("logprobs" in each for each in better.requests)


def test_a_run_from_vllm_does_not_go_on_by_chat(server, search):
    search("--limit", 1)
    with FakeChat(server) as fake:
        assert "route was completions" in said(search("--target", fake.url, "--limit", 2, status=1))


@pytest.mark.parametrize("kind", ["OpenAI", "OpenAI reasoning"])
def test_a_judge_rules_alike_by_any_route(search, judge, judge_server, tmp_path, kind):
    def statuses(run):
        return [(each.status, each.rationale) for story in Run(run).judgements() for each in story.verdicts]

    for name in ("exact", "chat"):
        search(run=tmp_path / name)
    judge("--limit", 1, run=tmp_path / "exact")
    with FakeChat(judge_server, kind) as fake:
        assert "The judge passed" in said(judge("--judge", fake.url, "--limit", 1, run=tmp_path / "chat"))
    assert statuses(tmp_path / "chat") == statuses(tmp_path / "exact") != []


@pytest.mark.parametrize("kind", ["TGI", "OpenAI reasoning"])
def test_answers_are_the_same_by_any_route(server, tmp_path, kind):
    def infer(url, name):
        out = tmp_path / f"{name}.json"
        result = explore(
            "infer", EXAMPLES, "--limit", 1, "--model", url, "--out", out, "--run", tmp_path / name
        )
        return out.read_text(), " prompts (" in said(result)

    with FakeChat(server, kind) as fake:
        assert infer(fake.url, "chat") == (infer(server.url, "exact")[0], True)


def test_doctor_says_in_a_line_what_a_url_supports(server):
    with FakeChat(server, "Ollama") as fake:
        assert explore("doctor", fake.url).stdout == (
            f"ok      server: {fake.url} serves served:latest: chat with the top 20 log-probabilities, "
            "no answer prefix, structured output, cut prompts are caught\n"
        )
    assert "(ids, structured_outputs)" in explore("doctor", server.url).stdout
    assert explore("doctor", fake.url, status=1).stdout.startswith("failed  server: No usable answer")


def test_dry_runs_send_nothing_and_come_near_the_cost(server, search, judge, judge_server, run):
    prompts, sent, _, _ = row(search("--dry-run"), "Searching")
    assert not server.requests and not run.exists()
    search()
    # To the simulated servers, a token is a character.
    assert (prompts, sent * CHARACTERS_IN_A_TOKEN) == pytest.approx(usage_in(run / "search"), rel=0.15)
    assert row(search("--dry-run"), "Searching 0 of") == [0, 0, 0, 0]

    plan = judge("--dry-run")
    assert not judge_server.requests and not (run / "judge").exists()
    prompts, sent, _, _ = map(sum, zip(row(plan, "Planted"), row(plan, "Judging"), strict=True))
    judge()
    assert (prompts, sent * CHARACTERS_IN_A_TOKEN) == pytest.approx(usage_in(run / "judge"), rel=0.25)


def test_a_searchs_dry_run_refuses_and_counts_as_the_command_does(search, run):
    planned = row(search("--strategy", "random", "--limit", 2, "--dry-run"), "Searching")[0]
    search("--strategy", "random", "--limit", 2)
    assert planned == usage_in(run / "search")[0]
    assert "search.strategy was" in said(search("--dry-run", status=1))
    assert "needs a judged run" in said(search("--dry-run", "--after", run, run=run / "next", status=1))


def test_a_judges_dry_run_refuses_and_counts_as_the_command_does(search, judge):
    search()
    whole = row(judge("--dry-run"), "Judging")
    judge("--judge", "none")
    assert row(judge("--dry-run"), "Judging") == whole
    judge("--limit", 1)
    assert "judge.planted was" in said(judge("--dry-run", "--planted", 9, status=1))
    assert "Judging" in said(judge("--dry-run", "--planted", 9, "--afresh"))


@pytest.mark.parametrize("stage", ["search", "judge"])
def test_a_token_limit_stops_in_time_loses_nothing_and_changes_no_item(search, judge, run, tmp_path, stage):
    whole, command = tmp_path / "whole", {"search": search, "judge": judge}[stage]
    if stage == "judge":
        search(), search(run=whole)
    command(run=whole)
    total, spent = usage_in(whole / stage)[1], 0
    for _ in range(2):
        result = command("--token-limit", limit := total * 2 // 5, status=4)
        now = usage_in(run / stage)[1]
        assert 0.95 * limit < now - spent <= limit and f"Stopped after {now - spent:,} tokens" in said(result)
        spent = now
    command("--token-limit", limit)
    assert exported(run) == exported(whole) and not list(run.glob("doubted*"))


def test_a_limit_too_small_for_a_prompt_or_one_that_cannot_be_kept_says_so(search, tmp_path):
    assert "Raise --token-limit" in said(search("--token-limit", 10, status=4))
    assert "one process's tokens" in said(search("--token-limit", 10, "--executor", "ray", status=1))
    assert "no token_limit" in said(
        explore("play", "--run", tmp_path / "game", *config(tmp_path, "token_limit: 5"), status=1)
    )


def test_a_token_limit_leaves_room_for_thoughts(server, search, run, tmp_path):
    with FakeChat(server, "OpenAI reasoning", thought=1) as fake:
        fake.fault = lambda body: (len(fake.about_stories) > 4 and setattr(fake, "thought", 4000)) or False
        flags = config(tmp_path, "target: {thinks: true, concurrency: 32}")
        search("--target", fake.url, "--token-limit", 100_000, *flags, status=4)
    assert 80_000 < usage_in(run / "search")[1] <= 100_000


def test_replies_that_came_before_a_failure_are_not_paid_for_again(server, tmp_path):
    with FakeChat(server) as fake:
        fake.fault = lambda body: len(fake.about_stories) == 40 and refusal(402, "No credit.")
        command = ("infer", EXAMPLES, "--limit", 1, "--model", fake.url, "--out", tmp_path / "out.json")
        explore(*command, "--run", tmp_path / "run", status=1)
    assert usage_in(tmp_path / "run")[0] > 30


def test_an_audit_says_when_its_scores_are_not_exact(server, search, run):
    search("--limit", 1)
    with FakeChat(server, "LM Studio") as fake:
        assert "the server gave one written" in said(explore("audit", run, "--second", fake.url))
