import numpy as np
import pytest
import safetensors.numpy

from calibrant.formats.resources.head import read_head
from tests.support.files import refused, saved, written

W = np.arange(12, dtype=np.float32).reshape(3, 4)
B = np.array([0.5, -1, 2], np.float32)


@pytest.mark.parametrize(
    "files",
    [
        {"file": ("head.npz", written(np.savez, weight=W, bias=B))},
        {"file": ("head.npz", written(np.savez, coef_=W.astype(float), intercept_=B))},
        {"file": ("head.safetensors", safetensors.numpy.save({"fc.weight": W, "fc.bias": B}))},
        {"file": ("head.json", {"weight": W.tolist(), "bias": B.tolist()})},
        {"weight": ("w.npy", written(np.save, W)), "bias": ("b.json", B.tolist())},
    ],
)
def test_a_head_in_each_form(tmp_path, files):
    head = read_head({part: saved(tmp_path, *file) for part, file in files.items()}, 3)
    np.testing.assert_array_equal(head.weight, W, strict=True)
    np.testing.assert_array_equal(head.bias, B, strict=True)


def test_a_binary_models_one_row_gives_zero_and_z(tmp_path):
    head = read_head(saved(tmp_path, "head.json", {"weight": [[1, 2]], "bias": [3]}), 2)
    assert head.apply(np.ones((1, 2), np.float32)).tolist() == [[0, 6]]


def test_the_bias_may_be_left_out(tmp_path):
    assert not read_head(saved(tmp_path, "w.npy", written(np.save, W)), 3).bias.any()


@pytest.mark.parametrize(
    ("arrays", "code", "words"),
    [
        ({"weight": W.T}, "wrong_shape", ["(4, 3)", "transpose"]),
        ({"weight": W, "bias": B[:2]}, "wrong_shape", ["(2,)", "(3, 4)"]),
        ({"weight": np.where(W == 5, np.nan, W)}, "not_finite", ["Row 1 "]),
        ({"w": W}, "missing_weight", ["'w'"]),
        ({"weight": W, "b": B}, "unknown_array", ["'b'", "`bias`"]),
        ({"0.weight": W, "2.weight": W}, "ambiguous_array", ["'2.weight'"]),
    ],
)
def test_a_bad_head_is_refused(tmp_path, arrays, code, words):
    with refused(code, *words):
        read_head(saved(tmp_path, "head.npz", written(np.savez, **arrays)), 3)
