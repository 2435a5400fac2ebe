"""Reports on labelled datasets, and the comparison of boundary angles."""

from typing import Annotated

from fastapi import APIRouter, Query

from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.routes.datasets import DatasetName
from calibrant.api.routes.versions import VersionQuery
from calibrant.core.adjuster.hierarchy import Distance
from calibrant.core.methods.longtail.angles import Angles
from calibrant.core.metrics.report import DEFAULTS, Options
from calibrant.formats.resources.costs import LARGEST_COST
from calibrant.services import reports
from calibrant.services.reports import DatasetComparison, DatasetReport

router = APIRouter(prefix="/v1/models/{model}", tags=["reports"])

KeepShared = Annotated[
    bool, Query(description="Also score the rows that a version was fitted on, which flatter it.")
]


@router.get(
    "/datasets/{dataset}/report", summary="Report on a labelled dataset", dependencies=COMPUTE_LIMIT
)
def get_report(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    version: VersionQuery = None,
    by: Annotated[Distance | None, Query(description="By default the hierarchy's own.")] = None,
    top_k: Annotated[int, Query(ge=1, le=20, description="For `lca.top_k`.")] = DEFAULTS.top_k,
    critical: Annotated[
        float | None,
        Query(gt=0, le=LARGEST_COST, description="The least cost of a critical error."),
    ] = None,
    positive: Annotated[
        str | None,
        Query(
            alias="class",
            description="The class of `roc_auc`, `average_precision`, `curve` and `segments`.",
        ),
    ] = None,
    unseen_by: Annotated[
        int | None, Query(ge=0, description="Another version whose fitted rows are left out too.")
    ] = None,
    keep_shared: KeepShared = False,
) -> DatasetReport:
    """`lca` is null without a hierarchy, and `cost` and `costs` without costs."""
    options, others = Options(by, top_k, critical, positive), [unseen_by] if unseen_by else []
    return reports.of_version(
        store, model, dataset, version, options, unseen_by=others, keep_shared=keep_shared
    )


@router.get(
    "/datasets/{dataset}/compare",
    summary="Compare two versions on a labelled dataset",
    dependencies=COMPUTE_LIMIT,
)
def get_comparison(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    version: VersionQuery = None,
    baseline: Annotated[int, Query(ge=0, description="By default the raw model.")] = 0,
    keep_shared: KeepShared = False,
) -> DatasetComparison:
    """`change` is the version's value minus the baseline's, with a paired 95% interval."""
    return reports.of_two_versions(
        store, model, dataset, version, baseline, keep_shared=keep_shared
    )


@router.get(
    "/boundary-angles",
    summary="Compare the boundary angles of ALA, MLA and 1vs1",
    dependencies=COMPUTE_LIMIT,
)
def get_angles(
    store: StoreDep,
    model: ModelName,
    ala: Annotated[float | None, Query(ge=-1e6, le=1e6, description="ALA's γ.")] = None,
    mla: Annotated[float | None, Query(ge=-100, le=100, description="MLA's γ.")] = None,
    one_vs_one: Annotated[
        float | None, Query(alias="1vs1", ge=-100, le=100, description="The γ of 1vs1.")
    ] = None,
    logit_norm: Annotated[
        float | None, Query(ge=1e-6, le=1e9, description="A feature's length times a weight's.")
    ] = None,
) -> Angles:
    """What is left out comes from each method's newest version. Without one, γ is 1 for ALA and
    0.5 for the others, and `logit_norm` is 10. MLA and 1vs1 share a γ unless each has its own.
    """
    given = {"ala": ala, "mla": mla, "1vs1": one_vs_one, "logit_norm": logit_norm}
    return reports.compare_angles(store, model, given)
