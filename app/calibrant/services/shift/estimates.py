"""The estimate for one stored dataset, and a version adapted to its class mix."""

from dataclasses import dataclass, fields

from calibrant.core.request import FitRequest
from calibrant.core.shift import LEVEL
from calibrant.core.shift.estimate import Estimate, estimate
from calibrant.core.shift.lessons import Lesson
from calibrant.services import datasets, fits, live, models
from calibrant.services.datasets import DatasetRecord
from calibrant.services.jobs import JobRecord
from calibrant.services.shift.references import Yardstick
from calibrant.storage.store import Store

FEW_ROWS = 200
FAR_MIX = 0.4


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetEstimate(Estimate):
    """`accuracy` has an interval of `level`. Lists of shares are in class order."""

    dataset: str
    version: int
    reference: str
    rows: int
    level: float
    learned_from: list[str]
    warnings: list[str]


def of_dataset(
    store: Store,
    model: str,
    dataset: str,
    number: int | None = None,
    reference: str | None = None,
    learn: bool = True,
) -> DatasetEstimate:
    record = datasets.get(store, model, dataset)
    yardstick = Yardstick.find(store, model, number, reference).as_coarse_as(record.floor)
    outputs = datasets.open_dataset(store, model, dataset).outputs
    lessons: dict[str, Lesson] = {}

    def teacher() -> list[Lesson]:
        lessons.update(yardstick.lessons(outputs) if learn else {})
        return list(lessons.values())

    found = estimate(yardstick.reference(), outputs, models.load_spec(store, model), teacher)
    return DatasetEstimate(
        **{field.name: getattr(found, field.name) for field in fields(found)},
        dataset=dataset,
        version=yardstick.version.version,
        reference=yardstick.dataset.name,
        rows=record.rows,
        level=LEVEL,
        learned_from=sorted(lessons),
        warnings=[*yardstick.warnings, *_warnings(found, record, yardstick.dataset)],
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
    """Fit afresh for the dataset's mix, so that sets and abstention keep their promises."""
    if number is None:
        number = live.when_first_asked(store, model, idempotency_key)
    yardstick = Yardstick.find(store, model, number, reference)
    old, labelled = yardstick.version, yardstick.dataset.name
    found = of_dataset(store, model, dataset, old.version, labelled, learn=False)
    request = FitRequest(
        method=method,
        objective="accuracy" if old.objective == "balanced_accuracy" else old.objective,
        prior=found.class_prior,
        coverage=old.coverage,
        target_accuracy=old.target_accuracy,
    )
    return fits.submit(store, model, labelled, request, promote, idempotency_key)


def _warnings(found: Estimate, target: DatasetRecord, reference: DatasetRecord) -> list[str]:
    cautions = {
        "This dataset is its own reference, so the estimate is just its measured accuracy.": (
            target.checksum == reference.checksum
        ),
        f"With fewer than {FEW_ROWS} rows in the dataset or labelled rows in the reference, the "
        "estimate is rough and drift is hard to detect.": (
            min(target.rows, reference.labelled_rows) < FEW_ROWS
        ),
        "The model makes almost no mistakes on the reference, so its confidence cannot be "
        "calibrated. Use a reference that it was not trained on.": (
            (1 - found.reference_accuracy) * reference.labelled_rows < 5
        ),
        f"The class mix seems to have moved by {found.drift.class_mix_distance:.0%}. A model that "
        "has collapsed onto a few classes looks the same: if the mix has not really changed, "
        f"accuracy is nearer `cot`, {found.by_method.cot:.2f}.": (
            found.drift.kind == "class_mix" and found.drift.class_mix_distance > FAR_MIX
        ),
        "More than the class mix has changed, so `class_prior` is uncertain, and EM and BBSE "
        "mistake the model's new errors for a new mix.": found.drift.kind == "other",
    }
    return [text for text, applies in cautions.items() if applies]
