"""LCA soft labels on the head. It needs autograd, so the fit itself is in `calibrant.training`."""

from calibrant.core.methods.base import Choice, DatasetName, Method, Number

METHOD = Method(
    name="lca-head",
    summary="Retrain the head with soft labels from the hierarchy, and blend it with a plain one.",
    objective="lca",
    fit=lambda data, problem: problem.trainers["lca-head"](data, problem),
    needs=("hierarchy", "features"),
    trains=True,
    params={
        "form": Choice(("ce", "bce")),
        "lambda": Number(0, 1000),
        "power": Number(0.01, 100),
        "alpha": Number(0, 1),
        "steps": Number(1, 100_000, whole=True),
        "train": DatasetName(),
    },
)
