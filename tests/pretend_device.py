"""A second device for machines that have none. It answers to `mps`, which has the most rules.

Its tensors lie in ordinary memory, with a mark on their storage that views share. Every torch call
passes through a `TorchFunctionMode`, which refuses what the real device would. Autocast does
nothing here, backward passes are not seen, and the kernels are the CPU's.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

NAME = "mps"
DEVICE = torch.device(NAME, 0)
MAY_MIX = "copy_", "data", "_has_compatible_shallow_copy_type"
READS = "item", "tolist", "__bool__", "__float__", "__int__", "__index__"


class DeviceFault(BaseException):
    """It is no `Exception`, so that none of the product's handlers can swallow it."""


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.pretended = is_named(device)
        return generator

    def __init__(self, device="cpu"):
        pass


def is_named(device):
    return torch.device(device).type == NAME


def is_on_device(value):
    owner = value.untyped_storage() if isinstance(value, torch.Tensor) else value
    return getattr(owner, "pretended", False)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class PretendDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.threads = set()  # those that have used the device

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in ("__get__", "__set__"):
            name = func.__self__.__name__
        if name in ("device", "is_cpu", "is_mps") and args and is_on_device(args[0]):
            return {"device": DEVICE, "is_cpu": False, "is_mps": True}[name]
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "type_as"):
            return self._move(*args, *["cpu"] * (name == "cpu"), **kwargs)
        from_device = to_device = any(map(is_on_device, tensors_in(args, kwargs)))
        if kwargs.get("device") is not None and is_named(kwargs["device"]):
            to_device, kwargs["device"] = True, "cpu"
            if name == "as_tensor" and torch.is_tensor(args[0]) and not from_device:
                args = args[0].clone(), *args[1:]  # or the original would be marked
        elif kwargs.get("device") is not None:
            to_device = False
        elif from_device:
            _check(name, args, kwargs)
        if kwargs.get("generator") and is_on_device(kwargs["generator"]) != to_device:
            raise DeviceFault(f"{name} mixes devices: its generator is on the other one.")
        result = func(*args, **kwargs)
        if (from_device or to_device) and (name in (*READS, "copy_") or tensors_in(result)):
            self._touch()
        return _marked(result) if to_device and name != "copy_" else result

    def _move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        from_device = is_on_device(tensor)
        to_device = is_named(device) if device else from_device
        to_device |= any(map(is_on_device, tensors_in(args)))  # as in `tensor.to(other)`
        if not from_device and not to_device:
            return tensor.to(*args, copy=copy, **kwargs)
        self._touch()
        layout, copy = layout or torch.preserve_format, copy or from_device != to_device
        result = tensor.to("cpu", dtype, copy=copy, memory_format=layout)
        return _marked(result) if to_device else result

    def _touch(self):
        self.threads.add(threading.current_thread())
        if len(self.threads) > 1:
            raise DeviceFault(f"Several threads use the device: {self.threads}")


def _check(name, args, kwargs):
    """Raise whatever the real device would, for a call with a tensor on it."""
    operands = tensors_in(args, kwargs)
    if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):
        operands = tensors_in(args[0], args[2:])  # an index may come from the host
    # So may a scalar, unless it is written to.
    written = operands[0] if name.endswith("_") and not name.startswith("_") else None
    if name not in MAY_MIX and any(
        not is_on_device(each) and (each.ndim or each is written) for each in operands
    ):
        raise DeviceFault(f"{name} mixes devices.")
    if name in ("numpy", "__array__"):
        raise DeviceFault("An array needs a tensor on the CPU.")
    if name == "adaptive_avg_pool2d":
        sides, grid = torch.tensor(args[0].shape[-2:]), torch.tensor(args[1])
        if (sides % grid).any() and (grid % sides).any():
            raise DeviceFault("Adaptive pooling needs divisible sizes.")


def _marked(result):
    for tensor in tensors_in(result):
        if tensor.dtype == torch.float64:
            raise DeviceFault("The device has no float64.")
        tensor.untyped_storage().pretended = True
    return result


@contextmanager
def pretend_device():
    """A mode belongs to one thread, so every job that a thread pool is given enters it too."""
    mode, submit = PretendDevice(), ThreadPoolExecutor.submit

    def within(function, /, *args, **kwargs):
        with mode:
            return function(*args, **kwargs)

    def submit_within(pool, /, *args, **kwargs):
        return submit(pool, within, *args, **kwargs)

    with (
        patch.object(ThreadPoolExecutor, "submit", submit_within),
        patch.object(torch, "Generator", Generator),
        mode,
    ):
        yield mode
