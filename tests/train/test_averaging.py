import pytest
import torch
from safetensors.torch import load_file, save_file

from explore.core.errors import ExploreError
from explore.train.averaging import average_weights


def save(folder, *shards):
    folder.mkdir()
    for at, shard in enumerate(shards):
        save_file(shard, folder / f"model-{at}.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_mean_is_torchs_however_the_models_are_sharded(tmp_path, dtype):
    weights = torch.randn(3, 2, 8, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    first = save(tmp_path / "first", {"up": weights[0, 0]}, {"down": weights[0, 1]})
    others = [save(tmp_path / str(at), {"up": weights[at, 0], "down": weights[at, 1]}) for at in (1, 2)]
    average_weights([first, *others], out := save(tmp_path / "out"))
    found = [load_file(out / f"model-{at}.safetensors")[name] for at, name in enumerate(("up", "down"))]
    torch.testing.assert_close(torch.stack(found), weights.float().mean(0).to(dtype), rtol=0, atol=1e-6)


@pytest.mark.parametrize("other", [{"down": torch.ones(2)}, {"up": torch.ones(3)}])
def test_unlike_models_are_refused(tmp_path, other):
    models = [save(tmp_path / "first", {"up": torch.ones(2)}), save(tmp_path / "second", other)]
    with pytest.raises(ExploreError, match="cannot be averaged"):
        average_weights(models, tmp_path)
