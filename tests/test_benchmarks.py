"""The benchmarks' own servers must keep up with what the product asks. Nothing is timed here."""

import pytest

from benchmarks import throughput
from explore.stories.corpus import EXAMPLES


@pytest.mark.slow
def test_the_instant_server_can_be_searched():
    with throughput.Instant(None) as server:
        assert 20 < throughput.search(EXAMPLES, 2, server.url, budget=20).prompts <= 40
