"""The Prometheus rules, run by `promtool` on series from the real estimator."""

import json
import re
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from calibrant.core.outputs import Outputs
from calibrant.core.shift.estimate import estimate
from calibrant.core.shift.reference import Reference
from calibrant.services.traffic.estimates import GAUGES, Gauge, WindowEstimate
from tests.support.needs import need
from tests.support.shifts import RAW, SKEWED, SPEC, rows

RULES = Path(__file__).parents[1] / "docker" / "prometheus" / "rules.yaml"
SCRAPES_AN_HOUR = 12
ALERTS = {
    "withheld": "CalibrantEstimateWithheld",
    "outputs_changed": "CalibrantOutputsChanged",
    "accuracy_dropped": "CalibrantAccuracyDropped",
    "class_mix_changed": "CalibrantClassMixChanged",
}


@pytest.fixture(scope="module")
def estimated():
    reference = Reference.of(rows(), RAW)
    return lambda outputs: WindowEstimate.of(estimate(reference, outputs, SPEC))


def check_fired(folder, hours, alerts):
    """Given each hour's gauges, scraped from two replicas, exactly these alerts ever fire."""
    series = defaultdict(lambda: [f"_x{SCRAPES_AN_HOUR}"] * len(hours))
    for hour, gauges in enumerate(hours):
        for name, labels, value in gauges:
            assert name in GAUGES
            for replica in "ab":
                own = {} if name.startswith("traffic") else {"model": "m", "version": "1"}
                pairs = ",".join(f'{k}="{v}"' for k, v in (own | labels | {"job": replica}).items())
                steps = f"{float(value):.12f}+0x{SCRAPES_AN_HOUR - 1}"
                series[f"calibrant_{name}{{{pairs}}}"][hour] = steps
    ever = f'group by (alertname) (count_over_time(ALERTS{{alertstate="firing"}}[{len(hours)}h]))'
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
    test = {
        "interval": "5m",
        "input_series": [{"series": s, "values": " ".join(v)} for s, v in series.items()],
        "promql_expr_test": [
            {"expr": ever, "eval_time": f"{60 * len(hours) - 5}m", "exp_samples": expected}
        ],
    }
    document = {"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": [test]}
    (folder / "test.yaml").write_text(json.dumps(document))
    command = [need(shutil.which("promtool"), "promtool"), "test", "rules", folder / "test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_rules_name_only_gauges_that_exist():
    assert set(re.findall(r"calibrant_(\w+)", RULES.read_text())) <= set(GAUGES)


def test_a_week_of_steady_traffic_is_quiet(estimated, tmp_path):
    sizes = np.geomspace(20, 3000, 24).astype(int)
    week = [estimated(rows(sizes[hour % 24], seed=1 + hour).outputs) for hour in range(7 * 24)]
    assert not any(window.alert_states() for window in week)
    check_fired(tmp_path, [window.gauges() for window in week], [])


@pytest.mark.parametrize(
    ("outputs", "states"),
    [
        (Outputs(np.tile(rows(1).outputs.logits, (1000, 1))), ["withheld"]),
        (Outputs(rows(1000, seed=9).outputs.logits * 1.4), ["outputs_changed"]),
        (rows(1000, seed=9, signal=0.3).outputs, ["outputs_changed", "accuracy_dropped"]),
        (rows(1000, seed=9, mix=SKEWED).outputs, ["class_mix_changed"]),
    ],
    ids=["stuck", "swapped checkpoint", "sure drop", "new class mix"],
)
def test_the_rules_fire_for_the_states_of_the_timeline(estimated, tmp_path, outputs, states):
    before, after = estimated(rows(1000, seed=1).outputs), estimated(outputs)
    assert after.alert_states() == states
    check_fired(tmp_path, [before.gauges(), *[after.gauges()] * 3], map(ALERTS.get, states))


def test_a_stuck_model_without_a_reference_fires_too(tmp_path):
    hours = [WindowEstimate(withheld=reason).gauges() for reason in (None, "It is stuck.")]
    check_fired(tmp_path, hours, [ALERTS["withheld"]])


@pytest.mark.parametrize("is_bad", [False, True])
def test_the_rules_on_labels_staleness_and_storage(tmp_path, is_bad):
    fixed = {"reference_accuracy": 0.9, "traffic_window_seconds": 3600, "traffic_limit_bytes": 100}
    varied = {
        "CalibrantRealisedAccuracyDropped": ("realised_accuracy_high", 0.88, 0.8),
        "CalibrantIdsReused": ("reused_ids", 0, 3),
        "CalibrantEstimateStale": ("estimate_age_seconds", 7000, 12_000),
        "CalibrantTrafficOverCap": ("traffic_bytes", 101, 150),
    }
    values = fixed | {name: both[is_bad] for name, *both in varied.values()}
    gauges = [Gauge(name, {}, value) for name, value in values.items()]
    check_fired(tmp_path, [gauges] * 2, varied if is_bad else [])
