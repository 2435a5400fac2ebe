"""Calibrant as a scikit-learn estimator, in the place of `CalibratedClassifierCV`."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold, check_cv, cross_validate
from sklearn.svm import LinearSVC
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter

from calibrant import local
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import checked_outputs
from calibrant.core.data.columns import checked_columns
from calibrant.core.outputs import RowColumns
from calibrant.core.predict import Predictor, require_columns
from calibrant.errors import InputError
from calibrant.formats.python_values import Data, as_column, segment_columns
from calibrant.results.predictions import Predictions

_FOLDS = 5
"""scikit-learn's default."""

_UNSEEN_CLASS_GAP = 10.0
"""How far under a row's lowest logit a class lies that a fold's estimator never saw."""


class CalibrantClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose probabilities and decisions are adjusted by `calibrant.fit`.

    A `FrozenEstimator` is used as it is, and all the rows calibrate it. Any other estimator is
    cross-validated to get the outputs to calibrate on, and then trained on all the rows, as
    `CalibratedClassifierCV(ensemble=False)` does.

    Args:
        estimator: A classifier with `decision_function` or `predict_proba`; by default `LinearSVC`.
        method: A method of `calibrant.fit`. `sigmoid` is Platt scaling, as in scikit-learn.
        cv: The number of stratified folds, or a splitter. By default there are five.
        n_jobs: How many folds to train at once.
        counts: Each class's training count. By default, a cross-validated estimator's own.
        objective, params, prior, costs, hierarchy, coverage, coverage_by, target_accuracy, target,
            confidence: As in `calibrant.fit`.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        estimator_: The fitted classifier.
        version_: The fitted `LocalVersion`, with its `metrics`, `warnings` and `save`.

    Example:
        >>> calibrated = CalibrantClassifier(FrozenEstimator(model)).fit(X_val, y_val)
        >>> calibrated.predict_proba(X_test)
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = "auto",
        cv: Any = None,
        n_jobs: int | None = None,
        objective: str | None = None,
        params: Mapping[str, Any] | None = None,
        prior: Data = None,
        counts: Data = None,
        costs: Data = None,
        hierarchy: Data = None,
        coverage: float | None = None,
        coverage_by: str | None = None,
        target_accuracy: float | None = None,
        target: Mapping[str, Any] | None = None,
        confidence: float | None = None,
    ) -> None:
        self.estimator, self.method, self.cv, self.n_jobs = estimator, method, cv, n_jobs
        self.objective, self.params, self.prior = objective, params, prior
        self.counts, self.costs, self.hierarchy = counts, costs, hierarchy
        self.coverage, self.coverage_by = coverage, coverage_by
        self.target_accuracy, self.target, self.confidence = target_accuracy, target, confidence

    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        groups: Data = None,
        amounts: Data = None,
        segments: Data = None,
        **fit_params: Any,
    ) -> Self:
        """Calibrate on `X` and `y`, and train the estimator too unless it is frozen.

        Args:
            sample_weight: How many rows each one stands for.
            groups: Rows with the same value share a fold, in training and in calibration.
            amounts: What is at stake in each row, for costs with `per_amount`.
            segments: Categories to calibrate by, as a data frame or a mapping of columns.
            **fit_params: Passed to the estimator's `fit`.

        Example:
            >>> CalibrantClassifier(LogisticRegression(), cv=3).fit(X, y, groups=patients)
        """
        if y is None:
            raise ValueError("The estimator requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        X, y = indexable(X, y)
        columns = _row_columns(
            len(y), segments, weights=sample_weight, groups=groups, amounts=amounts
        )
        estimator = self._estimator()
        options = self.get_params(deep=False)

        if isinstance(estimator, FrozenEstimator):
            self.estimator_, self.classes_ = estimator, np.asarray(estimator.classes_)
            outputs = self._outputs(estimator, X)
        else:
            fit_params |= _weights_for(estimator, columns.weights)
            with config_context(enable_metadata_routing=False):
                self.estimator_ = clone(estimator).fit(X, y, **fit_params)
                self.classes_ = np.asarray(self.estimator_.classes_)
                rows, outputs = self._out_of_fold(estimator, X, y, columns.groups, fit_params)
            if self.counts is None:
                sizes = np.bincount(self._indices(y), columns.weights, len(self.classes_))
                options["counts"] = np.maximum(sizes.round(), 1)
            if groups is None and len(np.unique(rows)) < len(rows):
                columns = replace(columns, groups=np.arange(len(y)))  # Repeated splits.
            y, columns = y[rows], columns[rows]

        for name in ("estimator", "cv", "n_jobs"):
            del options[name]
        if self.method == "sigmoid":
            options["method"] = "vector"
        version = local.fit(
            **outputs,
            labels=self._indices(y),
            labels_are="indices",
            classes=self.classes_,
            weights=columns.weights,
            groups=columns.groups,
            amounts=columns.amounts,
            segments=columns.segments,
            **options,
        )
        self.version_ = replace(version, fitted_on=None, held_out=None)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict(self, X: Data, *, amounts: Data = None, segments: Data = None) -> Vector:
        """Each row's decision. Under a `target`, costs or kept decisions it is not the argmax.

        Example:
            >>> (calibrated.predict(X_test) == y_test).mean()
        """
        indices = self.predictions(X, amounts=amounts, segments=segments).indices
        actions = self.version_.adjuster.decisions[len(self.classes_) :]
        decisions = np.array([*self.classes_, *actions], object) if actions else self.classes_
        return decisions.take(indices)

    def predict_proba(self, X: Data, *, segments: Data = None) -> Vector:
        """Calibrated float32 probabilities, with a column for each of `classes_`.

        Example:
            >>> calibrated.predict_proba(X_test)[:, 1]
        """
        check_is_fitted(self)
        adjuster = self.version_.adjuster
        outputs = checked_outputs(self._outputs(self.estimator_, X), len(self.classes_))
        columns = _row_columns(len(outputs), segments)
        require_columns((need for need in adjuster.needs if need != "amounts"), columns)
        return Predictor(adjuster).probabilities(replace(outputs, columns=columns))

    def predictions(
        self, X: Data, *, include: str | Iterable[str] = (), **options: Any
    ) -> Predictions:
        """All that the version says of `X`, with the arguments of `LocalVersion.predict`.

        Example:
            >>> calibrated.predictions(X_test, include="sets").sets
        """
        check_is_fitted(self)
        return self.version_.predict(
            **self._outputs(self.estimator_, X), include=include, **options
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "version_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._estimator()).input_tags
        return tags

    def _estimator(self) -> Any:
        return LinearSVC(random_state=0) if self.estimator is None else self.estimator

    def _out_of_fold(
        self, estimator: Any, X: Data, y: Vector, groups: Vector | None, fit_params: dict[str, Any]
    ) -> tuple[Vector, dict[str, Any]]:
        """The rows that the splits hold out, and their outputs. They need not be a partition."""
        cv = self.cv
        if groups is not None and (cv is None or isinstance(cv, Integral)):
            cv = StratifiedGroupKFold(cv or _FOLDS)
        splits = list(check_cv(cv, y, classifier=True).split(X, y, groups))
        trained = cross_validate(
            estimator,
            X,
            y,
            cv=splits,
            scoring=_no_score,
            n_jobs=self.n_jobs,
            params=fit_params,
            return_estimator=True,
            error_score="raise",
        )["estimator"]
        folds = []
        for fitted, (train, test) in zip(trained, splits, strict=True):
            held_out = _safe_indexing(X, test)
            if get_tags(estimator).input_tags.pairwise:
                held_out = _safe_indexing(held_out, train, axis=1)
            folds.append(self._outputs(fitted, held_out))
        [kind] = folds[0]
        rows = np.concatenate([test for _, test in splits])
        scores = np.concatenate([fold[kind] for fold in folds], dtype=np.float32)
        # The calibration's folds follow the order of the rows, which should not be the splitter's.
        order = np.lexsort((self._indices(y[rows]), scores.max(axis=1), scores.sum(axis=1)))
        return rows[order], {kind: scores[order]}

    def _outputs(self, estimator: Any, X: Data) -> dict[str, Any]:
        """Logits or probabilities by name, with a column for each of `classes_`."""
        if not hasattr(estimator, "decision_function"):
            kind, scores = "probabilities", np.asarray(estimator.predict_proba(X))
        else:
            kind, scores = "logits", np.asarray(estimator.decision_function(X))
        if scores.ndim == 1:  # As two columns, small margins cannot be taken for probabilities.
            scores, margins = np.zeros((len(scores), 2), np.float32), scores
            scores[:, 1] = margins
        if len(estimator.classes_) == len(self.classes_):
            return {kind: scores}
        unseen = scores.min(axis=1, keepdims=True) - _UNSEEN_CLASS_GAP if kind == "logits" else 0
        every_class = np.zeros((len(scores), len(self.classes_))) + unseen
        every_class[:, self._indices(estimator.classes_)] = scores
        return {kind: every_class}

    def _indices(self, labels: Vector) -> Vector:
        order = np.argsort(self.classes_)
        indices: Vector = order.take(
            np.searchsorted(self.classes_, labels, sorter=order), mode="clip"
        )
        if (unknown := self.classes_[indices] != labels).any():
            cause = f"`y` has the label {labels[unknown][0]}, which the estimator does not know."
            raise InputError("unknown_label", cause, "Calibrate on rows of its own classes.")
        return indices


def _row_columns(rows: int, segments: Data, **others: Data) -> RowColumns:
    given = {name: as_column(value, name) for name, value in others.items() if value is not None}
    by_name = {} if segments is None else segment_columns(segments)
    return checked_columns(rows, **given, segments={k: as_column(v, k) for k, v in by_name.items()})


def _weights_for(estimator: Any, weights: Vector | None) -> dict[str, Vector]:
    if weights is None:
        return {}
    if has_fit_parameter(estimator, "sample_weight"):
        return {"sample_weight": weights}
    name = type(estimator).__name__
    warnings.warn(f"{name} takes no sample_weight, so only the calibration uses it.", stacklevel=3)
    return {}


def _no_score(estimator: Any, X: Data, y: Vector) -> float:
    return 0.0
