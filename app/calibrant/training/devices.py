"""Which device a worker fits on."""

import torch

from calibrant.errors import InputError


def resolve_device(asked: str) -> str:
    """`auto`, `cpu`, `cuda` or `cuda:N`, as `cpu` or a `cuda:N` that exists."""
    count = torch.cuda.device_count()
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return "cpu"
    index = 0 if asked == "auto" else torch.device(asked).index or 0
    if index >= count:
        raise InputError(
            code="no_such_device",
            cause=f"The device {asked!r} was asked for, but torch sees {count} CUDA devices.",
            remedy="Use --device auto, or install a CUDA build of torch and check the driver.",
        )
    return f"cuda:{index}"
