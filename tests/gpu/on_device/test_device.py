"""The simulated device refuses and notices what a real one would, or other tests say nothing."""

import pytest
import torch

from tests.gpu.simulated_cuda.gpu import observed


def ones(device="cuda"):
    return torch.ones(3, device=device)


def waits_in(action):
    waited = []
    with observed(lambda _name, _tensors, waits: waited.append(waits)):
        action(ones())
    return sum(waited)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ones() + ones("cpu"),
        lambda: ones("cuda:0") * ones("cuda:1"),
        lambda: ones("cpu")[ones().long()],
        lambda: torch.stack([ones().sum(), torch.tensor(1.0)]),
        lambda: torch.tensor(1.0).add_(ones().sum()),
    ],
)
def test_devices_do_not_mix(mistake):
    with pytest.raises(RuntimeError, match="one device"):
        mistake()


def test_numpy_cannot_read_a_gpu():
    with pytest.raises((TypeError, RuntimeError), match="numpy"):
        ones().numpy()


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x[0]),
        lambda x: x.tolist(),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: ones("cpu").to(x.device),
        lambda x: torch.tensor([1, 2], device=x.device),
        lambda _: torch.cuda.synchronize(),
    ],
)
def test_a_wait_is_seen(action):
    assert waits_in(action) == 1


def test_queued_work_is_no_wait():
    assert waits_in(lambda x: x[x.long()] * ones("cpu").to("cuda", non_blocking=True)) == 0


def test_a_layer_learns_under_autocast_as_on_the_cpu():
    layer, inputs = torch.nn.Linear(3, 2), torch.tensor([[1.0, 2.0, 3.0]])
    weight = layer.weight
    with torch.autocast("cuda", torch.float16):
        outputs = layer.cuda()(inputs[0].cuda().unsqueeze_(0))
    outputs.sum().backward()
    assert (outputs.dtype, outputs.shape) == (torch.float16, (1, 2))
    assert weight.grad.is_cuda
    assert weight.grad.cpu().equal(inputs.expand(2, 3))


def test_memory_is_held_by_views_and_given_back():
    before = torch.cuda.memory_allocated()
    view = torch.zeros(1000, device="cuda")[:1]
    assert torch.cuda.memory_allocated() == before + 4000
    del view
    assert torch.cuda.memory_allocated() == before
