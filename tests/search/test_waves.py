from itertools import chain

import pytest

from explore.runs.run import Run
from explore.search.experience import split_waves
from tests.cli.support import config, exported


def test_waves_cover_the_stories_and_do_not_depend_on_later_ones():
    few, many = list(split_waves(range(100))), list(split_waves(range(9000)))
    assert list(chain.from_iterable(many)) == list(range(9000))
    assert few[:-1] == many[: len(few) - 1] and len(many) < 70


@pytest.mark.slow
def test_prices_are_the_same_whatever_the_restarts_and_concurrency(search, run, tmp_path):
    search("--limit", 3)
    search("--limit", 5)
    search()
    search(*config(tmp_path, "target: {concurrency: 1}"), run=tmp_path / "whole")
    assert exported(run) == exported(tmp_path / "whole")


@pytest.mark.slow
def test_earlier_waves_change_what_later_ones_keep(search, run, tmp_path, monkeypatch):
    search()
    monkeypatch.setattr("explore.search.experience._list_kept", lambda result: [])
    search(run=tmp_path / "free")
    priced, free = (list(Run(path).results.values()) for path in (run, tmp_path / "free"))
    assert priced[:4] == free[:4]
    assert [item.texts for each in priced[4:] for item in each.kept] != [
        item.texts for each in free[4:] for item in each.kept
    ]
