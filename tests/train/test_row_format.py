import pytest

from explore.config.loading import load_settings
from explore.core.errors import ExploreError
from explore.train import recipe
from explore.train.base_model import StartingModel


@pytest.fixture
def rows(tmp_path, monkeypatch):
    def rows(train, model='{"model_type": "qwen2"}', version="0.9.5", template="qwen"):
        monkeypatch.setattr(recipe, "find_llamafactory", lambda _: tmp_path)
        monkeypatch.setattr(recipe, "versions_beside", lambda _: {"llamafactory": version})
        (tmp_path / "config.json").write_text(model)
        settings = load_settings(None, {f"train.{name}": value for name, value in train.items()})
        _, arguments = recipe.choose_arguments(settings.train, 8)
        return recipe.choose_rows(settings.train, arguments, StartingModel("M", tmp_path, None), template)

    return rows


def test_shared_rows_are_the_default_whatever_the_mix(rows, caplog):
    qwen2 = '{"model_type": "qwen2", "sliding_window": 131072, "use_sliding_window": false}'
    assert rows({}, qwen2) == rows({"mix": {"shares": {"published": 0}}}) == "shared"
    assert rows({"rows": "stock"}) == "stock"
    assert not caplog.text


@pytest.mark.parametrize(
    ("train", "others", "cause"),
    [
        ({"script": "mine.sh"}, {}, "your own script"),
        ({"arguments": {"flash_attn": "fa2"}}, {}, "takes no mask"),
        ({"arguments": {"max_samples": 9}}, {}, "`max_samples`"),
        ({}, {"model": '{"model_type": "mamba"}'}, "attention of M"),
        ({}, {"model": '{"model_type": "mistral", "sliding_window": 512}'}, "attention of M"),
        ({}, {"version": "0.9.2"}, "0.9.2"),
        ({}, {"template": "mine"}, "'mine'"),
    ],
)
def test_stock_rows_come_with_their_cause(rows, caplog, train, others, cause):
    assert rows(train, **others) == "stock" and cause in caplog.text
    with pytest.raises(ExploreError, match=cause):
        rows(train | {"rows": "shared"}, **others)


def test_a_users_batch_size_stands_with_shared_rows():
    train = load_settings(None, {"train.arguments": {"gradient_accumulation_steps": 3}}).train
    chosen = recipe.fit_to_shared_rows(train, recipe.choose_arguments(train, 8)[1])
    assert (chosen["per_device_train_batch_size"], chosen["gradient_accumulation_steps"]) == (1, 3)
