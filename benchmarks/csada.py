"""Whole-network CSADA on Fashion-MNIST over three seeds: `python -m benchmarks.csada`."""

import numpy as np
import torch

from benchmarks.severity import pareto_costs
from benchmarks.support.timing import print_table, verdict
from examples.csada_fashion import COSTS, Result, evaluate, networks
from examples.fashion import CLASSES, evaluation_split

LOOK_ALIKES = 1 - torch.eye(len(CLASSES))
for true, predicted in (("shirt", "t-shirt"), ("coat", "pullover"), ("ankle-boot", "sneaker")):
    LOOK_ALIKES[CLASSES.index(true), CLASSES.index(predicted)] = 25

MATRICES = {
    "the demo's prices": COSTS,
    "three look-alike pairs": LOOK_ALIKES,
    "Pareto draws": torch.tensor(pareto_costs(len(CLASSES), 0).matrix),
}


def main():
    test, seeds = evaluation_split(), [networks(seed, *MATRICES.values()) for seed in range(3)]
    for place, (name, costs) in enumerate(MATRICES.items(), 2):
        rows, means = [], []
        for title, index in (("trained", 0), ("control", 1), ("CSADA", place)):
            results = [evaluate(each[index], test, costs) for each in seeds]
            means.append(mean := Result(*np.mean(results, axis=0)))
            each_cost = ", ".join(f"{result.cost:.3f}" for result in results)
            each_count = ", ".join(str(result.costliest) for result in results)
            figures = f"{mean.cost:.3f} ({each_cost})", f"{mean.costliest:.1f} ({each_count})"
            rows.append((title, f"{mean.accuracy:.2%}", *figures))
        _, control, csada = means
        rows.append(
            (
                "target, against the control",
                f"within a point: {verdict(csada.accuracy >= control.accuracy - 0.01)}",
                f"lower: {verdict(csada.cost < control.cost)}",
                f"halved: {verdict(csada.costliest <= control.costliest / 2)}",
            )
        )
        print_table((name, "accuracy", "cost", "errors on the costliest pairs"), rows)


if __name__ == "__main__":
    main()
