"""Every method and option on a simulated CUDA device, and on a real one if the machine has one.

It needs no server. On a GPU machine with `calibrant-lite`'s dependencies, torch and pytest, run:

    PYTHONPATH=app python -m pytest --noconftest tests/devices
"""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

import calibrant
from benchmarks.support.data import long_tailed
from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS, folds
from calibrant.errors import InputError
from calibrant.local import fit_on
from calibrant.training import CsadaLoss, LcaSoftLabelLoss
from calibrant.training.devices import fit_on_device, resolve_device
from calibrant.training.trainers import TRAINERS
from tests.devices.simulated import SimulatedCuda, counting_real_syncs
from tests.support.equipped import equipped, quick
from tests.support.tasks import PRIOR, biased, shops, tagged

GPU, HAS_GPU = "cuda:0", torch.cuda.is_available()
ROWS = 240
MOST_SYNCS = {"auto": 1500, "csada": 70}
"""For each fold. `benchmarks.gpu` counts them at full size."""
ONE_SETTING = {
    "csada": {"steps": 2, "lambda": 1.0, "tau": 1.0},
    "lca-head": {"steps": 2, "lambda": 1.0, "power": 1.0, "form": "bce", "alpha": 0.5},
}


@contextmanager
def counting_simulated_syncs():
    with SimulatedCuda() as device:
        yield device.syncs


@pytest.fixture(params=["simulated", *["real"] * HAS_GPU])
def cuda(request, monkeypatch):
    """A context in which `cuda:0` works. It gives the host's waits for the device, by call site."""
    if request.param == "real":
        return counting_real_syncs
    monkeypatch.setattr(folds, "ENOUGH_ROWS", 1)  # The simulation is slow, and one fold will do.
    return counting_simulated_syncs


def assert_alike(outcome, expected, outputs):
    ours, theirs = (each.adjuster.score(outputs).probabilities for each in (outcome, expected))
    np.testing.assert_allclose(ours, theirs, atol=0.02)


@pytest.mark.parametrize(
    "breach",
    [
        lambda ones: ones + torch.ones(2),
        lambda ones: ones.numpy(),
        lambda ones: np.asarray(ones),
        lambda ones: torch.ones(2)[ones.long()],
        lambda ones: ones.long()[None] @ ones.long()[:, None],
    ],
)
def test_the_device_refuses_what_cuda_refuses(cuda, breach):
    with cuda(), pytest.raises((RuntimeError, TypeError)):
        breach(torch.ones(2, device=GPU))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_numpys_answers(cuda, method):
    spec, data = equipped(method, ROWS)
    request = quick(method, coverage=0.9, target_accuracy=0.9)
    request = replace(request, params=ONE_SETTING.get(method, {}))
    with cuda() as syncs:
        outcome = fit_on_device(data, spec, request, device=GPU)
    assert outcome.metadata.device == GPU
    assert syncs.total() <= MOST_SYNCS.get(method, 1000) * max(len(outcome.fitted.folds), 1), syncs
    assert_alike(outcome, fit(data, spec, request, trainers=TRAINERS), data.outputs)


@pytest.mark.parametrize("method", [*ONE_SETTING, "1vs1"])
def test_a_training_set_is_read_on_the_device(cuda, method):
    (spec, data), (_, train) = equipped(method, ROWS), equipped(method, 100)
    request = FitRequest(method, params=ONE_SETTING.get(method, {}))
    with cuda():
        outcome = fit_on_device(data, spec, request, device=GPU, train=train)
    assert_alike(outcome, fit(data, spec, request, train=train, trainers=TRAINERS), data.outputs)


