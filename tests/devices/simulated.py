"""A `cuda:0` that computes on the CPU but keeps CUDA's rules, and counts the host's waits for it.

Inside `SimulatedCuda()`, tensors sent to `cuda:0` are ordinary ones whose storage carries a mark.
"""

import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")

WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "equal"}
WAITS |= {"nonzero", "masked_select", "unique", "bincount", "repeat_interleave", "linalg_pinv"}
"""Calls that return a value to the host, or whose result has a shape that depends on values."""
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}
"""Calls that take tensors on both devices. `nn.Module.cuda` makes the last two."""
PRODUCTS = {"matmul", "__matmul__", "einsum", "mm", "dot"}
INDEXING = {"__getitem__", "__setitem__"}


def leaves(value):
    if isinstance(value, list | tuple):
        for each in value:
            yield from leaves(each)
    else:
        yield value


def is_marked(value):
    return isinstance(value, torch.Tensor) and hasattr(value.untyped_storage(), "on_gpu")


def call_site():
    """The innermost function of the package, other than its array helpers."""
    for frame, _ in traceback.walk_stack(None):
        _, found, path = frame.f_code.co_filename.rpartition("/calibrant/")
        if found and path != "core/arrays.py":
            return f"{path}:{frame.f_code.co_name}"
    return "elsewhere"


class SimulatedCuda(TorchFunctionMode):
    """`free` is the memory that it reports. Tensors over `largest` bytes cannot be allocated."""

    def __init__(self, free=1 << 36, largest=np.inf):
        super().__init__()
        self.free, self.largest = free, largest
        self.syncs, self.peak = Counter(), 0

    def __enter__(self):
        self._patches = ExitStack()
        self._patches.enter_context(
            mock.patch.multiple(
                torch.cuda,
                is_available=lambda: True,
                device_count=lambda: 1,
                mem_get_info=lambda device: (self.free, self.free),
                memory_reserved=lambda device: 0,
                memory_allocated=lambda device: 0,
                empty_cache=lambda: None,
            )
        )
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            name = getattr(function.__self__, "__name__", name)
        values = [*leaves([args, *kwargs.values()])]
        on_gpu = any(map(is_marked, values))
        if on_gpu and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args[0], args[1:], kwargs)
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if (device := kwargs.get("device")) is not None:
            made = function(*args, **kwargs | {"device": CPU})
            if name in ("asarray", "as_tensor", "tensor"):
                return self._moved("to", self._marked(made) if on_gpu else made, [device], {})
            return self._marked(made) if torch.device(device).type == "cuda" else made
        if on_gpu:
            self._check(name, args, values)
        result = function(*args, **kwargs)
        for each in leaves(result) if on_gpu else ():
            self._marked(each)
        return result

    def _check(self, name, args, values):
        arrays = [each for each in values if isinstance(each, torch.Tensor | np.ndarray)]
        if name in INDEXING:
            indices = [each for each in leaves(args[1]) if any(each is array for array in arrays)]
            if not is_marked(args[0]) and any(map(is_marked, indices)):
                raise RuntimeError("indices should be on the cpu or on the indexed tensor's device")
            masks = [each for each in indices if each.dtype == torch.bool]
            fills = name == "__setitem__" and np.isscalar(args[2])
            if (masks and not fills) or not all(map(is_marked, arrays)):
                self._wait()
            return
        if name == "new_tensor" or name in WAITS:
            self._wait()
        elif name not in MAY_MIX and any(each.ndim and not is_marked(each) for each in arrays):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        if name in PRODUCTS and not arrays[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented on CUDA for {arrays[0].dtype}")

    def _moved(self, name, tensor, args, kwargs):
        device, dtype = {"cpu": CPU, "cuda": CUDA}.get(name), kwargs.get("dtype")
        for each in [*args, kwargs.get("device")]:
            if isinstance(each, torch.Tensor):
                device, dtype = CUDA if is_marked(each) else CPU, each.dtype
            elif isinstance(each, str | torch.device):
                device = torch.device(each)
            elif isinstance(each, torch.dtype):
                dtype = each
        to_gpu = is_marked(tensor) if device is None else device.type == "cuda"
        crosses = to_gpu != is_marked(tensor)
        if crosses and not kwargs.get("non_blocking"):
            self._wait()
        moved = tensor.to(dtype or tensor.dtype, copy=crosses or kwargs.get("copy", False))
        return self._marked(moved) if to_gpu else moved

    def _marked(self, value):
        if isinstance(value, torch.Tensor) and not is_marked(value):
            storage = value.untyped_storage()
            if storage.nbytes() > self.largest:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
            storage.on_gpu, self.peak = True, max(self.peak, storage.nbytes())
        return value

    def _wait(self):
        self.syncs[call_site()] += 1


@contextmanager
def counting_real_syncs():
    """On a real GPU, the host's waits by call site, as torch's own debug mode reports them."""
    syncs = Counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        warnings.showwarning = lambda *_: syncs.update([call_site()])
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield syncs
        finally:
            torch.cuda.set_sync_debug_mode("default")
