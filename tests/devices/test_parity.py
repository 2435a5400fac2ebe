"""Every method gives numpy's answers under torch, on the CPU and on CUDA.

This file needs only torch, numpy and array-api-compat, so it can be carried to any GPU machine:

    PYTHONPATH=app python -m unittest tests/devices/test_parity.py
"""

import unittest
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import torch

from calibrant.core.fit import fit
from calibrant.core.selection import METHODS
from calibrant.training import run
from calibrant.training.trainers import TRAINERS
from tests.support.equipped import equipped, quick


def request(method):
    return quick(method, coverage=0.9, target_accuracy=0.9)


@cache
def on_numpy(method):
    spec, data = equipped(method)
    return fit(data, spec, request(method), trainers=TRAINERS)


@contextmanager
def as_strict_as_cuda():
    """Refuse on the CPU what CUDA would: numpy calls on tensors, and tensors off the device."""
    refuse = mock.patch.object(torch.Tensor, "__array__", side_effect=TypeError("use host()"))
    with refuse, torch.device("meta"):
        yield


class Parity(unittest.TestCase):
    def check(self, device):
        for method in METHODS:
            with self.subTest(method):
                spec, data = equipped(method)
                ours = run.fit_on_device(data, spec, request(method), device=device)
                self.assertEqual(ours.device, device)
                found, expected = (
                    outcome.adjuster.score(data.outputs).probabilities
                    for outcome in (ours, on_numpy(method))
                )
                np.testing.assert_allclose(found, expected, atol=0.02)

    def test_cpu(self):
        with as_strict_as_cuda():
            self.check("cpu")

    @unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA device")
    def test_cuda(self):
        self.check("cuda:0")

    @unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA device")
    def test_cuda_with_data_that_does_not_fit(self):
        with mock.patch.object(run, "_SHARE_OF_FREE_MEMORY", 0):
            self.check("cuda:0")
