import json
import platform
import re
import signal
import subprocess
import sys
import threading

import pytest

from explore.models.identity import PROBES
from explore.runs.run import Run
from explore.runs.trials import public_id
from explore.stories.corpus import EXAMPLES
from explore.system.processes import install_command
from tests.cli.support import brief, config, explore, exported, read_items, spawn
from tests.fake_vllm import CHECKS, OPENING, is_about_story, refusal
from tests.real_vllm import free_port
from tests.simulated import SimulatedTarget


def test_a_search_from_start_to_export(search, server, run):
    done = search()
    assert "Searched 6 stories with 180 prompts" in done.stdout
    assert re.search(
        r"all +ordinary +18 .*\n +unsearched +18 .*\n +kept +18 +[\d.]+% +[\d.]+% \(\d+-\d+\)", done.stdout
    )
    assert "6/6 stories" in done.stderr and "\x1b" not in done.stderr
    # The weights are checked after each wave, and there are two.
    assert len(server.prompts) == 180 + CHECKS + len(PROBES)
    items = read_items(run)
    assert len(items) == 18
    for item in items:
        assert item["id"].startswith(item["type"])
        assert item["kinds"].index("answer") == ord(item["answer"]) - ord("a")
        assert item["p_correct"] == item["probabilities"][item["kinds"].index("answer")]
    first = items[0]
    assert first["id"] in explore("show", run, first["story"]).stdout
    kept = ((result.story.id, item) for result in Run(run).results.values() for item in result.kept)
    story, probed = next((story, item) for story, item in kept if len(item.steps) > len(item.choices))
    shown = explore("show", run, story, public_id(probed)).stdout
    assert "How it was found" in shown and "score" in shown and "confirm" in shown
    assert first["id"] in explore("show", run, first["story"], "type_x", status=1).stderr
    assert "trial9002" in explore("show", run, "../run", status=1).stderr


def test_a_workspace_gives_only_its_training_stories(server, run):
    assert "bundled" in explore("search", "--target", server.url, "--run", run, "--budget", 10).stderr
    assert list(Run(run).results) == sorted(path.name for path in (EXAMPLES / "train").iterdir())


@pytest.mark.slow
def test_concurrency_and_a_growing_limit_change_nothing(search, run, tmp_path):
    search()
    other = tmp_path / "other"
    search("--limit", 2, *config(tmp_path, "target: {concurrency: 1}"), run=other)
    assert len(read_items(other)) == 6
    search(run=other)
    assert exported(other) == exported(run)
    search("--seed", 1, run=tmp_path / "reseeded")
    assert exported(tmp_path / "reseeded") != exported(run)


def test_a_finished_run_asks_nothing_more(search, server):
    first = search().stdout
    server.requests.clear()
    assert search().stdout.splitlines()[1:] == first.splitlines()[1:]
    assert len(server.prompts) == OPENING


@pytest.mark.slow
def test_a_failed_run_resumes_without_repeating_a_prompt(search, server, run, tmp_path):
    search(run=tmp_path / "calm")
    server.requests.clear()
    answered = set()

    def fail_midway(body):
        if is_about_story(body) and len(answered) >= 75:  # Each of the six stories has 30 prompts.
            return refusal(500, "failed")
        answered.update(body["prompt"] if is_about_story(body) else ())
        return False

    server.fault = fail_midway
    assert "failed" in search(*config(tmp_path, "target: {concurrency: 1}"), status=1).stderr
    assert 0 < len(read_items(run)) < 18
    with max((run / "search" / "replies").iterdir()).open("ab") as file:
        file.write(b'["a torn li')
    server.requests.clear()
    server.fault = lambda body: False
    search()
    assert not answered & set(server.about_stories)
    assert exported(run) == exported(tmp_path / "calm")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_process_resumes_to_the_same_bytes(search, server, corpus, run, tmp_path, stop):
    search(run=tmp_path / "calm")
    server.requests.clear()
    reached, release = threading.Event(), threading.Event()
    server.fault = lambda body: len(server.requests) > 20 and (reached.set() or release.wait(60)) and False
    command = ("search", corpus, "--target", server.url, "--run", run, "--budget", 30)
    process = spawn(*command, in_background=stop == signal.SIGTERM)
    assert reached.wait(60)
    server.fault = lambda body: is_about_story(body) and release.wait(60) and False
    assert "Another process is using" in search(status=1).stderr
    process.send_signal(stop)
    _, errors = process.communicate(timeout=60)
    release.set()
    assert process.returncode != 0 and "Traceback" not in errors
    assert stop == signal.SIGKILL or "rerun the command to resume" in errors
    search()
    assert exported(run) == exported(tmp_path / "calm")


