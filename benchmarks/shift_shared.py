"""Lines across the models of lca-zoo, and `ood_scores` on the out-of-scope queries of clinc-lt."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.support.data import shared_facts, shared_split
from benchmarks.support.lca_zoo import SHIFTS, zoos
from benchmarks.support.timing import print_table, verdict
from calibrant.core.fit import fit
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.core.shift.lines import fit_lines


def lines():
    agreed, plain = zip(
        *((fit_lines(zoo), fit_lines(replace(zoo, agreements=None))) for zoo in zoos()), strict=True
    )
    rows = [
        [f"R², `{name}`", *(f"{each[name].r2:.3f}" for each in plain), "", ""]
        for name in ("accuracy", "lca")
    ]
    for title, fitted, name, target in [
        ("`accuracy`", plain, "accuracy", None),
        ("`lca`", plain, "lca", None),
        ("`aline_s`", agreed, "aline_s", None),
        ("`aline_d`", agreed, "aline_d", None),
        ("`combined`", plain, "combined", 0.039),
        ("`combined`, with agreements", agreed, "combined", 0.028),
    ]:
        errors = [each[name].loo_mae for each in fitted]
        aim = f"{target}: {verdict(np.mean(errors) <= target)}" if target else ""
        rows.append([f"error, {title}", *(f"{e:.3f}" for e in (*errors, np.mean(errors))), aim])
    print_table(["", *SHIFTS, "mean", "target"], rows)


def ood_scores():
    validation, usual, odd = (shared_split("clinc-lt", split) for split in ("val", "test", "oos"))
    adjuster = fit(validation, shared_facts("clinc-lt"), FitRequest("temperature")).adjuster
    predict = Predictor.asking(adjuster, include=["ood_scores"])

    def row(name, given, target):
        low, high = (predict(given(data.outputs)).arrays["ood_scores"] for data in (usual, odd))
        auroc = roc_auc_score([0] * len(low) + [1] * len(high), np.concatenate([low, high]))
        flagged = (f"{np.mean(scores > 0.95):.1%}" for scores in (low, high))
        return [name, f"{auroc:.3f}", f"{target}: {verdict(auroc >= target)}", *flagged]

    print_table(
        ["scored from", "AUROC", "target", "`test` rows over 0.95", "`oos` rows over 0.95"],
        [
            row("logits", lambda outputs: Outputs(outputs.logits), 0.92),
            row("logits and features", lambda outputs: outputs, 0.95),
        ],
    )


if __name__ == "__main__":
    lines()
    ood_scores()