def options():
    """Arguments of `calibrant.fit` that together use every option."""
    random = np.random.default_rng(0)
    logits, labels, segments, _ = shops(ROWS, 4, 2.0, 0)
    four = {"logits": logits, "labels": labels, "method": "vector"}
    two = {"logits": logits[:, :2], "labels": (labels == 1) * 1, "method": "beta"}
    columns = {"weights": random.uniform(0.5, 2, ROWS), "groups": np.arange(ROWS) // 4}
    costs = {"matrix": 1 - np.eye(4), "per_amount": np.triu(np.ones((4, 4)), 1)}
    amounts = {"costs": costs, "amounts": random.exponential(3, ROWS), "objective": "cost"}
    is_masked = (random.random(logits.shape) < 0.2) & (logits < logits.max(axis=1, keepdims=True))
    masked = {"logits": np.where(is_masked, -np.inf, logits), "counts": [90, 30, 10, 3]}
    rare = (random.random(4 * ROWS) < 0.05) * 1
    wide_spec, wide = long_tailed(ROWS, 120)
    tree = [[f"group-{at % 9}", name] for at, name in enumerate(wide_spec.classes)]
    sparse = {"default": 1, "entries": [{"true": "class-0", "predicted": "class-1", "cost": 9}]}
    many = {"logits": wide.outputs.logits, "labels": wide.labels, "classes": wide_spec.classes}
    many |= {"method": "temperature"}
    return {
        "weights and groups": four | columns | {"method": "matrix", "coverage": 0.9},
        "amounts": four | amounts | {"counts": [90, 30, 10, 3], "method": "mla"},
        "trained with columns": four
        | columns
        | amounts
        | {"features": logits, "method": "csada", "params": ONE_SETTING["csada"] | {"hidden": 3}},
        "segments": four
        | {"segments": segments, "method": "auto", "coverage": 0.8, "coverage_by": "segment"},
        "sets by class": four | {"coverage": 0.8, "coverage_by": "class", "prior": "balanced"},
        "recall": two | columns | {"target": {"recall": 0.7}},
        "precision": four | {"target": {"class": "1", "precision": 0.4}},
        "binary f1": two | {"objective": "f1"},
        "macro f1": four | {"objective": "f1"},
        "out of scope": four
        | {"labels": np.where(np.arange(ROWS) % 9, labels, 7), "out_of_scope": 7}
        | {"features": logits, "target_accuracy": 0.6},
        "kept decisions": {
            "probabilities": 1 / (1 + np.exp(-random.normal(rare - 0.5))),
            "labels": rare,
            "method": "beta",
        },
        "masks": four | masked | {"method": "mla+spline", "target_accuracy": 0.6},
        "masks and 1vs1": four | masked | {"method": "1vs1"},
        "masks and a threshold": four | masked | {"target": {"class": "2", "rate": 0.2}},
        "masks and costs": four | masked | amounts,
        "a class left out": four | {"labels": labels % 3, "classes": range(4)},
        "a chain": four | {"counts": [90, 30, 10, 3], "method": "mla+matrix+spline"},
        "features alone": {"features": logits, "labels": labels, "method": "temperature"}
        | {"head": {"weight": np.eye(4), "bias": np.zeros(4)}},
        "half precision": four | {"logits": logits.astype(np.float16)},
        "a reversed view": four | {"logits": np.float32(logits)[::-1], "labels": labels[::-1]},
        "a wide hierarchy": many | {"hierarchy": tree, "objective": "lca"},
        "sparse costs": many | {"costs": sparse, "objective": "cost"},
        "no labels": {"logits": biased(ROWS)[0], "method": "match-prior", "prior": PRIOR},
        "multi-label": dict(zip(("logits", "labels"), tagged(ROWS, 0, 4), strict=False))
        | {"task": "multilabel", "target": {"recall": 0.5}},
    }


OPTIONS = options()


@pytest.mark.filterwarnings("ignore::UserWarning")  # So few rows cannot meet every target.
@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_gives_numpys_answers(cuda, name):
    given = OPTIONS[name]
    with cuda():
        version = calibrant.fit(**given, device=GPU)
    expected = calibrant.fit(**given)
    assert version.metadata["device"] == ("cpu" if name == "multi-label" else GPU)
    rule = "kept" if name == "kept decisions" else expected.metadata["decision"]["rule"]
    assert version.metadata["decision"]["rule"] == rule
    assert version.adjuster.extras.keys() == expected.adjuster.extras.keys()
    inputs = "logits", "probabilities", "features", "amounts", "segments"
    rows = {key: given[key] for key in inputs if key in given}
    ours, theirs = (each.predict(**rows, include="probabilities") for each in (version, expected))
    np.testing.assert_allclose(ours.probabilities, theirs.probabilities, atol=0.02)
    assert np.mean([a == b for a, b in zip(ours.labels, theirs.labels, strict=True)]) > 0.98


@pytest.mark.parametrize("method", ["temperature", "mla"])
def test_the_promotion_guard_gives_numpys_verdict(cuda, method):
    spec, data = equipped(method, ROWS)
    live = fit(equipped(method, 100)[1], spec, FitRequest("ala", coverage=0.9)).version
    with cuda():
        verdict = fit_on_device(data, spec, FitRequest(method), device=GPU, live=live).judge(live)
    assert verdict.promoted == fit(data, spec, FitRequest(method), live=live).judge(live).promoted


def test_training_steps_never_wait_for_the_device(cuda):
    spec, _ = equipped("csada")
    csada, soft_labels = CsadaLoss(spec.costs, 0.5), LcaSoftLabelLoss(spec.hierarchy)
    with cuda() as syncs:
        network, inputs = torch.nn.Linear(6, 6).to(GPU), torch.eye(6, device=GPU)
        labels = network(inputs).argmax(dim=1).cpu()
        syncs.clear()
        (csada(network, inputs, labels) + soft_labels(network(inputs), labels)).backward()
        assert not syncs
        assert network.weight.grad.any()
        assert syncs.total() == 1


@pytest.mark.parametrize(
    ("free", "largest", "device", "retries"),
    [(3e6, np.inf, GPU, 0), (2e7, 1e6, GPU, 1), (2e7, 1e3, "cpu", 2)],
)
def test_a_fit_keeps_to_the_memory_that_there_is(free, largest, device, retries, caplog):
    """The logits take 2.4 MB."""
    (spec, data), request = long_tailed(30_000, 20), FitRequest("temperature")
    with SimulatedCuda(free, largest) as gpu:
        outcome = fit_on_device(data, spec, request, device=GPU)
    assert (outcome.metadata.device, len(caplog.records)) == (device, retries)
    assert gpu.peak <= 1e6
    assert_alike(outcome, fit(data, spec, request), data.outputs)


@pytest.mark.parametrize(
    ("rows", "asked", "fastest", "device"),
    [
        (50, GPU, False, GPU),
        (50, GPU, True, "cpu"),
        (50, "auto", False, "cpu"),
        (1500, "auto", False, GPU),
    ],
)
def test_small_data_stays_on_the_cpu_unless_the_gpu_is_required(rows, asked, fastest, device):
    spec, data = long_tailed(rows, 100)
    with SimulatedCuda():
        outcome = fit_on(asked, data, spec, FitRequest("temperature"), fastest=fastest)
    assert outcome.metadata.device == device


def test_unmasked_logits_are_searched_for_masks_only_once():
    spec, data = equipped("mla", ROWS)
    with SimulatedCuda() as device:
        fit_on_device(data, spec, FitRequest("mla"), device=GPU)
    assert device.syncs["training/devices.py:on_device"] == 1
    assert not [site for site in device.syncs if "inputs.py" in site]


@pytest.mark.parametrize("asked", ["cuda:1", "cuda:x", "gpu", "mps"])
def test_a_device_that_is_not_there_is_refused(asked):
    with SimulatedCuda(), pytest.raises(InputError, match=asked):
        resolve_device(asked)
