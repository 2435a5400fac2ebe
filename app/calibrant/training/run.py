"""Run a fit with torch, on a GPU where there is one."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from array_api_compat import torch as xp

from calibrant.core.arrays import Backend
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import Outcome, fit
from calibrant.core.request import FitRequest
from calibrant.training.devices import resolve_device
from calibrant.training.trainers import TRAINERS

_SHARE_OF_FREE_MEMORY = 0.5

# Stored heads, hierarchies and costs are read-only arrays, and a fit only reads them.
warnings.filterwarnings(
    "ignore", "The given NumPy array is not writable", module="array_api_compat"
)


def fit_on_device(
    data: LabelledData,
    spec: ModelSpec,
    request: FitRequest,
    *,
    device: str = "auto",
    train: LabelledData | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Outcome:
    return fit(
        on_device(data, device),
        spec,
        request,
        train=train,
        trainers=TRAINERS,
        progress=progress,
    )


def on_device(data: LabelledData, device: str = "auto") -> LabelledData:
    """`data` for torch. It moves to a GPU once if it fits there, and else a chunk at a time."""
    device = resolve_device(device)
    backend = Backend(xp, torch.device(device))
    outputs = data.outputs.map(Backend(xp, "cpu").put)
    size = sum(array.nbytes for array in outputs.arrays.values())
    if device != "cpu" and size < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
        outputs = outputs.map(backend.put)
    return replace(data, outputs=outputs, backend=backend)
