"""Estimated and realised metrics of traffic, cached in the database, and their gauges."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import Interval
from calibrant.core.shift.drift import Drift
from calibrant.core.shift.estimate import Estimate, MovedClass
from calibrant.errors import CalibrantError, InputError, NotFoundError
from calibrant.limits import MIB
from calibrant.services import models, versions
from calibrant.services.shift.references import StoredReference
from calibrant.services.traffic import windows
from calibrant.services.traffic.labels import Evidence
from calibrant.services.traffic.sampling import (
    Kept,
    SampledRows,
    Totals,
    complete,
    have_one_output,
    of_commonest_kind,
)
from calibrant.services.traffic.windows import StoredWindow, Window
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, Resource, TrafficLabel, TrafficWindow

State: TypeAlias = Literal["withheld", "outputs_changed", "accuracy_dropped", "class_mix_changed"]
Unsaved: TypeAlias = dict[Window, dict[str, Any]]
"""New values for the cache columns of windows."""

FEWEST_ROWS = 20
STUCK_ROWS = 1000
"""Without a reference it takes this many: a healthy k-NN may give most rows one output."""
SURE_P_VALUE = 1e-6
"""Drift is tested thousands of times a week, against one reference that has noise of its own."""
SURE_DROP = 0.01
"""How far under the reference's accuracy the whole interval must lie."""
MOST_DECISIONS = 50
_POOLED_LABELS, _POOLED_WINDOWS = 2000, 168

_METRICS = ("accuracy", "precision", "recall", "cost")
_ENDS = {"estimate": "", "low": "_low", "high": "_high"}
GAUGES = {
    f"{source}_{metric}{suffix}": f"{source.title()} {metric} {where}{end}."
    for source, where in (("estimated", "on live traffic"), ("realised", "by late labels"))
    for metric in _METRICS
    for suffix, end in (("", ""), ("_low", ": its lower bound"), ("_high", ": its upper bound"))
} | {
    "reference_accuracy": "Accuracy on the version's reference.",
    "estimate_withheld": "1 if the model is stuck, or too unlike its reference for an estimate.",
    "estimate_age_seconds": "Time since the latest estimate was made.",
    "drift": "1 if this kind of drift was found.",
    "drift_p_value": "The p-value of the test for this kind of drift.",
    "logit_scale": "The size of the logits over the reference's.",
    "moved_classes": "How many classes have surely changed their share.",
    "decision_rate": "The share of recent rows that were given this decision or tag.",
    "realised_rows": "The labelled rows that the realised metrics rest on.",
    "late_labels_unfair": "1 if the late labels are too unfair a sample to give an accuracy.",
    "reused_ids": "Rows whose labels were left out because their ids were reused.",
    "traffic_window_seconds": "The length of a window of traffic.",
    "traffic_bytes": "The size of all stored traffic.",
    "traffic_limit_bytes": "The cap on that size.",
}
"""The name of each gauge after `calibrant_`, and its help."""


