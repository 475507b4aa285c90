import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from explore.core.errors import ExploreError
from explore.runs.run import Run
from explore.settings.schema import TrainSettings
from explore.train.dataset import StockDataset
from explore.train.rows import StockRow
from explore.train.training import find_data_doubt, settle_doubt

ASKED = ("Where is the plum?", "Who moved the tin?")


async def encode(texts):
    return [list(map(ord, text)) for text in texts]


async def frame():
    return SimpleNamespace(wrap="<user>{}<reply>".format)


def settle_script(run, cached):
    files = Run(run).training
    if cached:
        (files / "cache").mkdir(parents=True)
        (files / "cache" / "cache-1.arrow").write_bytes(
            b"input_ids" + np.array([*map(ord, cached)], "<i4").tobytes()
        )
    rows = [StockRow("s", ((text, "a"),), ("q",), ("hard",), 9) for text in ASKED]
    layout = SimpleNamespace(
        template="qwen", chat=SimpleNamespace(template=SimpleNamespace(encode=encode), frame=frame)
    )
    doubt = asyncio.run(find_data_doubt(files, StockDataset(rows, "", {}, None), layout))
    settle_doubt(doubt, TrainSettings(script="train.sh"))
    return doubt


@pytest.mark.parametrize(
    ("cached", "cause"),
    [(f"<user>{ASKED[0]}<reply>", "1 of 2 sampled rows"), (" ".join(ASKED), "another template")],
)
def test_traces_of_other_training_stop_a_users_script(run, cached, cause):
    with pytest.raises(ExploreError, match=cause):
        settle_script(run, cached)


def test_the_right_traces_pass_and_so_does_a_trainer_that_leaves_none(run):
    assert "Nothing shows" in settle_script(run, "").text
    assert settle_script(run, "".join(f"<user>{text}<reply>" for text in ASKED)) is None
