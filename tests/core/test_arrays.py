"""The column-by-column paths for narrow matrices give what plain numpy gives."""

import numpy as np
import pytest
from scipy.special import softmax

from calibrant.core import arrays


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(5, 2), (300, 2), (300, 3), (300, 20), (300, 21)])
def test_row_operations_agree_with_numpy_on_ties_and_masks(shape, order):
    rng = np.random.default_rng(0)
    matrix = np.asarray(rng.normal(size=shape).round(), np.float32, order=order)
    matrix[::3, 0] = -np.inf
    columns, rows = rng.integers(shape[1], size=shape[0]), rng.integers(shape[0], size=40)
    assert np.array_equal(arrays.NUMPY.floats(matrix), matrix)
    assert np.array_equal(arrays.best_columns(matrix), matrix.argmax(axis=1))
    assert np.array_equal(arrays.row_max(matrix)[:, 0], matrix.max(axis=1))
    assert np.array_equal(arrays.pick(matrix, columns), matrix[np.arange(shape[0]), columns])
    assert np.array_equal(arrays.take_rows(matrix, rows), matrix[rows])
    assert arrays.softmax(matrix) == pytest.approx(softmax(matrix, axis=1), abs=1e-6)
