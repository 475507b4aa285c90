import pytest

from tests.cli.support import explore


@pytest.fixture
def worlds(server, run):
    def worlds(*flags, run=run, **expected):
        command = ("worlds", "search", "--target", server.url, "--run", run, "--stories", 6, "--budget", 60)
        return explore(*command, *flags, **expected)

    return worlds
