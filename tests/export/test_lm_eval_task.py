"""The exported task's figures, in the real harness, with no model."""

import json
import shutil

import numpy as np
import pytest

from tests.cli.support import explore
from tests.export.test_harnesses import harness
from tests.system.test_outputs import STORED


@pytest.mark.slow
def test_its_only_standard_error_is_by_story(run, tmp_path):
    shutil.copytree(STORED / "search", run)
    explore("export", run, "--format", "lm-eval", "--out", task := tmp_path / "task")
    row = json.loads((task / "items.jsonl").read_text().splitlines()[0])
    rows = (row | {"story": f"story{number // 10}", "label": number // 10 % 2} for number in range(60))
    (task / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    asked = ("--include_path", task, "--tasks", "explore_items", "--log_samples", "--output_path", "out")
    harness(tmp_path, "lm_eval", "--model", "dummy", *asked)
    [samples], [results] = ((tmp_path / "out").rglob(name) for name in ("samples_*", "results_*"))
    marks = [json.loads(line)["acc"] for line in samples.read_text().splitlines()]
    figures, by_story = (
        json.loads(results.read_text())["results"]["explore_items"],
        np.reshape(marks, (6, 10)).mean(1),
    )
    assert (figures["acc,none"], figures["acc_stderr,none"]) == (pytest.approx(np.mean(marks)), "N/A")
    assert figures["stderr_by_story,none"] == pytest.approx(by_story.std(ddof=1) / 6**0.5) != 0
