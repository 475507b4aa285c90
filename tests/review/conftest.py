from pathlib import Path

import numpy as np
import pytest

from tests.cli.support import config, explore, read_items
from tests.fake_vllm import FakeVllm
from tests.reports.conftest import hostile  # noqa: F401

HERE = Path(__file__).parent


@pytest.fixture
def items(search, judge, run, tmp_path):
    search()
    judge(*config(tmp_path, "judge: {rationales: true}"))
    return read_items(run)


@pytest.fixture
def plain(tmp_path):
    """Flags for a search whose items are the published questions, with their ids."""
    return config(tmp_path, "search: {composed: no}")


@pytest.fixture
def plain_items(search, judge, run, plain):
    search(*plain)
    judge()
    return read_items(run)


@pytest.fixture
def decide(run, tmp_path):
    def decide(*rows, header="version,story,id,decision,answer", name="decisions.csv", flags=(), **expected):
        """A row is an item, which fills the columns up to `id`, and the other cells."""
        own = header.partition(",id,")[0].split(",")
        lines = (",".join((*map(item.get, own), item["id"], *cells)) for item, *cells in rows)
        (tmp_path / name).write_text("\n".join((header, *lines)))
        return explore("review", run, "--import", tmp_path / name, *flags, **expected)

    return decide


def other_letter(item):
    return "b" if item["answer"] == "a" else "a"


def by_id(items):
    return {(item["story"], item["id"]): item for item in items}


def now(run, item):
    return by_id(read_items(run)).get((item["story"], item["id"]))


class Unsure:
    def logits(self, prompt):
        return -np.arange(len(prompt.options), dtype=float)


@pytest.fixture
def search_ids(run, tmp_path):
    def search_ids(*replacements):
        text = (HERE / "review-ids.csv").read_text()
        for old, new in replacements:
            text = text.replace(old, new)
        (tmp_path / "table.csv").write_text(text)
        with FakeVllm(Unsure()) as target:
            explore("search", tmp_path / "table.csv", "--target", target.url, "--run", run)
        return {item["id"]: item for item in read_items(run)}

    return search_ids
