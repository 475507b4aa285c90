import json
import shutil

import pytest

from explore.core.errors import DataError, ExploreError
from explore.stories.corpus import EXAMPLES, find_trials, load_sketched_stories, load_story


def loaded(path):
    return [load_story(trial) for trial in find_trials(path, ["train"])]


def test_all_forms_give_the_same_stories(corpus, stories, tmp_path):
    packed = {trial.id: {"stage": trial.story().value, "question": {}} for trial in find_trials(corpus)}
    (tmp_path / "DynToM.json").write_text(json.dumps(packed))
    shutil.copytree(corpus, tmp_path / "clone" / "data" / "script" / "data")
    (corpus / ".DS_Store").write_bytes(b"\0")
    for path in (EXAMPLES, corpus, tmp_path / "clone", tmp_path / "DynToM.json", tmp_path):
        assert loaded(path) == stories
    assert loaded(corpus / "trial9001") == loaded(corpus / "trial9001" / "story.json") == stories[:1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_other_encodings(corpus, raw, story, encoding):
    (corpus / "trial9001" / "story.json").write_text(json.dumps(raw, indent=1), encoding, newline="\r\n")
    assert loaded(corpus)[0] == story


def test_trials_are_in_numeric_order(corpus):
    (corpus / "trial9005").rename(corpus / "trial95")
    assert [trial.id for trial in find_trials(corpus)][:2] == ["trial95", "trial9001"]


def test_bad_stories_are_skipped_and_the_rest_go_on(corpus):
    (corpus / "trial9001" / "story.json").write_bytes(b'{"a": "\xe9"}')
    (corpus / "trial9002" / "story.json").unlink()
    skipped = []
    assert len(list(load_sketched_stories(find_trials(corpus), skipped))) == 4
    assert ["UTF-8" in skipped[0].cause, "cannot be read" in skipped[1].cause] == [True, True]


def test_a_repeated_trial_id_is_refused(tmp_path):
    (tmp_path / "all.json").write_text('{"trial1": {}, "trial1": {}}')
    with pytest.raises(ExploreError, match="two stories named trial1"):
        find_trials(tmp_path / "all.json")


def test_a_trial_id_cannot_be_a_path(tmp_path, raw):
    (tmp_path / "all.json").write_text(json.dumps({"../escape": {"stage": raw}}))
    with pytest.raises(DataError, match="cannot be a folder's name"):
        loaded(tmp_path / "all.json")


def test_every_dyntom_story_loads(dyntom):
    stories = [load_story(trial) for trial in find_trials(dyntom)]
    assert len(stories) == 928
    assert sum(story.sketch is not None for story in stories) == 804
