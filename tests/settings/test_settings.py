import pytest

from explore.config.loading import PROFILES, load_settings
from explore.core.errors import ExploreError
from explore.prompts.render import QWEN_SYSTEM_PROMPT


def load(tmp_path, text, **flags):
    (tmp_path / "config.yaml").write_text(text)
    return load_settings(str(tmp_path / "config.yaml"), flags)


def test_with_no_model_the_target_is_the_laptops():
    settings = load_settings(None, {})
    assert (settings.target, settings.limit) == (load_settings("laptop", {}).target, None)


def test_a_named_model_takes_nothing_from_the_laptop_profile():
    target = load_settings(None, {"target.model": "Qwen/Qwen2-7B-Instruct"}).target
    assert (target.scoring, target.system_prompt) == ("letter", QWEN_SYSTEM_PROMPT)


def test_flags_override_the_config(tmp_path):
    settings = load(tmp_path, "seed: 3\nsearch: {budget: '50', strategy: filter}", **{"search.budget": 70})
    assert (settings.seed, settings.search.budget, settings.search.strategy) == (3, 70, "filter")


@pytest.mark.parametrize(("budget", "kept"), [(10, 1), (59, 5), (100, 10), (2000, 10)])
def test_default_keep(budget, kept):
    assert load_settings(None, {"search.budget": budget}).search.kept == kept


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("search: {budgit: 5}", "unknown setting 'search.budgit'"),
        ("search: {types: {type_z: 1}}", "search.types: 'type_z' is not one of"),
        ("search: {types: {type_a_what: 0}}", "a share above zero"),
        ("search: 5", "search: should hold"),
        ("seed: yes", "should be a number"),
        ("seed: 1\nseed: 2", "line 2: .*'seed' is given twice"),
        ("seed: [", "not valid YAML"),
        ("- seed", "should hold"),
    ],
)
def test_bad_configs(tmp_path, text, message):
    with pytest.raises(ExploreError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("profile", [path.stem for path in PROFILES.glob("*.yaml")])
def test_profiles_load(profile):
    assert load_settings(profile, {}).target.model


@pytest.mark.parametrize(("written", "hours"), [("47h", 47), ("90 M", 1.5), ("1.5h", 1.5), ("36s", 0.01)])
def test_a_time_limit_is_written_alike_in_a_config_and_a_flag(tmp_path, written, hours):
    (file := tmp_path / "c.yaml").write_text(f"play: {{time_limit: {written}}}")
    assert load_settings(str(file), {}).play.hours == hours
    assert load_settings(None, {"play.time_limit": written}).play.hours == hours


@pytest.mark.parametrize("written", ["47", "47:00:00", "-1h", "2 days", "yes"])
def test_a_time_limit_needs_its_unit(tmp_path, written):
    (file := tmp_path / "c.yaml").write_text(f"play:\n  time_limit: {written}")
    with pytest.raises(ExploreError, match=r"play\.time_limit: give hours or minutes"):
        load_settings(str(file), {})


def test_naming_the_laptops_model_changes_nothing():
    laptop = load_settings("laptop", {}).target
    assert load_settings(None, {"target.model": laptop.model}).target == laptop


def test_a_later_stage_keeps_what_was_searched(tmp_path):
    before = load_settings(None, {"target.model": "my/model", "search.budget": 40, "limit": 2}).model_dump(
        mode="json"
    )
    settings = load_settings("laptop", {}, recorded=before)
    assert (settings.target.model, settings.target.scoring, settings.search.budget) == (
        "my/model",
        "letter",
        40,
    )
    assert (settings.judge.model, settings.train.cutoff, settings.limit) == ("none", 3500, None)


def test_a_local_folder_is_found_from_anywhere(tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    monkeypatch.chdir(tmp_path)
    assert load_settings(None, {"target.model": "weights"}).target.model == str(tmp_path / "weights")


def test_a_config_cannot_swap_the_weights_that_were_searched():
    flags = {"target.model": "http://127.0.0.1:1/v1", "target.weights": "my/round1"}
    before = load_settings(None, flags).model_dump(mode="json")
    assert load_settings("qwen2-8gpu", {}, recorded=before).target.weights == "my/round1"


@pytest.mark.parametrize("source", ["hard", "published", "rationale", "earlier", "worlds"])
def test_a_count_of_rows_names_its_replacement(source):
    with pytest.raises(ExploreError, match=rf"train\.mix: '{source}' is no longer .* train\.mix\.shares"):
        load_settings(None, {"train.mix": {source: 1}})


@pytest.mark.parametrize(
    ("flags", "untuned", "tuned", "published"),
    [
        ({}, 0, 0.2, 2),
        ({"judge.published_rationales": 5}, 0, 0.2, 5),
        ({"target.scoring": "cloze"}, 0, 0, 0),
        ({"train.mix.shares": {"rationale": 0}}, 0, 0, 0),
        ({"train.mix.shares": {"rationale": 0}, "judge.rationales": True}, 1, 1, 0),
        ({"judge.rationales": False}, 0, 0, 0),
        ({"judge.rationales": False, "judge.published_rationales": 3}, 0, 0, 3),
        ({"judge.rationales": 0.25, "judge.published_rationales": 2}, 0.25, 0.25, 0.5),
    ],
)
def test_the_rationales_to_write(flags, untuned, tuned, published):
    settings = load_settings(None, {"target.scoring": "letter", **flags})
    assert (settings.explained_share(False), settings.explained_share(True)) == (untuned, tuned)
    assert settings.explained_published == published


@pytest.mark.parametrize("value", ["lots", -1, 1.5])
def test_a_bad_share_of_rationales_is_explained(value):
    with pytest.raises(
        ExploreError, match=r"judge\.rationales: should be 'used', true, false, or a fraction"
    ):
        load_settings(None, {"judge.rationales": value})
