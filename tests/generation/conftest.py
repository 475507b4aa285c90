import pytest

from tests.cli.support import explore
from tests.scripted import ScriptedWriter


@pytest.fixture
def writer(stories):
    with ScriptedWriter(stories) as fake:
        yield fake


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new stories"


@pytest.fixture
def write(writer, corpus, out):
    def write(*flags, count=3, out=out, stories=corpus, **expected):
        return explore(
            "stories", stories, "--judge", writer.url, "--count", count, "--out", out, *flags, **expected
        )

    return write
