"""One model's owner and users, who remember all that the service acknowledged."""

import io
import random
import time
import uuid
from collections import Counter

import numpy as np

from benchmarks.support.data import long_tailed

CLASSES, ROWS, PREDICTED_ROWS = 100, 5000, 16
DATASETS_KEPT = 6


class Tenant:
    def __init__(self, fleet, name):
        self.fleet, self.name, self.path = fleet, name, f"/v1/models/{name}"
        self.spec, probe = long_tailed(PREDICTED_ROWS, CLASSES)
        self.probe = probe.outputs.logits
        self.datasets = {}
        self.gammas = {}
        """The γ pinned in each job."""
        self.live = 0
        self.uploads = self.writes = self.lost = 0
        self.answers = Counter()
        self.latencies = []
        model = {"classes": self.spec.classes, "counts": self.spec.counts.tolist()}
        self._write("PUT", "", json=model)

    def predict(self):
        started = time.perf_counter()
        reply = self.fleet.request(
            "POST", f"{self.path}/predict", json={"logits": self.probe.tolist()}
        )
        self.latencies.append(time.perf_counter() - started)
        answer = reply.json()
        self.answers[answer["version"], tuple(answer["indices"]), tuple(answer["confidences"])] += 1

    def work(self):
        """Check that the last round's writes are there, then upload, fit, promote and delete."""
        self.check()
        self.uploads += 1
        name, (_, data) = f"d{self.uploads}", long_tailed(ROWS, CLASSES, seed=self.uploads)
        np.savez(file := io.BytesIO(), logits=data.outputs.logits, labels=data.labels)
        stored = self._write("PUT", f"/datasets/{name}", files={"file": ("d.npz", file.getvalue())})
        self.datasets[name] = stored.json()["checksum"]

        gamma = random.uniform(0, 4)
        fit = {"dataset": name, "method": "ala", "params": {"gamma": gamma}}
        job = self._write("POST", "/fits", json=fit, headers={"Idempotency-Key": uuid.uuid4().hex})
        self.gammas[job.json()["id"]] = gamma

        newest = self.fleet.request("GET", f"{self.path}/versions?limit=5").json()["items"]
        number = random.choice([0, *(version["version"] for version in newest)])
        self.live = self._write("PUT", "/live", json={"version": number}).json()["version"]
        self.fleet.request("GET", f"{self.path}/datasets/{name}/report")

        for old in list(self.datasets)[:-DATASETS_KEPT]:
            # 404: the first try deleted it, and its reply was lost. 409: a job still needs it.
            if self._write("DELETE", f"/datasets/{old}", also=(404, 409)).status_code != 409:
                del self.datasets[old]

    def check(self):
        found = {
            each["name"]: each["checksum"] for each in self.fleet.items(f"{self.path}/datasets")
        }
        self.lost += len(found.items() ^ self.datasets.items())
        self.lost += self.fleet.request("GET", f"{self.path}/live").json()["version"] != self.live

    def jobs(self):
        return [job for job in self.fleet.items("/v1/jobs") if job["model"] == self.name]

    def wrong_predictions(self):
        """Replies that differ from ALA's formula, or from the first reply of their version."""
        gammas = {0: 0.0} | {
            job["result"]["version"]: self.gammas[job["id"]] for job in self.jobs() if job["result"]
        }
        wrong, first = 0, {}
        for (version, indices, confidences), times in self.answers.items():
            expected = (self.probe - gammas[version] * np.log(self.spec.counts)).argmax(axis=1)
            if indices != tuple(expected) or confidences != first.setdefault(version, confidences):
                wrong += times
        return wrong

    def _write(self, method, path, **options):
        reply = self.fleet.request(method, self.path + path, **options)
        self.writes += reply.is_success
        return reply
