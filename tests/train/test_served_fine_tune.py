"""From a search to predictions, with the fine-tune behind a real vLLM server."""

import pytest

from tests.cli.support import config, explore
from tests.models.test_local import LAPTOP, PROMPTS, score, settings_for
from tests.real_vllm import serving
from tests.train.test_real_llamafactory import short_run

pytestmark = pytest.mark.vllm


def test_vllm_serves_the_tuned_weights(run, corpus, tmp_path):
    short_run(run, corpus, "letter")
    explore("train", run, "--recipe", "cpu", *config(tmp_path, "train: {arguments: {max_steps: 3}}"))
    model, exam = run / "train" / "model", tmp_path / "exam"
    explore("questions", tmp_path / "short", "--out", exam)
    with serving(str(model), tmp_path / "server.log") as url:
        served = score(settings_for(url, scoring="letter"), PROMPTS)[1]
        done = explore(
            "infer", exam, "--model", url, "--out", tmp_path / "served.json", "--run", tmp_path / "a"
        )
    assert "system prompt that this model was tuned with" in done.stderr

    def gap(other):
        here = score(settings_for(other, scoring="letter", dtype="float32"), PROMPTS)[1]
        return max(
            abs(a - b)
            for x, y in zip(served, here, strict=True)
            for a, b in zip(x.logprobs, y.logprobs, strict=True)
        )

    assert gap(model) < 2e-3 and gap(LAPTOP.model) > 0.05
    explore("infer", exam, "--model", model, "--out", tmp_path / "here.json", "--run", tmp_path / "b")
    assert (tmp_path / "served.json").read_text() == (tmp_path / "here.json").read_text()
    assert "Missing" not in explore("score", tmp_path / "served.json", "--answers", exam).stdout