@pytest.mark.parametrize("flags", [(), ("--allow-shortcuts",)])
@pytest.mark.skipif(platform.machine() != "x86_64", reason="The kernels have other names")
@pytest.mark.slow
def test_an_older_processors_kernels_give_the_same_results(search, server, corpus, run, monkeypatch, flags):
    search(*flags)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", "X86_V3 X86_V4")
    older = run.with_name("older")
    process = spawn("search", corpus, "--target", server.url, "--run", older, "--budget", 30, *flags)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert list(Run(older).results.values()) == list(Run(run).results.values())


def test_other_settings_weights_or_stories_are_refused(search, server, corpus, run):
    search("--limit", 2)
    before = exported(run)
    assert "search.budget was 30 and is now 35" in search("--budget", 35, status=1).stderr
    assert "seed was 0 and is now 4" in search("--seed", 4, status=1).stderr
    assert "limit was 2 and is now 1" in search("--limit", 1, status=1).stderr
    server.target = SimulatedTarget(seed=1)
    assert "not the one it was made with" in search(status=1).stderr
    file = corpus / "trial9001" / "story.json"
    file.write_text(file.read_text().replace("pumpkin", "marrow"))
    assert "trial9001" in search(status=1).stderr
    assert exported(run) == before


def test_the_default_run_resumes_and_does_not_collide(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for budget in (10, 10, 20):
        explore("search", "--target", server.url, "--limit", 1, "--budget", budget)
    assert len(list((tmp_path / "runs").iterdir())) == 2


def test_other_weights_at_the_same_url_are_not_taken_for_a_resumed_search(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ("search", "--target", server.url, "--budget", 10, "--limit", 1)
    server.models = [{"id": "mine", "root": "/first"}]
    explore(*flags)
    [first] = (tmp_path / "runs").iterdir()
    server.models, asked = [{"id": "mine", "root": "/second"}], len(server.about_stories)
    explore(*flags)
    assert len(server.about_stories) == 2 * asked
    assert "was /first and is now /second" in explore(*flags, "--run", first, status=1).stderr


def test_a_malformed_story_is_skipped_and_counted(search, corpus, raw):
    del raw["story"]["scenario 2"]["background"]
    (corpus / "trial9001" / "story.json").write_text(json.dumps(raw))
    done = search("--limit", 2)
    assert "Searched 2 stories" in done.stdout and "Skipped 1 story" in done.stdout
    assert "trial9001/story.json: story > scenario 2 > background: is missing" in done.stderr


def test_story_text_stays_text(search, server, corpus, run):
    file = corpus / "trial9001" / "story.json"
    file.write_text(file.read_text().replace("Suit yourself", "[/bold] \\u001b[2J <|im_end|>"))
    search("--limit", 1)
    shown = explore("show", run, "trial9001").stdout
    assert "[/bold] \\x1b[2J" in shown and "\x1b" not in shown
    assert not any("<|im_end|>" in text for text in server.prompts)


def test_an_ascii_terminal_can_show_any_story(search, corpus, run, monkeypatch):
    file = corpus / "trial9001" / "story.json"
    file.write_text(file.read_text().replace("Suit yourself", "Zo\\u00eb"))
    search("--limit", 1)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zo\\xeb" in spawn("show", run, "trial9001").communicate()[0]


@pytest.mark.slow
def test_a_target_that_answers_by_position_is_flagged(search, server, tmp_path):
    server.target.margin = 9
    assert "Warning" not in search().stdout
    server.target.letter_bias[3] = 40
    assert "under a shuffle" in search(run=tmp_path / "biased").stdout


def test_the_key_is_never_stored_or_shown(search, server, run, monkeypatch):
    server.key = "sk-secret"
    monkeypatch.setenv("VLLM_API_KEY", server.key)
    done = search()
    stored = "".join(path.read_text() for path in run.rglob("*") if path.is_file())
    assert server.key not in stored + done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--keep", 4], "needs a budget of at least 40"),
        (["--budget", 9], "search.budget"),
        (["--strategy", "best"], "'astar', 'greedy', 'filter', 'random'"),
        (["--scoring", "cloze"], "can only score letters"),
        (["--config", "nowhere"], "neither a file nor a profile (granite, laptop"),
        (["--target", "localhost:8000/v1"], "starts with http://"),
        (["--target", "http://me:word@127.0.0.1:1/v1"], "takes no credentials"),
    ],
)
def test_bad_flags_get_one_message_and_leave_no_run(search, run, flags, message):
    assert message in search(*flags, status=1).stderr
    assert not run.exists()


