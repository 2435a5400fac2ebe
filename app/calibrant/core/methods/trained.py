"""The methods that retrain the head. They need autograd, so `calibrant.training` fits them."""

from calibrant.core.methods.base import Choice, DatasetName, Method, Number

CSADA = Method(
    name="csada",
    summary="Retrain the head with adversaries aimed across the costliest boundaries.",
    objective="cost",
    fit=lambda data, problem: problem.trainers["csada"](data, problem),
    needs=("costs", "features"),
    params={
        "lambda": Number(0, 1000),
        "tau": Number(0, 100),
        "epsilon": Number(0, 100),
        "steps": Number(1, 100_000, whole=True),
        "hidden": Number(0, 4096, whole=True),
        "train": DatasetName(),
    },
    fits="head",
    trains=True,
)

LCA_HEAD = Method(
    name="lca-head",
    summary="Retrain the head with soft labels from the hierarchy, and blend it with a plain one.",
    objective="lca",
    fit=lambda data, problem: problem.trainers["lca-head"](data, problem),
    needs=("hierarchy", "features"),
    params={
        "form": Choice(("ce", "bce")),
        "lambda": Number(0, 1000),
        "power": Number(0.01, 100),
        "alpha": Number(0, 1),
        "steps": Number(1, 100_000, whole=True),
        "train": DatasetName(),
    },
    fits="head",
    trains=True,
)
