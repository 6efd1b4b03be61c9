"""A tensor that is on `cuda` in name, and keeps CUDA's rules for mixing devices."""

from functools import cache
from typing import NamedTuple

import torch

from tests.gpu.simulated_cuda.gpu import GPUS, index_of, observers

_CPU = torch.device("cpu")
_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_PRODUCTS = ("mm", "bmm", "addmm", "convolution", "convolution_backward")


class _Facts(NamedTuple):
    name: str
    writes: bool
    changes_shape: bool
    reads_values: bool
    is_composite: bool


@cache
def _facts_of(operator):
    return _Facts(
        operator.overloadpacket.__name__,
        operator._schema.is_mutable,
        torch.Tag.inplace_view in operator.tags,
        not _READS_VALUES.isdisjoint(operator.tags),
        operator.has_kernel_for_dispatch_key(_COMPOSITE),
    )


class CudaTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, device):
        GPUS[index := index_of(device)].hold(values.untyped_storage())
        layout = values.shape, values.stride(), values.storage_offset()
        # torch would refuse to make an inference tensor the view of an ordinary one.
        with torch._C._InferenceMode(False):
            self = cls._make_wrapper_subclass(
                cls, *layout, dtype=values.dtype, device=torch.device("cuda", index)
            )
        self.on_host = values
        return self

    def __repr__(self):
        return f"{self.on_host} on {self.device}"

    def __format__(self, layout):
        return format(self.cpu(), layout)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args=(), kwargs=None):
        facts, kwargs, tensors = _facts_of(operator), kwargs or {}, []
        if facts.name in ("_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"):
            return False
        # Inference mode skips autograd, which is where torch takes these apart.
        if facts.is_composite and torch.is_inference_mode_enabled():
            return operator._op_dk(_COMPOSITE, *args, **kwargs)

        def on_the_host(tensor):
            tensors.append(tensor)
            return getattr(tensor, "on_host", tensor)

        host_args = _with_each_tensor(on_the_host, args)
        host_kwargs = {key: _with_each_tensor(on_the_host, each) for key, each in kwargs.items()}
        _check_devices(facts, args, tensors)
        for observer in observers:
            observer(facts.name, tensors, _waits(facts, args, kwargs))
        result = _compute(operator, facts.name, host_args, host_kwargs)

        device = kwargs.get("device") or next(each.device for each in tensors if each.is_cuda)
        if device.type == "cpu":
            return result
        if facts.changes_shape:
            args[0].data = cls(result, device)
        given = {id(getattr(each, "on_host", each)): each for each in tensors if facts.writes}
        return _with_each_tensor(
            lambda values: given[id(values)] if id(values) in given else cls(values, device), result
        )


def _with_each_tensor(change, value):
    if isinstance(value, list | tuple):
        changed = [_with_each_tensor(change, each) for each in value]
        return changed if isinstance(value, list) else tuple(changed)
    return change(value) if isinstance(value, torch.Tensor) else value


def _check_devices(facts, args, tensors):
    if len(tensors) == 1 or facts.name.startswith(("copy_", "_ctc_loss")):
        return
    if facts.name in _INDEXING:
        tensors = [args[0], *args[2:3], *(i for i in args[1] if i is not None and i.is_cuda)]
    # An elementwise operator may read a single number from the host.
    takes_numbers = not facts.name.startswith(("cat", "stack", "_fused"))
    written = args[0] if facts.writes else None
    devices = {
        each.device
        for each in tensors
        if each.is_cuda or each.dim() or each is written or not takes_numbers
    }
    if len(devices) > 1:
        raise RuntimeError(f"Expected all tensors of {facts.name} on one device: {devices}")


def _waits(facts, args, kwargs):
    if facts.name == "copy_":
        return args[0].is_cuda != args[1].is_cuda and not any(args[2:])
    if facts.name == "_to_copy":
        return kwargs.get("device") == _CPU
    if facts.name in _INDEXING:
        return any(i is not None and (i.dtype == torch.bool or not i.is_cuda) for i in args[1])
    return facts.reads_values


def _compute(operator, name, args, kwargs):
    # Only CUDA's softmax can take one type and give another.
    if name in ("_softmax", "_log_softmax") and args[2]:
        return operator(args[0].float(), args[1], False)
    if name.endswith("softmax_backward_data"):
        return operator(*args[:3], args[0].dtype).to(args[3])
    # A GPU sums these in float32 too, and many CPUs are slow at them in 16 bits.
    if name in _PRODUCTS and (dtype := args[0].dtype).itemsize == 2:
        result = operator(*_with_each_tensor(torch.Tensor.float, args), **kwargs)
        return _with_each_tensor(lambda values: values.to(dtype), result)
    return operator(*args, **kwargs | {"device": _CPU} if "device" in kwargs else kwargs)
