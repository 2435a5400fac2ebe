# Alerts on live traffic. Name this file under `rule_files` in prometheus.yml.
# Every replica exports the same gauges, so each rule takes their `max`.
groups:
  - name: calibrant-traffic
    rules:
      - alert: CalibrantEstimateWithheld
        expr: max by (model, version) (calibrant_estimate_withheld) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} may be stuck: its outputs allow no estimate."

      # Drift is tested thousands of times a week, so the usual 1% level would raise false alarms.
      - alert: CalibrantOutputsChanged
        expr: max by (model, version) (calibrant_drift_p_value{kind="other"}) < 1e-6
          unless max by (model, version) (calibrant_estimate_withheld) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The outputs of {{ $labels.model }} have changed, as after a swapped checkpoint."

      - alert: CalibrantAccuracyDropped
        expr: max by (model, version) (calibrant_reference_accuracy - calibrant_estimated_accuracy_high) > 0.01
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The estimated accuracy of {{ $labels.model }} is surely below its reference's."

      - alert: CalibrantClassMixChanged
        expr: max by (model, version) (calibrant_drift_p_value{kind="class_mix"}) < 1e-6
          and max by (model, version) (calibrant_drift{kind="class_mix"}) == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "The class mix of {{ $labels.model }} has changed. Consider `calibrant adapt`."

      # The margin allows for the sampling error of the reference's own accuracy.
      - alert: CalibrantRealisedAccuracyDropped
        expr: max by (model, version) (calibrant_reference_accuracy - calibrant_realised_accuracy_high) > 0.05
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Late labels put the accuracy of {{ $labels.model }} surely below its reference's."

      - alert: CalibrantIdsReused
        expr: max by (model, version) (calibrant_reused_ids) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Row ids of {{ $labels.model }} were reused, so some late labels are left out."

      - alert: CalibrantEstimateStale
        expr: max by (model, version) (calibrant_estimate_age_seconds)
          > on () group_left 3 * max(calibrant_traffic_window_seconds) + 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is serving, but has had no estimate for three windows."

      - alert: CalibrantTrafficOverCap
        expr: max(calibrant_traffic_bytes) > 1.1 * max(calibrant_traffic_limit_bytes)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Labelled traffic fills CALIBRANT_TRAFFIC_TOTAL_MB, so new rows are being dropped."
