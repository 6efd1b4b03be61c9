"""`torch.cuda` and NCCL for the simulated GPUs."""

import os
import sys
import threading
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from types import SimpleNamespace

import torch
import torch._dynamo  # it lists torch's functions, and must find the real ones
import torch.distributed as dist
from torch.optim import optimizer
from torch.utils import _foreach_utils

from tests.gpu.simulated_cuda.gpu import CAPACITY, GPUS, current, index_of, observers
from tests.gpu.simulated_cuda.tensor import CudaTensor

_FACTORIES = (
    "empty.memory_format", "empty_strided", "zeros", "ones", "full", "scalar_tensor",
    "arange", "arange.start", "arange.start_step", "rand", "randn",
)  # fmt: skip
_PROPERTIES = SimpleNamespace(name="simulated GPU", total_memory=CAPACITY, major=9, minor=0)
_kernels = torch.library.Library("aten", "IMPL")


def install():
    for factory in _FACTORIES:
        name, _, overload = factory.partition(".")
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        _kernels.impl(operator, partial(_new_tensor, operator), "CUDA")
    sys.modules["cuda.bindings"] = None  # through which NeMo would ask the driver
    _prepare_thread()
    threading.Thread.run = _prepared(threading.Thread.run)
    # A weight stays the same object when its module is moved, as it does with a real GPU.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.nn.Module.load_state_dict = _without_swapping()(torch.nn.Module.load_state_dict)
    torch._VF.lstm = _lstm
    for module in (optimizer, _foreach_utils):
        module._foreach_supported_types.append(CudaTensor)
    torch.serialization.register_package(0, lambda _: None, _loaded_storage)
    vars(torch.cuda).update(_cuda_functions())
    dist.init_process_group = _with_gloo_for_nccl(dist.init_process_group)
    # DDP times a GPU with CUDA's events, which this build of torch lacks.
    dist.Logger.set_runtime_stats_and_log = _returning(None)
    for name in ("all_reduce", "broadcast"):
        setattr(dist, name, _as_nccl_would(getattr(dist, name)))


@contextmanager
def _without_swapping():
    """An LSTM's weights could not be swapped as they are loaded."""
    torch.__future__.set_swap_module_params_on_conversion(False)
    try:
        yield
    finally:
        torch.__future__.set_swap_module_params_on_conversion(True)


def _lstm(inputs, state, weights, *options):
    """CUDA's fused cell has no kernel for a CPU."""
    assert {each.device for each in (*state, *weights)} == {inputs.device}
    state, weights = ([each.cpu() for each in group] for group in (state, weights))
    return [each.to(inputs.device) for each in torch.lstm(inputs.cpu(), state, weights, *options)]


def _prepare_thread():
    # So that torch.tensor(..., device="cuda") is a copy which can be seen.
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)


def _prepared(run):
    def run_thread(thread):
        _prepare_thread()
        run(thread)

    return run_thread


def _new_tensor(operator, *args, device, **kwargs):
    return CudaTensor(operator(*args, **kwargs), device)


def _loaded_storage(storage, location):
    return storage if location.startswith("cuda") else None


def _cuda_functions():
    def set_device(device):
        current.index = index_of(device)

    @contextmanager
    def on_device(device):
        before = current.index
        set_device(device)
        try:
            yield
        finally:
            set_device(before)

    def synchronize(_device=None):
        for observer in observers:
            observer("synchronize", [], True)

    def set_memory_fraction(fraction, device=None):
        GPUS[index_of(device)].limit = fraction * CAPACITY

    def reset_peak(device=None):
        gpu = GPUS[index_of(device)]
        gpu.peak = gpu.allocated

    def allocated(device=None):
        return GPUS[index_of(device)].allocated

    constants = {
        "_lazy_init": None,
        "empty_cache": None,
        "manual_seed": None,
        "manual_seed_all": None,
        "get_rng_state": torch.zeros(0, dtype=torch.uint8),
        "set_rng_state": None,
        "Stream": None,
        "stream": nullcontext(),
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": len(GPUS),
        "get_device_properties": _PROPERTIES,
        "get_device_name": _PROPERTIES.name,
        "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
    }
    return {name: _returning(value) for name, value in constants.items()} | {
        "current_device": index_of,
        "set_device": set_device,
        "device": on_device,
        "synchronize": synchronize,
        "set_per_process_memory_fraction": set_memory_fraction,
        "reset_peak_memory_stats": reset_peak,
        "memory_allocated": allocated,
        "memory_reserved": allocated,
        "max_memory_allocated": lambda device=None: GPUS[index_of(device)].peak,
    }


def _returning(value):
    return lambda *_, **__: value


def _with_gloo_for_nccl(join):
    @wraps(join)
    def join_by_gloo(backend, *args, device_id=None, **kwargs):
        dist.simulates_nccl = backend == "nccl"
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        join("gloo", *args, **kwargs)

    return join_by_gloo


def _as_nccl_would(collective):
    @wraps(collective)
    def on_the_host(tensor, *args, **kwargs):
        if dist.simulates_nccl and tensor.device != torch.device("cuda", current.index):
            raise RuntimeError(f"NCCL on cuda:{current.index} got a tensor on {tensor.device}")
        return collective(getattr(tensor, "on_host", tensor), *args, **kwargs)

    return on_the_host
