import pytest

pytestmark = pytest.mark.model

X86 = {"avx2"}


@pytest.fixture
def checkpoint():
    from explore.models.local import checkpoint

    return checkpoint


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [
        (X86, "float32"),
        ({"avx512_f"}, "float32"),
        (X86 | {"avx512_bf16"}, "bfloat16"),
        ({"amx_bf16"}, "bfloat16"),
        ({"neon", "bf16"}, "bfloat16"),
    ],
)
def test_bfloat16_needs_its_instructions(checkpoint, monkeypatch, flags, dtype):
    import torch

    monkeypatch.setattr(checkpoint, "processor_flags", lambda: flags)
    monkeypatch.setattr(checkpoint, "_has_onednn", lambda: True)
    assert checkpoint.best_dtype(torch.device("cpu")) == dtype
    monkeypatch.setattr(checkpoint, "_has_onednn", lambda: False)
    assert checkpoint.best_dtype(torch.device("cpu")) == "float32"


@pytest.mark.parametrize(("flags", "swapped"), [(X86, [True, False, False]), ({"neon"}, [False] * 3)])
def test_quick_kernels_keep_the_weights_and_the_results(checkpoint, monkeypatch, flags, swapped):
    import torch

    if not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(checkpoint, "processor_flags", lambda: flags)
    large, small, half = (
        torch.nn.Linear(1024, 1024),
        torch.nn.Linear(1024, 8),
        torch.nn.Linear(1024, 1024, dtype=torch.bfloat16),
    )
    batches = [torch.randn(1, 1, 1024), torch.randn(1, 40, 1024), torch.randn(1, 1024, 9).transpose(1, 2)]
    expected, address = [large(each) for each in batches], large.weight.data_ptr()
    checkpoint.speed_up(torch.nn.Sequential(large, small, half))
    assert [isinstance(each, checkpoint.OneDnnLinear) for each in (large, small, half)] == swapped
    assert large.weight.data_ptr() == address
    with torch.inference_mode():
        torch.testing.assert_close([large(each) for each in batches], expected, atol=1e-4, rtol=0)
    large(batches[1]).sum().backward()
    assert large.weight.grad.any()
