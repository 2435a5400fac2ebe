"""Run a fit with torch, on a GPU if there is one, within the memory that is free."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from array_api_compat import torch as xp

from calibrant.core.arrays import Backend
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import Outcome, fit
from calibrant.core.outputs import MASKED_BELOW
from calibrant.core.request import FitRequest
from calibrant.core.version import Version
from calibrant.errors import InputError
from calibrant.training.trainers import TRAINERS

log = logging.getLogger(__name__)

_MEMORY_SHARES = (1.0, 1 / 16)
"""The share of a GPU's free memory that each attempt at a fit plans for."""
_BYTES_A_NUMBER = 64
"""Working memory for each number of a chunk: about four times the most that was measured."""
_LARGEST_CHUNK, _SMALLEST_CHUNK = 1 << 26, 1 << 14
_OUT_OF_MEMORY = ("out of memory", "_STATUS_ALLOC_FAILED")
"""Only torch's own allocator raises `OutOfMemoryError`. The driver and cuBLAS use these words."""

# Stored heads, hierarchies and costs are read-only arrays, and a fit only reads them.
warnings.filterwarnings(
    "ignore", "The given NumPy array is not writable", module="array_api_compat"
)


def resolve_device(asked: str) -> str:
    """`auto`, `cpu`, `cuda` or `cuda:N`, as `cpu` or a `cuda:N` that exists."""
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return "cpu"
    kind, _, number = str("cuda" if asked == "auto" else asked).partition(":")
    if kind != "cuda" or not (number or "0").isdecimal():
        cause = f"{asked!r:.80} is not a device that Calibrant fits on."
        raise InputError("no_such_device", cause, "Use cpu, cuda, cuda:N or auto.")
    if (index := int(number or 0)) >= (count := torch.cuda.device_count()):
        raise InputError(
            code="no_such_device",
            cause=f"The device {asked!r} was asked for, but torch sees {count} CUDA devices.",
            remedy="Use --device auto, or install a CUDA build of torch and check the driver.",
        )
    return f"cuda:{index}"


def fit_on_device(
    data: LabelledData,
    spec: ModelSpec,
    request: FitRequest,
    *,
    device: str = "auto",
    live: Version | None = None,
    train: LabelledData | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Outcome:
    """`calibrant.core.fit.fit`, computing with torch on `device`.

    A fit that runs out of GPU memory starts again with smaller chunks, and then on the CPU. The
    version records the device that finished it.
    """
    run = partial(
        fit,
        spec=spec,
        request=request,
        live=live,
        train=train,
        trainers=TRAINERS,
        progress=progress,
    )
    device = resolve_device(device)
    for share in _MEMORY_SHARES if device != "cpu" else ():
        try:
            return run(on_device(data, device, share))
        except RuntimeError as error:
            if not any(words in str(error) for words in _OUT_OF_MEMORY):
                raise
            then = "on the CPU" if share == _MEMORY_SHARES[-1] else "with smaller chunks"
            log.warning("The fit ran out of memory on %s, and starts again %s", device, then)
        torch.cuda.empty_cache()
    return run(on_device(data, "cpu"))


def on_device(data: LabelledData, device: str = "auto", memory_share: float = 1.0) -> LabelledData:
    """`data` for torch, planning to use `memory_share` of a GPU's free memory.

    The outputs move to the GPU once if they take under half of that, and else a chunk at a time.
    """
    if (device := resolve_device(device)) == "cpu":
        return replace(data, outputs=data.outputs.map(Backend(xp).put), backend=Backend(xp))
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    budget = memory_share * (torch.cuda.mem_get_info(device)[0] + cached)
    size = sum(array.nbytes for array in data.outputs.arrays.values())
    resident = size < budget / 2
    numbers = int(min((budget - size * resident) / _BYTES_A_NUMBER, memory_share * _LARGEST_CHUNK))
    backend = Backend(xp, torch.device(device), max(numbers, _SMALLEST_CHUNK))
    outputs = data.outputs.map(backend.put if resident else Backend(xp).put)
    has_logits = outputs.logits is not None and len(outputs) > 0
    may_mask = has_logits and float(outputs.arrays["logits"].min()) <= MASKED_BELOW
    return replace(data, outputs=replace(outputs, may_mask=may_mask), backend=backend)
