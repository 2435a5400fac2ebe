"""Shifted accuracy from lines through many models' accuracies. NaN stands for unknown.

The lines are accuracy-on-the-line (Miller et al., arXiv 2107.04649), LCA-on-the-line (Shi et al.,
arXiv 2407.16067) and agreement-on-the-line (Baek et al., arXiv 2206.13089).
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import LEVEL, normal_cdf, probit
from calibrant.errors import InputError

MIN_MODELS = 3
"""A line through fewer points leaves nothing over to measure its error with."""
_MIN_MODELS_FOR_AGREEMENT = 10
"""Agreement adds two coefficients to the combined line, which fewer models would overfit."""


@dataclass(frozen=True, slots=True)
class Agreements:
    """For pairs of models, by number, the share of rows on which both predict the same class."""

    pairs: Vector
    id: Vector
    ood: Vector

    def model_means(self, values: Vector, models: int) -> Vector:
        """The mean of `values` over each model's pairs; NaN for a model in none."""
        totals = np.bincount(self.pairs.ravel(), np.repeat(values, 2), models)
        counts = np.bincount(self.pairs.ravel(), minlength=models)
        return np.where(counts > 0, totals / np.maximum(counts, 1), np.nan)


@dataclass(frozen=True, slots=True)
class Zoo:
    """A set of models for one task, with one entry a model in each array."""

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


@dataclass(frozen=True, slots=True)
class LineEstimate:
    name: str
    estimate: float
    low: float
    high: float
    line: str
    extrapolated: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    lines: dict[str, Line]
    best_line: str | None
    estimates: list[LineEstimate]
    ranking: list[str]
    """Best first."""
    ranked_by: Literal["ood_accuracy", "id_lca", "id_accuracy"]
    warnings: list[str]


def require_enough(models: int, known: int = 0) -> None:
    if models < MIN_MODELS or 0 < known < MIN_MODELS:
        found = f"only {known} of these {models}" if known else f"`models` has only {models}"
        raise InputError(
            code="too_few_models",
            cause=f"A line needs {MIN_MODELS} models with a known shifted accuracy, and {found}"
            f"{' have one' * bool(known)}.",
            remedy=f"Add models; or, for a ranking, send {MIN_MODELS} with no shifted accuracy.",
        )


def compare(zoo: Zoo) -> Comparison:
    """Fit every line, and estimate each unknown model from the best one that covers it.

    Args:
        zoo: The models' figures. `ood_accuracy` is NaN for those to estimate.

    Example:
        >>> compare(Zoo(names, id_accuracy, id_lca, ood_accuracy)).estimates
    """
    known = np.isfinite(zoo.ood_accuracy)
    require_enough(len(zoo.names), int(known.sum()))
    lines = fit_lines(zoo)
    if not known.any():
        return _ranking_only(zoo, lines)
    validated = [name for name, line in lines.items() if np.isfinite(line.loo_mae)]
    if not validated:
        raise InputError(
            code="too_few_models",
            cause=f"Of the {known.sum()} models with a known shifted accuracy, fewer than "
            f"{MIN_MODELS} have an `id_accuracy` or an `id_lca`, or they all have the same one.",
            remedy="Add models that differ in their in-distribution figures.",
        )
    validated.sort(key=lambda name: lines[name].loo_mae)

    estimates, warnings, accuracy = [], [], zoo.ood_accuracy.copy()
    for model in np.flatnonzero(~known):
        best = next((name for name in validated if np.isfinite(lines[name].predicted[model])), None)
        if best is None:
            warnings.append(f"{zoo.names[model]!r} has none of the figures that the lines use.")
            continue
        line = lines[best]
        accuracy[model] = line.predicted[model]
        figures = (float(each[model]) for each in (line.predicted, line.low, line.high))
        estimate, low, high = figures
        outside = bool(line.extrapolated[model])
        estimates.append(LineEstimate(zoo.names[model], estimate, low, high, best, outside))
    ranking = [zoo.names[model] for model in np.argsort(-accuracy, kind="stable")]
    return Comparison(lines, validated[0], estimates, ranking, "ood_accuracy", warnings)


