"""How close estimates of accuracy come on models that the headline was not designed on.

The first run trains the zoo (about ten CPU minutes) and installs NannyML. It needs Debian's
dataset-fashion-mnist, wordnet-base and fortunes, and the `bench` extra.
"""

import argparse
import hashlib
import json
import os
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from benchmarks.support.data import SHARED, shared_split
from benchmarks.support.peers import peer_python
from benchmarks.support.timing import print_table, verdict
from benchmarks.zoo import images, texts
from benchmarks.zoo.build import FOLDER, build
from benchmarks.zoo.cases import Case, Rows, cases, load
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import Interval
from calibrant.core.outputs import Outputs
from calibrant.core.shift.assessment import assess, lesson
from calibrant.core.shift.estimate import Estimate, estimate
from calibrant.core.shift.prior import distance
from calibrant.core.shift.reference import Reference

PUBLISHED = ("average_confidence", "doc", "atc", "cot", "cott", "cbpe")
UNSEEN = {*images.UNSEEN, *texts.UNSEEN}
LESSONS = 4
SHARED_SETS = {"fashion-lt": "val", "clinc-lt": "val", "imagenet-sample": "clean"}


@dataclass(frozen=True)
class Result:
    model: str
    case: Case
    found: Estimate
    cbpe: float
    with_features: Interval
    with_lessons: Interval

    @property
    def errors(self):
        estimates = {
            "headline": self.found.accuracy.estimate,
            **asdict(self.found.by_method),
            "cbpe": self.cbpe,
            "with_features": self.with_features.estimate,
            "with_lessons": self.with_lessons.estimate,
        }
        return {name: 100 * abs(e - self.case.target.accuracy) for name, e in estimates.items()}


def labelled(rows, features=False):
    outputs = Outputs(rows.logits, features=rows.features if features else None)
    return LabelledData(outputs, rows.labels, rows.logits.shape[1])


def cbpe(reference, targets, temperature):
    """It gets the same temperature-scaled probabilities as the published methods.

    It is slow, so its answers are cached under a hash of what it was given.
    """
    scaled = [softmax(rows.logits.astype(float) / temperature) for rows in (reference, *targets)]
    digest = hashlib.sha256(b"".join(each.tobytes() for each in (reference.labels, *scaled)))
    if not (answers := FOLDER / f"cbpe-{digest.hexdigest()[:16]}.json").exists():
        python = peer_python("nannyml", "nannyml==0.13.1", "statsmodels")  # It omits the second.
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "in.npz"), reference.labels, *scaled)
            command = [python, "-P", Path(__file__).with_name("zoo") / "cbpe.py", path]
            quiet = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"}
            answers.write_bytes(subprocess.check_output(command, env=quiet))
    return json.loads(answers.read_text())


def family(name):
    return name.removeprefix("shift-").split("-")[0]


def score(model, rows, offered, with_peer):
    """Lessons are a few of the model's corruptions, never of the family that is being estimated."""
    spec = ModelSpec(tuple(map(str, range(rows.logits.shape[1]))))
    plain, rich = (Reference.of(labelled(rows, f), Adjuster(spec.classes)) for f in (False, True))
    targets = [case.target for case in offered]
    with_peer = with_peer and np.bincount(rows.labels).min() > 1  # CBPE refuses a class of one row.
    peers = cbpe(rows, targets, plain.temperature) if with_peer else [np.nan] * len(offered)
    studied = [
        (c.name, lesson(plain, labelled(c.target))) for c in offered if c.kind == "corruption"
    ]
    rng = np.random.default_rng(0)
    for case, peer in zip(offered, peers, strict=True):
        outputs = labelled(case.target).outputs
        others = [each for name, each in studied if each and family(name) != family(case.name)]
        lessons = [others[number] for number in rng.permutation(len(others))[:LESSONS]]
        yield Result(
            model,
            case,
            estimate(plain, outputs, spec),
            peer,
            assess(rich, labelled(case.target, features=True).outputs).accuracy,
            assess(plain, outputs, lessons.copy).accuracy,
        )


def mean_error(results, method):
    return np.mean([result.errors[method] for result in results])


def coverage(results, interval=lambda result: result.found.accuracy):
    pairs = [(interval(result), result.case.target.accuracy) for result in results]
    return np.mean([found.low <= true <= found.high for found, true in pairs])


def width(results, interval=lambda result: result.found.accuracy):
    return 100 * np.mean([interval(result).high - interval(result).low for result in results])


