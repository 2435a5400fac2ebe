"""The boundary angles of ALA, MLA and 1vs1 for a model's counts."""

from collections.abc import Mapping

import sqlalchemy as sa

from calibrant.core.methods.base import require
from calibrant.core.methods.longtail.angles import Angles, boundary_angles
from calibrant.services import models
from calibrant.storage.store import Store
from calibrant.storage.tables.models import Version

_METHODS = ("ala", "mla", "1vs1")
_THEORY = {"ala": 1.0, "mla": 0.5, "logit_norm": 10.0}


def compare(store: Store, model: str, given: Mapping[str, float | None]) -> Angles:
    """What is not `given` comes from each method's newest version, or else from theory.

    MLA and 1vs1 share a γ, as in the paper, unless each has its own.
    """
    spec = models.load_spec(store, model)
    require("Comparing boundary angles", ("counts", "multiclass"), spec)
    assert spec.counts is not None

    chosen: dict[str, float] = {}
    record = Version.record
    with store.reading() as db:
        query = sa.select(
            record["method"].as_string(),
            record["params"]["gamma"].as_float(),
            record["details"]["logit_norm"].as_float(),
        ).where(Version.model_id == models.find(db, model).id)
        for method, gamma, norm in db.execute(query.order_by(Version.number)):
            if method in _METHODS and gamma is not None and norm:
                chosen |= {method: gamma, "logit_norm": norm}
    chosen |= {name: value for name, value in given.items() if value is not None}
    shared = chosen.get("mla", chosen.get("1vs1", _THEORY["mla"]))
    chosen = _THEORY | {"mla": shared, "1vs1": shared} | chosen
    norm = chosen.pop("logit_norm")
    return boundary_angles(spec.classes, spec.counts, chosen, norm)
