"""A test device: it answers to a GPU's name, computes on the CPU, and refuses what CUDA refuses.

A tensor is on it if its storage is marked, so views, parameters and `.data` need no care. It sees
each call from Python in this process. It has no kernel, memory limit or timing of a real GPU.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

from noisy_learning.training.gpu_check import gpu_problem

DEVICE = "cuda:7"  # not the first, so that code which drops the number fails
MAY_MIX = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
TAKE_NO_SCALAR = {"cat", "concat", "concatenate", "stack", "hstack", "vstack"}
NEED_FLOATS = {"matmul", "__matmul__", "mm", "mv", "bmm", "addmm", "dot"}
KEEP_THE_DEVICE = {"tensor", "as_tensor", "asarray"}


class DeviceError(RuntimeError):
    pass


class StrictDevice(TorchFunctionMode):
    def __init__(self, name):
        super().__init__()
        self.device = torch.device(name)
        self.refused = []  # also what the code under test caught and went on from
        self.backward_passes = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name in ("__get__", "__set__"):
            return self._attribute(function, *args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        given = list(_tensors((args, kwargs)))
        on_device = any(map(_is_marked, given))
        if kwargs.get("device") is not None:
            on_device = self._is_ours(kwargs["device"])
            kwargs["device"] = "cpu" if on_device else kwargs["device"]
        elif function in _device_constructors():
            on_device = name in KEEP_THE_DEVICE and bool(args) and _is_marked(args[0])
        elif on_device:
            self._check(name, args, given)
            on_device = _is_marked(args[0]) if name in {*MAY_MIX, "__getitem__"} else True
        if on_device and kwargs.get("generator") is not None:
            self._refuse(f"{name} got the host's generator")
        self.backward_passes += on_device and name in ("backward", "grad")
        with _autocast() if on_device else nullcontext():
            result = function(*args, **kwargs)
        if name in ("as_tensor", "asarray") and on_device != _is_marked(result):
            result = result.clone()
        if on_device:
            for tensor in _tensors(result):
                _mark(tensor)
        return result

    def _check(self, name, args, given):
        if name in ("numpy", "__array__"):
            self._refuse("NumPy cannot read a device tensor: call .cpu() first")
        if name in NEED_FLOATS and not given[0].is_floating_point():
            self._refuse(f"{name} is not implemented for integers")
        if name in MAY_MIX:
            return
        if name in ("__getitem__", "__setitem__"):
            indices = [i for i in _tensors(args[1]) if i.ndim]
            if not _is_marked(args[0]) and any(map(_is_marked, indices)):
                self._refuse("device indices into a host tensor")
            # An assignment to a slice is a copy; one through a list or a tensor is a kernel.
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            is_kernel = indices or any(isinstance(part, list) for part in parts)
            values = [value for value in _tensors(args[2:]) if value.ndim and is_kernel]
            if any(_is_marked(value) != _is_marked(args[0]) for value in values):
                self._refuse("an indexed assignment mixes host and device tensors")
            return
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        for position, tensor in enumerate(given):
            is_written = in_place and position == 0
            if not _is_marked(tensor) and (tensor.ndim or is_written or name in TAKE_NO_SCALAR):
                self._refuse(f"{name} mixes host and device tensors")

    def _attribute(self, function, tensor, *value):
        name = getattr(function.__self__, "__name__", "")
        if name == "grad" and any(_is_marked(v) != _is_marked(tensor) for v in _tensors(value)):
            self._refuse("a gradient on another device than its tensor")
        result = function(tensor, *value)
        if value or name not in ("device", "is_cuda", "is_cpu", "grad") or not _is_marked(tensor):
            return result
        if name == "grad":  # autograd made it out of sight
            return result if result is None else _mark(result)
        return {"device": self.device, "is_cuda": True, "is_cpu": False}[name]

    def _move(self, name, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            args = (self.device if _is_marked(args[0]) else args[0].device, args[0].dtype)
        if name == "cpu" or (name == "cuda" and not args and not kwargs):
            args = (name,)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        on_device = _is_marked(tensor) if device is None else self._is_ours(device)
        moved = tensor.to(
            "cpu" if on_device else device,
            dtype,
            copy=copy or on_device != _is_marked(tensor),
            memory_format=layout or torch.preserve_format,
        )
        return _mark(moved) if on_device else moved

    def _is_ours(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type == "cuda" and (device.index or 0) != self.device.index:
            self._refuse(f"{device} is another GPU than {self.device}")
        return device.type == "cuda"

    def _refuse(self, why):
        self.refused.append(DeviceError(why))
        raise self.refused[-1]


def _tensors(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tensors(each)


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):  # under vmap or grad
        tensor = _functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_marked(value):
    return isinstance(value, Tensor) and hasattr(_storage(value), "on_test_device")


def _mark(tensor):
    _storage(tensor).on_test_device = True
    return tensor


def _autocast():
    """The CPU's autocast stands in for CUDA's."""
    is_on = torch.is_autocast_enabled("cuda")
    return torch.autocast("cpu", torch.bfloat16) if is_on else nullcontext()


@contextmanager
def strict_device(name=DEVICE, free_bytes=2**30):
    """Make `name` a GPU that has bf16. On leaving, fail if anything was refused."""
    mode = StrictDevice(name)
    count = mode.device.index + 1
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "init": lambda: None,
        "device": lambda device: nullcontext(),
        "default_generators": [torch.Generator() for _ in range(count)],
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda device: (free_bytes, free_bytes),
    }
    run = threading.Thread.run

    def run_in_mode(thread):  # a mode holds for one thread only
        with mode:
            run(thread)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(threading.Thread, "run", run_in_mode))
        stack.callback(gpu_problem.cache_clear)
        stack.enter_context(mock.patch.multiple(torch.cuda, **cuda))
        yield stack.enter_context(mode)
    if mode.refused:
        raise mode.refused[0]
