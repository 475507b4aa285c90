import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from explore.questions.blind_model import CorpusIndex
from explore.stories.corpus import EXAMPLES, find_trials, load_story
from tests.cli.support import cut_down, explore
from tests.fake_vllm import FakeVllm
from tests.scripted import ScriptedJudge
from tests.simulated import SimulatedTarget

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Public data that is not part of the project: DynToM, with the other sets in folders beside it.
DATA = os.environ.get("EXPLORE_TEST_DATA")


@pytest.fixture(scope="session", autouse=True)
def own_record_of_outputs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def dyntom():
    if not DATA:
        pytest.skip("needs EXPLORE_TEST_DATA, a folder with a DynToM workspace in dyntom/")
    return Path(DATA).absolute() / "dyntom"


@pytest.fixture(scope="session")
def trials():
    return find_trials(EXAMPLES, ["train"])


@pytest.fixture(scope="session")
def corpus_index(trials):
    return CorpusIndex(trials)


@pytest.fixture(scope="session")
def stories(trials):
    return [load_story(trial) for trial in trials]


@pytest.fixture
def story(stories):
    return stories[0]


@pytest.fixture
def raw():
    """The first bundled story's JSON, for a test to change."""
    return json.loads((EXAMPLES / "train" / "trial9001" / "story.json").read_text(encoding="utf-8"))


@pytest.fixture
def corpus(tmp_path):
    """A copy of the bundled training stories."""
    return shutil.copytree(EXAMPLES / "train", tmp_path / "my stories")


@pytest.fixture
def short_corpus(corpus):
    for file in corpus.glob("*/story.json"):
        cut_down(file)
    return corpus


@pytest.fixture
def server(stories, monkeypatch):
    monkeypatch.setattr("explore.models.served.client._backoff", lambda state: 0)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    with FakeVllm(SimulatedTarget().learn(*stories)) as fake:
        yield fake


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def search(server, corpus, run):
    def search(*flags, run=run, **expected):
        return explore(
            "search", corpus, "--target", server.url, "--run", run, "--budget", 30, *flags, **expected
        )

    return search


@pytest.fixture
def judge_server(stories, server):
    with ScriptedJudge(stories) as fake:
        yield fake


@pytest.fixture
def judge(judge_server, run):
    def judge(*flags, run=run, **expected):
        return explore("judge", run, "--judge", judge_server.url, "--planted", 4, *flags, **expected)

    return judge
