"""Live traffic: what `predict` serves, how well it is going, and labels that arrive late.

A window is what one version of a model served in one period, by default an hour. In the order
that a row meets them, the modules are:

- `monitor`: takes each reply in memory, and runs the background threads.
- `sampling`: chooses the rows to keep, and holds them as arrays.
- `windows`: writes, reads, thins and deletes the windows in storage.
- `labels`: matches late labels to kept rows, and makes metrics and datasets of them.
- `label_requests`: chooses rows for someone to label, and measures a version by the answers.
- `estimates`: estimates a window without labels, and exports the gauges.
- `timeline`: puts estimates and realised metrics together for `GET /traffic`.

`upgrade` moves the traffic that 0.1.0 stored.
"""
