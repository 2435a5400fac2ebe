"""Everything that needs torch. The losses here work with any `torch.nn.Module`."""

from calibrant.training.losses import CsadaLoss, LcaSoftLabelLoss, interpolate, targeted_adversaries

__all__ = ["CsadaLoss", "LcaSoftLabelLoss", "interpolate", "targeted_adversaries"]
