"""What needs autograd. The losses here work with any `torch.nn.Module`."""

from calibrant.training.csada import CsadaLoss, targeted_adversaries
from calibrant.training.soft_labels import LcaSoftLabelLoss, interpolate

__all__ = ["CsadaLoss", "LcaSoftLabelLoss", "interpolate", "targeted_adversaries"]
