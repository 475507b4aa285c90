import pytest

from tests.cli.support import explore, read_items
from tests.reports.conftest import hostile  # noqa: F401


@pytest.fixture
def items(search, judge, run):
    search()
    judge()
    return read_items(run)


@pytest.fixture
def decide(run, tmp_path):
    def decide(*rows, header="story,id,decision,answer", **expected):
        lines = (",".join((item["story"], item["id"], *cells)) for item, *cells in rows)
        (tmp_path / "decisions.csv").write_text("\n".join((header, *lines)))
        return explore("review", run, "--import", tmp_path / "decisions.csv", **expected)

    return decide


def other_letter(item):
    return "b" if item["answer"] == "a" else "a"


def by_id(items):
    return {(item["story"], item["id"]): item for item in items}


def now(run, item):
    return by_id(read_items(run)).get((item["story"], item["id"]))