class Gauge(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class WindowEstimate(BaseModel):
    withheld: str | None = Field(None, description="Why the outputs allow no estimate.")
    accuracy: Interval | None = None
    reference_accuracy: float | None = None
    target_class: str | None = Field(None, description="The class of `precision` and `recall`.")
    precision: Interval | None = None
    recall: Interval | None = None
    cost: Interval | None = None
    class_prior: list[float] | None = None
    moved_classes: list[MovedClass] = []
    drift: Drift | None = None

    @staticmethod
    def of(found: Estimate) -> "WindowEstimate":
        fields = {name: getattr(found, name) for name in WindowEstimate.model_fields}
        return WindowEstimate(**fields | {"cost": found.cost_interval})

    def alert_states(self) -> list[State]:
        """The conditions of the Prometheus rules in `docker/prometheus`."""
        if self.drift is None or self.accuracy is None or self.reference_accuracy is None:
            return ["withheld"] if self.withheld else []
        found: dict[State, bool] = {
            "outputs_changed": self.drift.other_p_value < SURE_P_VALUE,
            "accuracy_dropped": self.accuracy.high < self.reference_accuracy - SURE_DROP,
            "class_mix_changed": self.drift.kind == "class_mix"
            and self.drift.class_mix_p_value < SURE_P_VALUE,
        }
        return [state for state, holds in found.items() if holds]

    def gauges(self) -> list[Gauge]:
        if self.drift is None or self.reference_accuracy is None:
            return [Gauge("estimate_withheld", {}, bool(self.withheld))]
        drift = self.drift
        values = _intervals("estimated", self) | {
            "reference_accuracy": self.reference_accuracy,
            "estimate_withheld": bool(self.withheld),
            "logit_scale": drift.logit_scale,
            "moved_classes": len(self.moved_classes),
        }
        found = [Gauge(name, {}, value) for name, value in values.items()]
        for kind, p_value in (
            ("class_mix", drift.class_mix_p_value),
            ("other", drift.other_p_value),
        ):
            found.append(Gauge("drift", {"kind": kind}, drift.kind == kind))
            found.append(Gauge("drift_p_value", {"kind": kind}, p_value))
        return found


def of_window(
    reference: StoredReference, stored: StoredWindow, costs: str | None, unsaved: Unsaved
) -> WindowEstimate:
    """From the cache, or else from the uniform sample, adding to `unsaved` what to cache."""
    row, cached = stored.row, stored.row.estimate or {}
    is_final = row.kept > Kept.ALL  # Its uniform sample is gone.
    if cached.get("reference") == reference.key and (
        is_final or (cached["served"], cached["costs"]) == (row.served, costs)
    ):
        return WindowEstimate.model_validate(cached)
    if is_final:
        return WindowEstimate()
    found = _estimate(reference, stored)
    made_from = {"reference": reference.key, "served": row.served, "costs": costs}
    changes = unsaved[Window.of(row)] = {"estimate": found.model_dump() | made_from}
    if found.drift and reference.dataset.name == reference.version.dataset:
        changes["gauges"] = {"made": time.time(), "values": list(map(list, found.gauges()))}
    return found


def without_reference(stored: StoredWindow) -> WindowEstimate | None:
    """All that a window shows by itself: whether the model is stuck. None if it cannot tell."""
    if stored.row.served < STUCK_ROWS or stored.row.kept > Kept.ALL or not stored.parts:
        return None
    stuck = (
        "Every sampled row has the same output, so the model may be stuck. "
        "Check the model and its inputs."
    )
    return WindowEstimate(withheld=stuck if have_one_output(stored.parts) else None)


def save(store: Store, unsaved: Unsaved) -> None:
    if unsaved:
        with store.writing() as db:
            for window, changes in sorted(unsaved.items()):
                update = sa.update(TrafficWindow).where(window.rows_in(TrafficWindow))
                db.connection().execute(update.values(changes))


def costs_checksum(store: Store, model: Model) -> str | None:
    with store.reading() as db:
        costs = db.get(Resource, (model.id, "costs"))
        return None if costs is None else costs.blob.partition("-")[2]


def spec_for(store: Store, model: Model, number: int, spec: ModelSpec) -> ModelSpec:
    """`spec`, without costs whose actions have changed since the version was fitted."""
    if spec.costs is None or not spec.costs.actions:
        return spec
    with suppress(NotFoundError):
        actions = _decision_names(store, model.name, model.id, number)[len(spec.classes) :]
        if actions == spec.costs.actions[: len(actions)]:
            return spec
    return replace(spec, costs=None)


def refresh(store: Store, window: Window) -> None:
    """Estimate a window for the gauges, or failing that, see whether the model is stuck."""
    with store.reading() as db:
        model = db.get(Model, window.model_id)
    if model is None or (stored := windows.read_one(store, window)) is None:
        return
    unsaved: Unsaved = {}
    try:
        reference = StoredReference.find(store, model.name, window.version, None)
        of_window(reference, stored, costs_checksum(store, model), unsaved)
    except (InputError, NotFoundError):
        if found := without_reference(stored):
            earlier = stored.row.gauges or {}  # Its time stays, so that a lost reference is seen.
            unsaved[window] = {"gauges": earlier | {"values": list(map(list, found.gauges()))}}
    save(store, unsaved)


def refresh_realised(store: Store) -> None:
    """Work out the realised gauges of each version that has new labels."""
    query = sa.select(Model.name, TrafficLabel).where(Model.id == TrafficLabel.model_id)
    new = defaultdict(list)
    with store.reading() as db:
        for name, file in db.execute(query.where(~TrafficLabel.is_counted)):
            new[name, file.model_id, file.version].append(file.blob)
    for (name, model_id, number), blobs in new.items():
        which = (TrafficWindow.model_id == model_id) & (TrafficWindow.version == number)
        evidence, target, newest = Evidence(), None, -1
        for stored in windows.read(store, which & windows.HAS_LABELS, _POOLED_WINDOWS):
            evidence += Evidence.of(stored)
            target = target or (stored.row.estimate or {}).get("target_class")
            newest = max(newest, stored.row.opens)
            if evidence.labelled_rows >= _POOLED_LABELS:
                break
        try:
            spec = spec_for(store, models.get(store, name), number, models.load_spec(store, name))
        except NotFoundError:
            continue  # The model has just been deleted.
        found = evidence.metrics(spec, target)
        values = _intervals("realised", found) | {
            "realised_rows": found.labelled_rows,
            "late_labels_unfair": found.label_sample == "unfair",
            "reused_ids": evidence.reused_rows,
        }
        update, window = sa.update(TrafficLabel), Window(model_id, number, newest)
        with store.writing() as db:
            db.execute(update.where(TrafficLabel.blob.in_(blobs)).values(is_counted=True))
            db.execute(update.where(window.rows_in(TrafficLabel)).values(gauges=values))


def gauges(store: Store) -> Iterator[Gauge]:
    """Those of each version that has served in the last two windows, and of the storage."""
    settings, recent = store.settings, defaultdict[tuple[str, int], Totals](Totals)
    since = time.time() - settings.traffic_window_seconds
    with store.reading() as db:
        yield Gauge("traffic_window_seconds", {}, settings.traffic_window_seconds)
        yield Gauge("traffic_bytes", {}, windows.stored_bytes(db))
        yield Gauge("traffic_limit_bytes", {}, settings.traffic_total_mb * MIB)
        for row in db.scalars(sa.select(TrafficWindow).where(TrafficWindow.closes > since)):
            recent[row.model_id, row.version] += windows.totals_of(row)
        serving = {model_id: db.get(Model, model_id) for model_id, _ in recent}

    def newest(table: Any, value: Any, *conditions: Any) -> Any:
        """The version's latest `value` that is not null."""
        query = sa.select(value).where(table.model_id == model_id, table.version == number)
        query = query.where(value.is_not(None), *conditions).order_by(table.opens.desc())
        with store.reading() as db:
            return db.scalar(query.limit(1))

    for (model_id, number), totals in recent.items():
        if (model := serving[model_id]) is None:
            continue
        found = list(_decision_rates(store, model, number, totals))
        if made := newest(TrafficWindow, TrafficWindow.gauges["made"].as_float()):
            found.append(Gauge("estimate_age_seconds", {}, time.time() - made))
        if estimate := newest(TrafficWindow, TrafficWindow.gauges, TrafficWindow.closes > since):
            found += [Gauge(*each) for each in estimate["values"]]
        if realised := newest(TrafficLabel, TrafficLabel.gauges):
            found += [Gauge(name, {}, value) for name, value in realised.items()]
        for name, labels, value in found:
            yield Gauge(name, {"model": model.name, "version": str(number)} | labels, value)


def _estimate(reference: StoredReference, stored: StoredWindow) -> WindowEstimate:
    parts = [rows[rows.draws < stored.totals.uniform] for rows in stored.parts]
    parts = [parts[at] for at in of_commonest_kind(parts)]
    if not parts:
        return WindowEstimate()
    rows = SampledRows.join(parts)
    once = np.unique(rows.originals())  # Retries would make any chance difference look sure.
    if len(once) < FEWEST_ROWS:
        return WindowEstimate()
    shuffled = once[np.argsort(rows.draws[once])]
    return WindowEstimate.of(reference.estimate(complete(rows.outputs[shuffled])))


def _intervals(source: str, metrics: object) -> dict[str, Any]:
    return {
        f"{source}_{metric}{_ENDS[end]}": value
        for metric in _METRICS
        if (interval := getattr(metrics, metric)) is not None
        for end, value in asdict(interval).items()
    }


def _decision_rates(store: Store, model: Model, number: int, totals: Totals) -> Iterator[Gauge]:
    """For many classes, only the commonest decisions."""
    counts = (totals + Totals(decisions=np.zeros(len(model.classes), np.int64))).decisions
    names = tuple(model.classes)
    if len(counts) > len(names):
        with suppress(CalibrantError):  # The version is gone, or cannot be read just now.
            names = _decision_names(store, model.name, model.id, number)
    for at in np.argsort(-counts[: len(names)], kind="stable")[:MOST_DECISIONS]:
        yield Gauge("decision_rate", {"decision": names[at]}, counts[at] / totals.served)


@lru_cache(maxsize=256)
def _decision_names(store: Store, name: str, model_id: str, number: int) -> tuple[str, ...]:
    """The classes, then the actions. `model_id` tells apart models that have had one name."""
    return tuple(versions.load_adjuster(store, name, number).decisions)
