"""Lines through many models' accuracies before and after a shift. NaN stands for unknown."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import LEVEL
from calibrant.core.shift.agreement import Agreements, aline
from calibrant.core.shift.normal import probit, unprobit

FEWEST = 3
"""A line through fewer points leaves nothing over to measure its error with."""
_FEWEST_FOR_AGREEMENT = 10
"""Agreement adds two coefficients to the combined line, which fewer models would overfit."""


@dataclass(frozen=True, slots=True)
class Zoo:
    """One entry a model."""

    names: tuple[str, ...]
    id_accuracy: Vector
    id_lca: Vector
    ood_accuracy: Vector
    agreements: Agreements | None = None


@dataclass(frozen=True, slots=True)
class Line:
    """How well a line fits, and what it says of each model."""

    r2: float
    rank_correlation: float
    loo_mae: float
    models: int
    """How many models with a known shifted accuracy it was scored on."""
    on_probits: bool
    coefficients: dict[str, float]
    predicted: Vector
    low: Vector
    high: Vector
    extrapolated: Vector


def fit_lines(zoo: Zoo) -> dict[str, Line]:
    """Every line that the zoo has enough models for."""
    lines = {
        "accuracy": _regress({"id_accuracy": zoo.id_accuracy}, zoo.ood_accuracy),
        "lca": _regress({"id_lca": zoo.id_lca}, zoo.ood_accuracy),
        "combined": _combined(zoo),
        **_agreement_lines(zoo),
    }
    return {name: line for name, line in lines.items() if line is not None}


def _combined(zoo: Zoo) -> Line | None:
    """All that was supplied, or as much of it as there are models to fit."""
    offers = [{"probit_id_accuracy": probit(zoo.id_accuracy)}, {"id_lca": zoo.id_lca}]
    known = np.isfinite(zoo.ood_accuracy).sum()
    if (agreed := zoo.agreements) is not None and known >= _FEWEST_FOR_AGREEMENT:
        sides = {"probit_id_agreement": agreed.id, "probit_ood_agreement": agreed.ood}
        means = {name: agreed.model_means(side, len(zoo.names)) for name, side in sides.items()}
        offers.append({name: probit(mean) for name, mean in means.items()})
    taken: dict[str, Vector] = {}
    line = None
    for offer in offers:
        if wider := _regress(taken | offer, zoo.ood_accuracy, on_probits=True):
            taken, line = taken | offer, wider
    return line


def _regress(inputs: dict[str, Vector], accuracy: Vector, on_probits: bool = False) -> Line | None:
    """Least squares, with the classical prediction interval; None if it cannot be validated."""
    design = np.column_stack([np.ones(len(accuracy)), *inputs.values()])
    known = np.isfinite(design).all(axis=1) & np.isfinite(accuracy)
    freedom = int(known.sum()) - design.shape[1]
    if freedom < 1 or np.linalg.matrix_rank(design[known]) < design.shape[1]:
        return None
    target = probit(accuracy[known]) if on_probits else accuracy[known]
    inverse = np.linalg.pinv(design[known])
    coefficients = inverse @ target
    fitted = design @ coefficients
    residuals = target - fitted[known]
    leverage = ((design @ inverse) ** 2).sum(axis=1)
    left_out = target - residuals / np.maximum(1 - leverage[known], 1e-9)
    error = np.sqrt(residuals @ residuals / freedom * (1 + leverage))
    half = _reach(freedom, len(target)) * error

    def as_accuracy(values: Vector) -> Vector:
        return unprobit(values) if on_probits else np.clip(values, 0, 1)

    # Several inputs can each be in range and still be a combination that no fitted model had.
    extrapolated = _outside(design, known) | (leverage > leverage[known].max() + 1e-9)
    return Line(
        r2=_correlation(fitted[known], target) ** 2,
        rank_correlation=_rank_correlation(fitted[known], target),
        loo_mae=float(np.abs(as_accuracy(left_out) - accuracy[known]).mean()),
        models=int(known.sum()),
        on_probits=on_probits,
        coefficients=dict(zip(["intercept", *inputs], coefficients.tolist(), strict=True)),
        predicted=as_accuracy(fitted),
        low=as_accuracy(fitted - half),
        high=as_accuracy(fitted + half),
        extrapolated=extrapolated,
    )


def _agreement_lines(zoo: Zoo) -> dict[str, Line]:
    """Their R² is that of the agreements. They are fitted to no accuracy, so none is left out."""
    agreed = zoo.agreements
    if agreed is None or len(agreed.id) < FEWEST or np.isnan(zoo.id_accuracy).all():
        return {}
    before, after = probit(agreed.id), probit(agreed.ood)
    if np.ptp(before) < 1e-9:
        return {}
    slope, intercept = np.polyfit(before, after, 1)
    lines = {}
    for name, predicted in zip(("aline_s", "aline_d"), aline(agreed, zoo.id_accuracy), strict=True):
        known = np.isfinite(predicted + zoo.ood_accuracy)
        errors = (predicted - zoo.ood_accuracy)[known]
        scored = len(errors) >= FEWEST
        half = _reach(len(errors), len(errors)) * np.sqrt(np.mean(errors**2)) if scored else np.nan
        lines[name] = Line(
            r2=_correlation(before, after) ** 2,
            rank_correlation=_rank_correlation(predicted[known], zoo.ood_accuracy[known]),
            loo_mae=float(np.abs(errors).mean()) if scored else np.nan,
            models=len(errors),
            on_probits=True,
            coefficients={"intercept": float(intercept), "probit_id_accuracy": float(slope)},
            predicted=predicted,
            low=np.maximum(predicted - half, 0),
            high=np.minimum(predicted + half, 1),
            extrapolated=_outside(zoo.id_accuracy[:, None], known),
        )
    return lines


def _outside(inputs: Vector, known: Vector) -> Vector:
    """Which models have an input beyond those of the `known` ones."""
    low, high = inputs[known].min(0, initial=np.inf), inputs[known].max(0, initial=-np.inf)
    return np.asarray(((inputs < low) | (inputs > high)).any(axis=1))


def _reach(freedom: int, models: int) -> float:
    """Student's quantile, and more: among few models, the best of several lines was also lucky."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + LEVEL) / 2)) * (1 + 2 / models)


def _correlation(first: Vector, second: Vector) -> float:
    if len(first) < FEWEST or min(np.ptp(first), np.ptp(second)) < 1e-12:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def _rank_correlation(first: Vector, second: Vector) -> float:
    """Spearman's, with ties given their mean rank."""

    def ranks(values: Vector) -> Vector:
        ordered = np.sort(values)
        return np.add(ordered.searchsorted(values), ordered.searchsorted(values, "right"))

    return _correlation(ranks(first), ranks(second))
