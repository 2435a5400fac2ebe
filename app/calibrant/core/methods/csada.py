"""CSADA on the head. It needs autograd, so the fit itself is in `calibrant.training`."""

from calibrant.core.methods.base import DatasetName, Method, Number

METHOD = Method(
    name="csada",
    summary="Retrain the head with adversaries aimed across the costliest boundaries.",
    objective="cost",
    fit=lambda data, problem: problem.trainers["csada"](data, problem),
    needs=("costs", "features"),
    trains=True,
    params={
        "lambda": Number(0, 1000),
        "tau": Number(0, 100),
        "epsilon": Number(0, 100),
        "steps": Number(1, 100_000, whole=True),
        "hidden": Number(0, 4096, whole=True),
        "train": DatasetName(),
    },
)