def _ranking_only(zoo: Zoo, lines: dict[str, Line]) -> Comparison:
    by_lca = bool(np.isfinite(zoo.id_lca).all())
    order = zoo.id_lca if by_lca else -zoo.id_accuracy
    if np.isnan(order).any():
        raise InputError(
            code="nothing_to_rank_by",
            cause="No shifted accuracy is known, and "
            f"{zoo.names[np.isnan(zoo.id_lca).argmax()]!r} has no LCA distance to rank it by.",
            remedy="Give every model an `id_lca`, or every model an `id_accuracy`.",
        )
    ranking = [zoo.names[model] for model in np.argsort(order, kind="stable")]
    warning = (
        "No shifted accuracy is known, so this is only a ranking, by in-distribution "
        f"{'LCA distance' if by_lca else 'accuracy, since some models have no LCA distance'}. "
        f"Give the shifted accuracy of at least {MIN_MODELS} models for estimates."
    )
    return Comparison(lines, None, [], ranking, "id_lca" if by_lca else "id_accuracy", [warning])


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
    blocks = [{"probit_id_accuracy": probit(zoo.id_accuracy)}, {"id_lca": zoo.id_lca}]
    known = np.isfinite(zoo.ood_accuracy).sum()
    if (agreed := zoo.agreements) is not None and known >= _MIN_MODELS_FOR_AGREEMENT:
        sides = {"probit_id_agreement": agreed.id, "probit_ood_agreement": agreed.ood}
        means = {name: agreed.model_means(side, len(zoo.names)) for name, side in sides.items()}
        blocks.append({name: probit(mean) for name, mean in means.items()})
    taken: dict[str, Vector] = {}
    line = None
    for block in blocks:
        if wider := _regress(taken | block, zoo.ood_accuracy, on_probits=True):
            taken, line = taken | block, wider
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
    half = _t_quantile(freedom, len(target)) * error

    def as_accuracy(values: Vector) -> Vector:
        return normal_cdf(values) if on_probits else np.clip(values, 0, 1)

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


def aline(agreements: Agreements, id_accuracy: Vector) -> tuple[Vector, Vector]:
    """ALine-S's and ALine-D's shifted accuracies. Neither looks at a shifted label.

    ALine-D's equations are solved for each model's distance from ALine-S. That is the paper's
    answer when all pairs are given, and the solution nearest to ALine-S when too few are.
    """
    before, after = probit(agreements.id), probit(agreements.ood)
    slope, intercept = np.polyfit(before, after, 1)
    simple = slope * probit(id_accuracy) + intercept

    residuals = after - (slope * before + intercept)
    models, ends = len(id_accuracy), agreements.pairs.ravel()
    gram = np.diag(np.bincount(ends, minlength=models)).astype(np.float64)
    np.add.at(gram, (ends, agreements.pairs[:, ::-1].ravel()), 1)
    moments = 2 * np.bincount(ends, np.repeat(residuals, 2), models)
    return normal_cdf(simple), normal_cdf(simple + np.linalg.lstsq(gram, moments)[0])


def _agreement_lines(zoo: Zoo) -> dict[str, Line]:
    """Their R² is that of the agreements. They are fitted to no accuracy, so none is left out."""
    agreed = zoo.agreements
    if agreed is None or len(agreed.id) < MIN_MODELS or np.isnan(zoo.id_accuracy).all():
        return {}
    before, after = probit(agreed.id), probit(agreed.ood)
    if np.ptp(before) < 1e-9:
        return {}
    slope, intercept = np.polyfit(before, after, 1)
    lines = {}
    for name, predicted in zip(("aline_s", "aline_d"), aline(agreed, zoo.id_accuracy), strict=True):
        known = np.isfinite(predicted + zoo.ood_accuracy)
        errors = (predicted - zoo.ood_accuracy)[known]
        scored = len(errors) >= MIN_MODELS
        half = (
            _t_quantile(len(errors), len(errors)) * np.sqrt(np.mean(errors**2))
            if scored
            else np.nan
        )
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


def _t_quantile(freedom: int, models: int) -> float:
    """Student's quantile, widened because the best of several lines was chosen on few models."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + LEVEL) / 2)) * (1 + 2 / models)


def _correlation(first: Vector, second: Vector) -> float:
    if len(first) < MIN_MODELS or min(np.ptp(first), np.ptp(second)) < 1e-12:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def _rank_correlation(first: Vector, second: Vector) -> float:
    """Spearman's, with ties given their mean rank."""

    def ranks(values: Vector) -> Vector:
        ordered = np.sort(values)
        return np.add(ordered.searchsorted(values), ordered.searchsorted(values, "right"))

    return _correlation(ranks(first), ranks(second))
