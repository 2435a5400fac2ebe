"""The ways in which a loss can be given its costs or distances."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import Vector
from calibrant.errors import InputError


def square_table(values: ArrayLike | torch.Tensor) -> DenseCosts:
    """A matrix with a row for each true class and a column for each predicted one."""
    matrix = torch.as_tensor(values).detach().to("cpu", torch.float64).numpy()
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or len(matrix) < 2:
        cause = f"The matrix has shape {matrix.shape}."
        raise InputError("wrong_shape", cause, "Give a row and a column for each class.")
    if not (np.isfinite(matrix).all() and matrix.min() >= 0):
        cause = "The matrix has an entry that is negative or not finite."
        raise InputError("bad_cost", cause, "Give numbers of 0 or more.")
    return DenseCosts((), matrix)


def class_indices(labels: torch.Tensor, logits: torch.Tensor, classes: int) -> Vector:
    """The labels on the host, once they and the logits are seen to suit `classes` classes."""
    if logits.shape != (len(labels), classes) or labels.ndim != 1:
        raise InputError(
            code="wrong_width",
            cause=f"The logits have shape {tuple(logits.shape)} and the labels "
            f"{tuple(labels.shape)}, but the loss has {classes} classes.",
            remedy="Give one label a row and one logit a class, in the registered order.",
        )
    indices = labels.cpu().numpy()
    if (odd := indices[(indices < 0) | (indices >= classes)]).size:
        cause = f"There is a label of {odd[0]}, and the classes run from 0 to {classes - 1}."
        raise InputError("unknown_label", cause, "Leave unlabelled rows out of the batch.")
    return indices
