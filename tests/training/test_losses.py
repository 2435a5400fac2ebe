"""The public losses against naive transcriptions of the papers' formulas."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from calibrant.core.adjuster.costs import AmountCosts, costs_document
from calibrant.core.adjuster.hierarchy import hierarchy_document
from calibrant.errors import InputError
from calibrant.training import CsadaLoss, LcaSoftLabelLoss, interpolate, targeted_adversaries
from tests.devices.simulated import SimulatedCuda
from tests.support.penalties import names, random_sparse, random_tree, table

COSTS = np.array([[0.5, 1, 4, 2], [1, 0, 1, 3], [2, 0, 0, 1], [5, 1, 1, 0]])


@pytest.fixture
def case():
    """A small network, and rows of which it gets all but four right."""
    torch.manual_seed(1)
    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 4, bias=False)).double()
    inputs = 2 * torch.randn(24, 3, dtype=torch.float64)
    labels = model(inputs).argmax(dim=1)
    labels[:4] = (labels[:4] + 1) % 4
    return model, inputs, labels


def naive_adversary(model, x, label, target, radius, steps, size):
    """One row's adversary, and why it stopped."""
    if model(x).argmax() != label:
        return x, "wrong"
    now = x
    for _ in range(steps):
        point = now.clone().requires_grad_()
        [slope] = torch.autograd.grad(model(point).log_softmax(0)[target], point)
        tried = x + (now + size * slope / slope.abs().max() - x).clamp(-radius, radius)
        if model(tried).argmax() == target:
            return tried, "reached"
        if model(tried).argmax() != label:
            return now, "rejected"
        now = tried
    return now, "spent"


def test_adversaries_climb_stop_and_are_rejected_as_in_the_paper(case):
    model, inputs, labels = case
    targets = (labels + 1 + torch.arange(24) % 3) % 4
    found = targeted_adversaries(model, inputs, labels, targets, 1.2, steps=6, step_size=0.3)
    naive = [
        naive_adversary(model, *row, 1.2, 6, 0.3)
        for row in zip(inputs, labels, targets, strict=True)
    ]
    assert {reason for _, reason in naive} == {"wrong", "reached", "rejected", "spent"}
    torch.testing.assert_close(found, torch.stack([point for point, _ in naive]))
    with SimulatedCuda():  # There, rows that stop are masked and not dropped.
        attacked = model.cuda(), inputs.cuda(), labels, targets
        on_gpu = targeted_adversaries(*attacked, 1.2, steps=6, step_size=0.3).cpu()
    torch.testing.assert_close(on_gpu, found)


def adversarial_losses(model, inputs, labels):
    """[N, K]: the loss of each row's adversary towards each class."""
    with torch.no_grad():
        towards = [
            targeted_adversaries(model, inputs, labels, torch.full_like(labels, target), 1.0)
            for target in range(4)
        ]
        return torch.stack([cross_entropy(model(x), labels, reduction="none") for x in towards], 1)


SHARES = torch.tensor((COSTS * (1 - np.eye(4))) ** 2 / ((COSTS * (1 - np.eye(4))) ** 2).sum())


def test_the_full_csada_loss_is_the_formula(case):
    model, inputs, labels = case
    extra = (SHARES[labels] * adversarial_losses(*case)).sum(dim=1).mean()
    found = CsadaLoss(COSTS, 1.0, weight=3, power=2, stochastic=False)(model, inputs, labels)
    assert found.item() == pytest.approx((cross_entropy(model(inputs), labels) + 3 * extra).item())


def test_the_stochastic_loss_averages_to_a_draw_among_all_pairs(case):
    model, inputs, labels = case
    inputs, labels = inputs[labels != 0], labels[labels != 0]
    losses = adversarial_losses(model, inputs, labels)
    expected = sum(SHARES[true] @ losses[labels == true].mean(dim=0) for true in labels.unique())
    loss = CsadaLoss(COSTS, 1.0, weight=1, power=2, generator=torch.Generator().manual_seed(0))
    plain = cross_entropy(model(inputs), labels).item()
    draws = np.array([loss(model, inputs, labels).item() - plain for _ in range(150)])
    assert draws.mean() == pytest.approx(expected.item(), abs=3 * draws.std() / 150**0.5)


