"""NannyML's CBPE, run in its own environment: `python cbpe.py IN.npz` prints JSON estimates.

The file holds `labels` and `reference` probabilities, and then one array for each target.
"""

import json
import sys
import warnings

import nannyml
import numpy as np
import pandas as pd


def frame(probabilities):
    table = pd.DataFrame(probabilities, columns=[f"p{k}" for k in range(probabilities.shape[1])])
    return table.assign(predicted=probabilities.argmax(axis=1))


def estimates(labels, reference, *targets):
    classes = reference.shape[1]
    estimator = nannyml.CBPE(
        y_pred_proba="p1" if classes == 2 else {k: f"p{k}" for k in range(classes)},
        y_pred="predicted",
        y_true="label",
        metrics=["accuracy"],
        chunk_number=1,
        problem_type="classification_binary" if classes == 2 else "classification_multiclass",
    ).fit(frame(reference).assign(label=labels))
    for target in targets:
        yield float(estimator.estimate(frame(target)).to_df()["accuracy", "value"].iloc[-1])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(list(estimates(*np.load(sys.argv[1]).values()))))
