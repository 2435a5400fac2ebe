"""A worker's GPU: check it, notice when it fails, and free its memory. The CPU needs no torch."""

import logging

from calibrant.errors import InputError

log = logging.getLogger(__name__)

_CUDA_ERRORS = ("CUDA error", "CUDA driver error", "CUBLAS_STATUS_", "CUDNN_STATUS_", "cuDNN error")


def working_device(asked: str) -> str:
    """`cpu`, or a `cuda:N` that has just run a kernel. `auto` passes over a GPU that cannot.

    Torch lists a GPU that it has no kernels for, or whose memory another process has taken.
    """
    if asked == "cpu":
        return asked
    import torch

    from calibrant.training.devices import resolve_device

    if (device := resolve_device(asked)) == "cpu":
        return device
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        cause = f"The device {device!r} cannot run a kernel: {str(error).splitlines()[0]}."
        if asked != "auto":
            remedy = "Check that the NVIDIA driver suits torch's CUDA build, or use --device cpu."
            raise InputError("device_failed", cause, remedy) from error
        log.error("%s This worker uses the CPU.", cause)
        return "cpu"
    return device


def is_cuda_error(error: BaseException) -> bool:
    """After one of these, every CUDA call in the process may fail."""
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _CUDA_ERRORS)


def free_cache(device: str) -> None:
    """Torch keeps the memory of its largest job, which other processes on the GPU may need."""
    if device != "cpu":
        import torch

        torch.cuda.empty_cache()
