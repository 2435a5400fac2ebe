"""Made-up versions that between them hold every kind of part, and rows to try them on."""

from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, MacroF1, TagThresholds, Threshold
from calibrant.core.adjuster.costs import AmountCosts, DenseCosts, ExpectedCost, SparseCosts
from calibrant.core.adjuster.hierarchy import Latent, build_tree
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.adjuster.one_vs_one import OneVsOne
from calibrant.core.adjuster.pooled import SegmentEffect, SegmentScaling, TagFeatures, TagScaling
from calibrant.core.adjuster.steps import Affine, Average, GapCurve, Matrix, OddsCurve
from calibrant.core.data.columns import checked_columns
from calibrant.core.outputs import Outputs
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.ood import KnnOodScorer
from calibrant.core.uncertainty.sets import Ancestors, SegmentThresholds, Sets
from calibrant.formats.export import parts

CLASSES = ("cat", "dog", "=1+1", "-1", 'é,"q"', "NA", "g")
K, D = len(CLASSES), 5

_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape, np.float32)


_edges = ["all pets", "all odd", "pets cat", "pets dog", "odd sums", "sums =1+1", "sums -1"]
TREE, _ = build_tree(
    [*(tuple(edge.split()) for edge in _edges), *(("odd", name) for name in CLASSES[4:])], CLASSES
)
LATENT = Latent(
    ("root", "a", "b", "c", "d", *CLASSES),
    "information",
    np.array([[0] * K, [1, 1, 1, 1, 2, 2, 2], [3, 3, 4, 4, 4, 3, 4], range(5, 5 + K)]),
)
DENSE = DenseCosts(("review",), np.c_[_rng.uniform(1, 9, (K, K)) * (1 - np.eye(K)), np.full(K, 2)])
SPARSE = SparseCosts.of(
    np.r_[np.ones(K), 0.6],
    np.array([0, 0, 3]),
    np.array([1, 4, 0]),
    np.array([9, 4, 0.2]),
    ("ask",),
)
HEAD = Head(_normal(K, D), _normal(K))
PLAIN = Adjuster(
    CLASSES,
    InputTransform(1e-6, HEAD),
    (Affine.of(_rng.uniform(0.5, 1, K), _normal(K), "mean"),),
    prior=np.arange(1, K + 1) / np.arange(1, K + 1).sum(),
)
EXTRAS = {
    "sets": Sets(0.9, _rng.uniform(0.05, 0.2, K)),
    "abstain": Abstention(0.9, 0.6),
    "ancestors": Ancestors(TREE, 0.8),
    "expected_cost": ExpectedCost(DENSE),
    "ood_scores": KnnOodScorer.of(2 * _normal(40, K), _normal(40, D)),
}
_wary = Abstention(0.9, 0.6, np.array([0.2, 1, -0.5]), Abstention(0.9, 0.5, np.array([0, 1, -1.0])))
_knots, _slopes = np.array([-9.0, -2, -0.5, 0, 3]), np.array([0.3, 0.7, 1.4, 0.9])

ADJUSTERS = {
    "raw": Adjuster(CLASSES),
    "affine": PLAIN,
    "chain": replace(
        PLAIN,
        steps=(
            Affine.of(0.8, 0.0, "logsumexp"),
            GapCurve(_knots[:4], _slopes[:3]),
            Matrix(np.ones(K), _normal(K), _normal(2 * K, 2) / 4, _normal(2, K) / 4),
        ),
    ),
    "1vs1": replace(PLAIN, steps=(OneVsOne(_normal(K) * 2, center=True), Affine.of(0.7))),
    "1vs1 uncentred": replace(PLAIN, steps=(OneVsOne(_normal(K) * 2, center=False),)),
    "everything": replace(PLAIN, rule=DENSE, extras=EXTRAS),
    "sparse costs": replace(PLAIN, rule=SPARSE, extras={"expected_cost": ExpectedCost(SPARSE)}),
    "tree": replace(PLAIN, rule=TREE),
    "latent": replace(PLAIN, rule=LATENT, extras={"ancestors": Ancestors(LATENT, 0.7)}),
    "retrained": replace(
        PLAIN,
        intake=InputTransform(
            head=Head(_normal(K, 9), _normal(K), Head(_normal(9, D), _normal(9))), retrained=True
        ),
    ),
    "binary": Adjuster(("no", "yes"), steps=(OddsCurve(_knots, _slopes, 0.25),)),
    "average": replace(
        PLAIN, steps=(Average(((), PLAIN.steps), np.float32([0.3, 0.69]), np.float32([0.002])),)
    ),
    "threshold": replace(PLAIN, rule=Threshold(2, 0.1)),
    "binary threshold": Adjuster(("no", "yes"), rule=Threshold(1, 0.0)),
    "macro F1": replace(PLAIN, rule=MacroF1(_rng.uniform(0.5, 2, K), _rng.uniform(0, 0.2, K))),
    "abstention with OOD": replace(
        PLAIN, extras={"abstain": _wary, "ood_scores": EXTRAS["ood_scores"]}
    ),
    "kept decisions": PLAIN.keeping(Adjuster(CLASSES, rule=DENSE), 1),
}
ON_PROBABILITIES = replace(PLAIN, intake=InputTransform(1e-6, kind="probabilities"))