def test_the_attack_leaves_modes_statistics_and_gradients_alone():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 4))
    model[2].eval()
    inputs, labels = torch.rand(64, 2, 3), torch.arange(64) % 4
    loss = CsadaLoss(COSTS, 0.5, bounds=(0, 1))(model, inputs, labels)
    assert [layer.training for layer in model] == [True, True, False, True]
    assert model[1].num_batches_tracked == 1
    assert loss.requires_grad
    assert model[3].weight.grad is None
    moved = targeted_adversaries(model, inputs, labels, (labels + 1) % 4, 0.5, bounds=(0, 1))
    assert moved.min() == 0
    assert moved.max() <= 1


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_an_rnn_is_attacked_without_dropout_in_the_mode_that_cudnn_can_differentiate(kind, device):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = kind(3, 4, num_layers=2, dropout=0.5, batch_first=True)

        def forward(self, inputs):
            modes.append((self.rnn.training, self.rnn.dropout))
            return self.rnn(inputs)[0][:, -1]

    torch.manual_seed(0)
    modes, model, inputs = [], Reader().to(device), torch.randn(32, 5, 3, device=device)
    labels = model.eval()(inputs).argmax(dim=1)
    modes.clear()
    CsadaLoss(COSTS, 0.1, stochastic=False)(model.train(), inputs, labels).backward()
    assert modes == [(True, 0.5), *[(True, 0.0)] * 7]
    assert model.rnn.dropout == 0.5
    assert model.rnn.weight_ih_l0.grad.any()


def test_costs_by_amount_are_taken_at_the_amount_of_each_class():
    classes, amounts = np.arange(4), np.array([1, 10, 0, 2])
    reply = costs_document(AmountCosts((), COSTS, COSTS.T), names(4))
    expected = CsadaLoss(COSTS + amounts[:, None] * COSTS.T, 1.0).shares(classes)
    np.testing.assert_allclose(CsadaLoss(reply, 1.0, amount=amounts).shares(classes), expected)
    with pytest.raises(InputError, match="typical amount"):
        CsadaLoss(reply, 1.0)


def test_costs_of_nothing_leave_plain_cross_entropy(case):
    model, inputs, labels = case
    assert CsadaLoss(np.zeros((4, 4)), 1.0)(*case) == cross_entropy(model(inputs), labels)


@pytest.mark.parametrize("form", ["ce", "bce"])
@pytest.mark.parametrize("power", [1, 25])
def test_the_soft_label_loss_is_the_formula(form, power):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 9, "depth")
    logits, labels = torch.tensor(rng.standard_normal((20, 9))), torch.arange(20) % 9
    raised = table(tree, 9) ** power
    soft = torch.tensor(1 - (raised - raised.min()) / np.ptp(raised))[labels]
    if form == "ce":
        alignment = -soft * logits.softmax(1).log()
    else:
        alignment = -soft * logits.sigmoid().log() - (1 - soft) * (1 - logits.sigmoid()).log()
    expected = (0.03 * cross_entropy(logits, labels) + alignment.mean()).item()
    for given in (tree, hierarchy_document(tree), table(tree, 9).tolist()):
        found = LcaSoftLabelLoss(given, power=power, form=form)(logits, labels)
        assert found.item() == pytest.approx(expected, rel=1e-5)


def test_the_services_sparse_reply_gives_the_shares_of_its_matrix():
    costs, classes = random_sparse(np.random.default_rng(0), 6), np.arange(6)
    shares = CsadaLoss(costs_document(costs, names(6)), 1.0).shares(classes)
    np.testing.assert_allclose(shares, CsadaLoss(table(costs, 6)[:, :6], 1.0).shares(classes))
    assert shares.sum() == pytest.approx(1)


def test_interpolation_makes_a_new_module():
    plain, soft = nn.Linear(2, 3), nn.Linear(2, 3)
    mixed = interpolate(plain, soft, 0.25)
    torch.testing.assert_close(mixed.weight, 0.75 * plain.weight + 0.25 * soft.weight)


def test_misuse_is_refused(case):
    model, inputs, labels = case
    with pytest.raises(InputError, match="3 classes"):
        CsadaLoss(np.ones((3, 3)), 1.0)(*case)
    with pytest.raises(InputError, match="-100"):
        LcaSoftLabelLoss(COSTS)(model(inputs), torch.full_like(labels, -100))
    with pytest.raises(InputError, match="negative"):
        CsadaLoss(-COSTS, 1.0)
