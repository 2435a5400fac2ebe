"""Each class's mean logit or feature vector."""

from typing import Literal

import numpy as np

from calibrant.core.arrays import Vector, host
from calibrant.core.labelled import Labelled


def class_means(data: Labelled, of: Literal["logits", "features"]) -> Vector:
    """One row a class, all 0 for a class without rows."""
    data = data.take(np.argsort(data.labels, kind="stable"))
    if of == "features":
        runs = ((rows, outputs.features) for rows, outputs in data.chunks())
    else:
        runs = ((batch.rows, batch.logits) for batch in data.batches())
    classes, sums = [], []
    for rows, values in runs:
        present, starts = np.unique(data.labels[rows], return_index=True)
        classes.append(present)
        sums.append(np.add.reduceat(host(values), starts))
    means = np.zeros((data.classes, sums[0].shape[1]), np.float32)
    for present, run in zip(classes, sums, strict=True):
        means[present] += run / data.class_sizes[present, None]
    return means
