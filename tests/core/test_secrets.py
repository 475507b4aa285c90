import json

import pytest

from explore.core.secrets import is_secret, masked_words, without_logins
from explore.runs.run import Run
from tests.cli.support import config, explore


@pytest.mark.parametrize(
    ("words", "masked"),
    [
        ("--api-key one two --port 1", "--api-key *** *** --port 1"),
        ("--api_key=one --hf-token two", "--api_key=*** --hf-token ***"),
        ("env HF_TOKEN=one vllm serve", "env HF_TOKEN=*** vllm serve"),
        ("--tokenizer mine --max-num-batched-tokens 9", "--tokenizer mine --max-num-batched-tokens 9"),
        ("--otlp http://me:p@ss@host/a?key=one", "--otlp http://***@host/a?***"),
    ],
)
def test_command_lines(words, masked):
    assert masked_words(words.split()) == masked.split()


def test_what_is_no_secret_stays():
    assert not any(map(is_secret, ("api_key_env", "max_tokens", "tokenized_path", "add_special_tokens")))
    assert without_logins(urls := "http://a:1/v1,http://b:2/v1") == urls


@pytest.mark.slow
def test_none_reaches_a_run_a_log_or_an_export(search, server, run, tmp_path):
    server.key, script = "not-a-real-key", tmp_path / "train.sh"
    script.write_text('env; cat "$1"; echo "the trainer has ${HF_TOKEN:0:10}"; exit 1')
    flags = config(
        tmp_path,
        "target: {serve_arguments: [--api-key, not-a-real-key]}\n"
        "serve: {environment: {HF_TOKEN: not-a-real-token, ANY: not-a-real-thing, THREADS: 4}}\n"
        "judge: {model: 'http://me:not-a-real-password@127.0.0.1:1/v1?key=not-a-real-key'}\n"
        "train: {model: HuggingFaceTB/SmolLM2-135M-Instruct, arguments: {hf_hub_token: not-a-real-token}}",
    )
    done = [search("--limit", 1, *flags), explore("judge", run, *flags, status=1)]
    done += [
        explore("judge", run, "--judge", "none"),
        explore("train", run, "--script", script, *flags, status=1),
    ]
    done += [explore("serve", "target", "--model", "any", "--dry-run", *flags)]
    done += [explore("export", run, "--format", "hf", "--out", run / "hf")]
    done += [explore("report", run, "--json", "--html", run / "report.html")]
    assert "the trainer has not-a-real\n" in (run / "train" / "log.txt").read_text()
    assert '--api-key "$VLLM_API_KEY"' in done[4].stdout
    assert not [each.args for each in done if "not-a-real-" in each.stdout + each.stderr]
    assert not [file for file in run.rglob("*") if file.is_file() and b"not-a-real-" in file.read_bytes()]
    assert Run(run).search_settings()["serve"]["environment"]["THREADS"] == "4"


@pytest.mark.slow
def test_a_run_that_recorded_one_loses_it_at_its_next_start(search, run):
    search("--limit", 1)
    stored = json.loads((run / "run.json").read_text())
    stored["stages"]["search"]["settings"]["serve"]["environment"] = {"HF_TOKEN": "not-a-real-token"}
    (run / "run.json").write_text(json.dumps(stored))
    explore("judge", run, "--judge", "none")
    assert "not-a-real" not in (run / "run.json").read_text()
