import pytest
import torch

pytest.register_assert_rewrite("helpers")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
