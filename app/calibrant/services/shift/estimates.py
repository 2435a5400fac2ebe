"""The estimate for one stored dataset, and a version adapted to its class prior."""

from dataclasses import dataclass, fields, replace

from calibrant.core.request import FitRequest, inherited_fields
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.core.shift.estimate import Estimate, adaptation
from calibrant.services import datasets, fits, versions
from calibrant.services.jobs import JobRecord
from calibrant.services.shift.references import StoredReference
from calibrant.storage.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetEstimate(Estimate):
    """Intervals are of `level`, and lists of shares are in class order."""

    dataset: str
    version: int
    reference: str


def of_dataset(
    store: Store,
    model: str,
    dataset: str,
    number: int | None = None,
    reference: str | None = None,
    learn: bool = True,
) -> DatasetEstimate:
    record = datasets.get(store, model, dataset)
    stored = StoredReference.find(store, model, number, reference)
    found = stored.estimate(datasets.open_dataset(store, model, dataset).outputs, learn)
    warnings = stored.warnings
    if record.checksum == stored.dataset.checksum:
        warnings.append(
            "This dataset is its own reference, so the estimate is just its measured accuracy."
        )
    found = replace(found, warnings=warnings + found.warnings)
    return DatasetEstimate(
        **{field.name: getattr(found, field.name) for field in fields(found)},
        dataset=dataset,
        version=stored.version.version,
        reference=stored.dataset.name,
    )


def adapt(
    store: Store,
    model: str,
    dataset: str,
    number: int | None = None,
    reference: str | None = None,
    *,
    method: str = "auto",
    promote: bool = False,
    idempotency_key: str | None = None,
) -> JobRecord:
    """Queue a fit for the dataset's class prior, with the version's objective and guarantees."""
    if number is None:
        number = versions.live_when_first_asked(store, model, idempotency_key)
    stored = StoredReference.find(store, model, number, reference)
    outputs, old = datasets.open_dataset(store, model, dataset).outputs, stored.version
    found = adaptation(stored.for_target(outputs).prepared(), outputs)
    request = FitRequest(method=method, prior=found.prior)
    # Naming the objective lets decisions follow the new prior, where a refit might keep them.
    objective = "accuracy" if old.objective == "balanced_accuracy" else old.objective
    request = replace(request, **inherited_fields(request, old))
    request = replace(request, objective=objective, target=old.target, inherit=False)
    conditions = PromotionConditions(found.refusal, found.plausible_priors) if promote else None
    name = stored.dataset.name
    return fits.submit(store, model, name, request, promote, idempotency_key, conditions)