def print_errors(title, groups):
    methods = ("headline", *PUBLISHED)
    print_table(
        [title, "cases", *methods, "covered", "width"],
        (
            [name, len(group)]
            + [f"{mean_error(group, method):.1f}".replace("nan", "") for method in methods]
            + [f"{coverage(group):.0%}", f"{width(group):.1f}"]
            for name, group in groups.items()
        ),
    )


def grouped(results, key):
    return {k: [r for r in results if key(r) == k] for k in dict.fromkeys(map(key, results))}


def print_targets(results):
    ours = mean_error(results, "headline")
    best = np.nanmin([mean_error(results, method) for method in PUBLISHED])
    still = mean_error([result for result in results if result.case.kind == "none"], "headline")
    covered = coverage(results)
    rows = [
        ("mean error, points", f"{ours:.2f}", f"under the best peer's {best:.2f}", ours < best),
        ("… over the best peer's", f"{ours / best:.2f}", "0.5", ours <= best / 2),
        ("cases in the 90% interval", f"{covered:.1%}", "85%", covered >= 0.85),
        ("error with no shift, points", f"{still:.2f}", "1.5", still < 1.5),
    ]
    print_table(["figure", "measured", "target", ""], ([*row[:3], verdict(row[3])] for row in rows))


def print_aids(results):
    aids = {
        "logits alone": ("headline", lambda result: result.found.accuracy),
        "features too": ("with_features", lambda result: result.with_features),
        f"{LESSONS} labelled shifts": ("with_lessons", lambda result: result.with_lessons),
    }
    print_table(
        ["the headline is given", "error", "covered", "width"],
        (
            [
                name,
                f"{mean_error(results, m):.2f}",
                f"{coverage(results, of):.0%}",
                f"{width(results, of):.1f}",
            ]
            for name, (m, of) in aids.items()
        ),
    )


def print_drift(groups):
    def mix_error(result, mix):
        labels = result.case.target.labels
        return 100 * distance(np.array(mix), np.bincount(labels, minlength=len(mix)) / len(labels))

    def row(name, group):
        kinds = [result.found.drift.kind for result in group]
        mixes = [
            [
                mix_error(r, m)
                for m in (r.found.class_prior, *asdict(r.found.class_prior_by_method).values())
            ]
            for r in group
        ]
        shares = [
            f"{kinds.count(kind) / len(kinds):.0%}" for kind in ("none", "class_mix", "other")
        ]
        return [name, *shares, *(f"{error:.1f}" for error in np.mean(mixes, axis=0))]

    header = ["shift", "`none`", "`class_mix`", "`other`", "`class_prior` error", "EM", "BBSE"]
    print_table(header, (row(*each) for each in groups.items()))


def shared_results(with_peer):
    def rows(model, split):
        data = shared_split(model, split)
        logits = data.outputs.logits.astype(np.float32)
        return Rows(logits, logits, data.labels)

    for model, reference in SHARED_SETS.items():
        splits = [path.stem for path in sorted((SHARED / model).glob("shift-*.npz"))]
        offered = [Case("corruption", split, rows(model, split)) for split in splits]
        yield from score(model, rows(model, reference), offered, with_peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--role", choices=["left-out", "design"], default="left-out")
    parser.add_argument("--no-peer", action="store_true", help="leave NannyML out")
    options = parser.parse_args()
    build()
    results, models = [], []
    for seed, path in enumerate(sorted((FOLDER / options.role).glob("*.npz"))):
        reference, pool, corrupted = load(path)
        offered = list(cases(pool, corrupted, np.random.default_rng(seed)))
        results += score(path.stem, reference, offered, not options.no_peer)
        models.append(
            [
                path.stem,
                pool.logits.shape[1],
                f"{pool.accuracy:.1%}",
                f"{100 * pool.overconfidence:+.1f}",
            ]
        )
    print_table(["model", "classes", "accuracy", "confidence less accuracy, points"], models)
    print_targets(results)
    kinds = grouped(results, lambda result: result.case.kind)
    unseen = [result for result in results if result.case.name in UNSEEN]
    print_errors(
        "shift", {"all": results, **kinds} | ({"unseen corruption": unseen} if unseen else {})
    )
    print_errors("model", grouped(results, lambda result: result.model))
    print_aids(results)
    print_drift(kinds)
    if SHARED.exists() and options.role == "left-out":
        shared = list(shared_results(not options.no_peer))
        splits = grouped(shared, lambda result: f"{result.model} {result.case.name}")
        print_errors("shared set", {"all but imagenet-sample": shared[:-1], **splits})


if __name__ == "__main__":
    main()
