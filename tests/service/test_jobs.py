"""The life of a job, on a real worker."""

from contextlib import closing

import pytest

from calibrant.errors import ConflictError, InputError, OverloadedError
from calibrant.services import jobs, models, versions
from calibrant.settings import Settings
from calibrant.storage.store import Store
from tests.support.pets import stock
from tests.support.rig import halfway, submit, times_stored
from tests.support.rigged import RIGGED
from tests.support.server import Server
from tests.support.shifts import SKEWED, fit, register, rows, upload


@pytest.fixture(scope="module")
def rigged(tmp_path_factory, new_database):
    server = Server(tmp_path_factory.mktemp("rigged"), database_url=new_database(), **RIGGED)
    with closing(server):
        yield server.start()


def test_a_job_goes_from_queued_to_succeeded(rigged, tmp_path):
    first = halfway(rigged, tmp_path / "gate")
    second = submit(rigged)
    assert [rigged.job(job)["status"] for job in (first, second)] == ["running", "queued"]
    queued = rigged.api.get("/v1/jobs", params={"status": "queued", "model": "pets"}).json()
    assert [(job["id"], job["warnings"]) for job in queued["items"]] == [(second, [])]
    (tmp_path / "gate").touch()
    done = rigged.wait(second)
    assert (done["status"], done["progress"], done["runs"]) == ("succeeded", 1, 1)
    assert done["created_at"] < done["started_at"] < done["finished_at"]
    assert rigged.api.post(f"/v1/jobs/{second}/cancel").json() == done


@pytest.mark.parametrize("deaf", [False, True])
def test_a_cancelled_job_stores_nothing_even_if_it_runs_on(rigged, tmp_path, deaf):
    running, queued = halfway(rigged, tmp_path / "gate", deaf=deaf), submit(rigged)
    before = rigged.store.blobs.backend.listing()
    for job in (queued, running):
        assert rigged.api.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
    if deaf:
        (tmp_path / "gate").touch()
    assert rigged.wait(submit(rigged, then="refuse"))["status"] == "failed"
    for job in (queued, running):
        assert (rigged.job(job)["status"], times_stored(rigged, job)) == ("cancelled", 0)
    assert rigged.store.blobs.backend.listing() == before


def test_a_refusal_is_reported_in_its_own_words(rigged):
    error = rigged.wait(submit(rigged, then="refuse"))["error"]
    assert error == {"code": "unsuitable", "detail": "It does not suit. Send another."}


def test_a_bug_goes_to_the_log_and_not_to_the_caller(rigged):
    job = rigged.wait(submit(rigged, then="crash"))
    assert job["error"]["code"] == "internal_error"
    assert "an inside detail" not in str(job)
    assert any("an inside detail" in line and job["id"] in line for line in rigged.log.splitlines())


def test_what_a_job_needs_cannot_be_deleted_until_it_ends(rigged, tmp_path):
    rigged.api.put("/v1/models/busy", json={"classes": ["cat", "dog"], "counts": [2, 1]})
    before = set(rigged.store.blobs.backend.listing())
    job = halfway(rigged, tmp_path / "gate", model="busy")
    for path in ("/v1/models/busy", "/v1/models/busy/counts", f"/v1/jobs/{job}"):
        assert rigged.api.delete(path).json()["code"] == "in_use"
    (tmp_path / "gate").touch()
    rigged.wait(job)
    assert rigged.api.delete("/v1/models/busy").status_code == 204
    assert rigged.api.get(f"/v1/jobs/{job}").status_code == 404
    assert set(rigged.store.blobs.backend.listing()) < before


def test_a_version_that_a_job_scores_with_cannot_be_deleted(store):
    stock(store)
    job = jobs.submit(store, "pets", "scores", {"version": 2})
    versions.delete(store, "pets", 1)
    with pytest.raises(ConflictError, match="needs version 2"):
        versions.delete(store, "pets", 2)
    jobs.cancel(store, job.id)
    versions.delete(store, "pets", 2)


def test_a_queued_job_says_when_no_worker_is_alive(store):
    job = jobs.submit(store, models.register(store, "pets", ["cat", "dog"]), "fit", {})
    assert (job.status, job.warnings) == ("queued", [jobs.NO_WORKER])


def test_an_idempotency_key_gives_the_first_job_again(store):
    model = models.register(store, "pets", ["cat", "dog"])
    first = jobs.submit(store, model, "fit", {"prior": (1, 2)}, idempotency_key="once")
    assert jobs.submit(store, model, "fit", {"prior": (1, 2)}, idempotency_key="once") == first
    with pytest.raises(InputError, match=first.id):
        jobs.submit(store, model, "fit", {"prior": (2, 1)}, idempotency_key="once")


def test_a_retry_finds_its_job_after_the_model_has_changed(server, api, model_name):
    path = register(api, model_name)
    upload(api, model_name, "skewed", rows(seed=1, mix=SKEWED), labelled=False)
    fit(server, path)

    def send(route, **body):
        return api.post(f"{path}/{route}", json=body, headers={"Idempotency-Key": route})

    adapt = "datasets/skewed/ood-estimate/adapt"
    adapted = server.wait(send(adapt, method="vector", promote=True))
    assert adapted["result"]["promoted"]
    assert send(adapt, method="vector", promote=True).json() == adapted

    fitted = server.wait(send("fits", dataset="val", method="temperature"))
    api.delete(f"{path}/datasets/val").raise_for_status()
    assert send("fits", dataset="val", method="temperature").json() == fitted
    other = send("fits", dataset="val", params={"gamma": 10**30})
    assert other.json()["code"] == "idempotency_key_reused"


def test_a_full_queue_refuses_until_there_is_room(store):
    small = Store(Settings(**dict(store.settings) | {"max_queued_jobs": 1}))
    model = models.register(small, "pets", ["cat", "dog"])
    first = jobs.submit(small, model, "fit", {})
    with pytest.raises(OverloadedError):
        jobs.submit(small, model, "fit", {})
    jobs.cancel(small, first.id)
    assert jobs.submit(small, model, "fit", {}).status == "queued"