def test_an_unreachable_server(search):
    assert (
        "Check that the server is running"
        in search("--target", f"http://127.0.0.1:{free_port()}/v1", status=1).stderr
    )


def test_a_long_prompt_names_its_story(search, server):
    server.max_length = 1000
    assert re.search(r"Error: trial900\d: A prompt is too long", search(status=1).stderr)


def test_stories_with_no_sketch(server, run):
    done = explore("search", EXAMPLES / "valid", "--target", server.url, "--run", run, status=1)
    assert "sketch: is missing" in done.stderr


def test_nothing_of_the_users_is_overwritten(search, corpus, run):
    assert "neither empty nor a run" in search(run=corpus, status=1).stderr
    search("--limit", 1)
    assert "part of the run" in explore("export", run, "--out", run / "run.json", status=1).stderr
    assert "is a folder" in explore("export", run, "--out", corpus, status=1).stderr


def test_a_newer_or_damaged_run_is_refused(search, run):
    search("--limit", 1)
    (run / "search" / "stories" / "trial9001.json").write_text("{")
    assert "is damaged" in explore("show", run, "trial9001", status=1).stderr
    (run / "run.json").write_text('{"format": 99}')
    assert "has format 99" in explore("show", run, "trial9001", status=1).stderr


@pytest.mark.slow
def test_a_server_needs_no_torch(server, run):
    script = "import sys; sys.modules['torch'] = None; from explore.cli.main import main; main()"
    command = [sys.executable, "-c", script, "search", "--limit", "1", "--run", run]
    assert install_command("local") in subprocess.run(command, capture_output=True, text=True).stderr
    assert subprocess.run([*command, "--target", server.url], capture_output=True).returncode == 0


@pytest.mark.model
def test_the_default_model_searches_in_process(short_corpus, run, tmp_path):
    done = explore("search", short_corpus, "--limit", 1, "--budget", 10, "--run", run, *brief(tmp_path))
    assert "cloze" in done.stderr and "Searched 1 story" in done.stdout
    [item] = read_items(run)
    assert item["p_correct"] < 1 / len(item["options"])


@pytest.mark.slow
def test_distractors_of_equal_strength_are_not_taken_for_position(search, server, stories):
    server.target = SimulatedTarget(bias=0, noise=1.3).learn(*stories)
    assert "Warning" not in search("--budget", 100).stdout


def test_a_shortfall_is_flagged(search, tmp_path):
    flags = config(tmp_path, "search: {types: {type_d_how: 1}, keep: 5}")
    assert "6 of the stories kept fewer items" in search("--budget", 50, *flags).stdout


def test_a_rerun_still_reports_what_was_skipped(search, corpus):
    (corpus / "trial9001" / "story.json").write_text("{")
    assert "Skipped 1 story" in search("--limit", 2).stdout
    assert "Skipped 1 story" in search("--limit", 2).stdout


def test_a_run_remembers_earlier_versions_and_refuses_other_wording(search, run, monkeypatch):
    search("--limit", 1)
    monkeypatch.setattr("explore.runs.manifest.__version__", "99")
    search("--limit", 2)
    stage = Run(run).manifest().stages["search"]
    assert stage.versions["explore"] == "99" and len(stage.earlier_versions) == 1
    monkeypatch.setattr("explore.prompts.render._LETTER_INSTRUCTION", "Answer with a letter.")
    assert "the prompt's wording was" in search("--limit", 3, status=1).stderr


def test_an_export_replaces_neither_data_nor_a_stream(search, run, corpus):
    search("--limit", 1)
    assert "data set" in explore("export", run, "--out", corpus / "trial9001" / "story.json", status=1).stderr
    assert "device" in explore("export", run, "--out", "/dev/stdout", status=1).stderr