_BY_AMOUNT = AmountCosts(DENSE.actions, DENSE.matrix, _rng.uniform(0, 0.1, DENSE.shape))
COUNTRIES = ("7", "DE", "FR")
_seen = np.float32([1, 1, 1, 0])
_effects = (
    SegmentEffect({"country": COUNTRIES}, _seen * _normal(4), _seen[:, None] * _normal(4, K)),
    SegmentEffect({"home": COUNTRIES, "country": COUNTRIES}, _normal(16) / 4, _normal(16, 1)),
)
_by_segment = tuple(SegmentThresholds(c, COUNTRIES, _rng.uniform(0, 0.3, 4)) for c in "ab")
WITH_COLUMNS = {
    "segments": replace(PLAIN, steps=(*PLAIN.steps, SegmentScaling(_effects))),
    "sets by segment": replace(PLAIN, extras={"sets": Sets(0.9, np.ones(1), _by_segment)}),
    "amounts": replace(PLAIN, rule=_BY_AMOUNT, extras={"expected_cost": ExpectedCost(_BY_AMOUNT)}),
}
"""Versions that need row columns."""

_features = TagFeatures(-5.0, 4.0, 2.0, _normal(K), np.full(K, 2, np.float32), _normal(K, 2) / 4)
TAGGER = Adjuster(
    CLASSES,
    InputTransform(1e-6, task="multilabel"),
    (TagScaling(_features, _normal(5, K)),),
    TagThresholds(_rng.uniform(0.3, 0.8, K).astype(np.float32)),
)


def column_arrays(adjuster, count):
    """The row columns that `adjuster` reads, named as in an npz. Some segments are unseen."""
    rng = np.random.default_rng(count)
    return {
        need.replace("segments.", "segment_"): rng.uniform(0, 100, count).astype(np.float32)
        if need == "amounts"
        else rng.choice([*COUNTRIES, "new", ""], count)
        for need in adjuster.needs_for(adjuster.extras)
        if need != "features"
    }


def rows_for(adjuster, count=200, kind=None):
    """Outputs that `adjuster` takes. Every tenth row of logits has its best class masked."""
    rng, kind = np.random.default_rng(count), kind or adjuster.input
    given = column_arrays(adjuster, count)
    amounts = given.pop("amounts", None)
    segments = {name.removeprefix("segment_"): values for name, values in given.items()}
    columns = checked_columns(count, amounts=amounts, segments=segments)
    if kind == "features":
        return Outputs(features=rng.standard_normal((count, D), np.float32), columns=columns)
    logits = 2 * rng.standard_normal((count, len(adjuster.classes)), np.float32)
    masked = np.arange(5, count, 10)
    logits[masked, logits[masked].argmax(axis=1)] = -np.inf
    odds = np.exp(logits)
    return Outputs.of({kind: logits if kind == "logits" else odds / odds.sum(1)[:, None]}, columns)


def install(api, model, adjuster):
    """Import `adjuster` as the model's next version and make it live. Gives its number."""
    file = {"file": ("made-up.safetensors", parts.dump(adjuster))}
    reply = api.post(f"/v1/models/{model}/versions/import", files=file)
    assert reply.status_code == 201, reply.text
    live = {"version": reply.json()["version"]}
    api.put(f"/v1/models/{model}/live", json=live).raise_for_status()
    return live["version"]
