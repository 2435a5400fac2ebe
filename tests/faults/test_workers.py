"""Workers that die, freeze or are told to stop."""

import time
from contextlib import closing

import psutil
import pytest

from calibrant.errors import InputError
from calibrant.services import jobs, maintenance
from calibrant.settings import Settings
from calibrant.storage.store import Store
from calibrant.worker import gpu
from calibrant.worker.runner import Runner
from tests.support.pets import CLASSES, dataset
from tests.support.rig import halfway, submit, times_stored
from tests.support.rigged import RIGGED
from tests.support.server import eventually


def owner(server, job):
    return psutil.Process(next(each["pid"] for each in server.workers() if each["job"] == job))


def test_a_fit_whose_worker_is_killed_makes_exactly_one_version(server, api, model_name):
    path = f"/v1/models/{model_name}"
    api.put(path, json={"classes": CLASSES})
    api.put(f"{path}/datasets/val", **dataset(1000))
    worker = psutil.Process(eventually(server.workers)[0]["pid"])
    job = api.post(f"{path}/fits", json={"dataset": "val"})
    # The worker moves in short steps, so that the fit cannot end between a look and the kill.
    worker.suspend()
    while f'"request_id":"{job.json()["id"]}"' not in server.log:
        worker.resume()
        time.sleep(0.002)
        worker.suspend()
    worker.kill()
    done = server.wait(job)
    assert (done["status"], done["runs"], done["result"]["version"]) == ("succeeded", 2, 1)
    assert api.get(path).json()["version_count"] == 1


@pytest.mark.parametrize("fate", ["die", "exhaust memory"])
def test_a_job_that_kills_every_worker_fails_after_three_runs(start_server, tmp_path, fate):
    server = start_server(**RIGGED)
    poison, next_in_line = submit(server, then=fate), submit(server)
    failed = server.wait(poison)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "workers_died")
    assert server.log.count("restarting it") == failed["runs"] == 3
    assert server.wait(next_in_line)["status"] == "succeeded"

    ended = jobs.get(server.store, poison)
    assert ended.started_at < ended.finished_at
    maintenance.backup(server.store, tmp_path / "backup")
    with closing(Store(Settings(data_dir=tmp_path / "backup"))) as copy:
        assert jobs.get(copy, poison).finished_at == ended.finished_at


def test_another_worker_takes_over_from_one_that_is_frozen_or_dead(start_server, tmp_path):
    server = start_server(worker=False, worker_timeout_seconds=2, **RIGGED)
    commands = [server.add_worker(), server.add_worker()]

    job = halfway(server, tmp_path / "first", deaf=True)
    frozen = owner(server, job)
    with server.store.writer.begin():  # So that it is not frozen with SQLite's one write lock.
        frozen.suspend()
    eventually(lambda: any("Run 2 of" in command.log for command in commands))
    frozen.resume()
    (tmp_path / "first").touch()
    assert server.wait(job)["status"] == "succeeded"
    eventually(lambda: any("passed to another worker" in command.log for command in commands))
    assert times_stored(server, job) == 1

    job = halfway(server, tmp_path / "second")
    doomed = eventually(lambda: len(server.workers()) == 2) and owner(server, job)
    next(command for command in commands if command.process.pid == doomed.ppid()).kill()
    (tmp_path / "second").touch()
    done = server.wait(job)
    assert (done["status"], done["runs"], times_stored(server, job)) == ("succeeded", 2, 1)
    assert done["result"]["pid"] != doomed.pid


def test_a_cuda_error_ends_the_worker_and_not_the_job(start_server):
    server = start_server(**RIGGED)
    done = server.wait(submit(server, then="break the GPU"))
    assert (done["status"], done["runs"]) == ("succeeded", 2)
    assert "The GPU failed, so this worker restarts" in server.log


def test_a_gpu_that_cannot_run_a_kernel_is_not_used(monkeypatch):
    import torch

    def no_kernel(*size, device):
        raise RuntimeError(f"CUDA error: no kernel image is available for {device}\nAdvice.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert gpu.working_device("auto") == "cpu"
    with pytest.raises(InputError, match=r"no kernel image is available for cuda:0\. Check"):
        gpu.working_device("cuda:0")


def test_the_gpus_cache_is_freed_after_each_job(store, monkeypatch):
    import torch

    freed = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: freed.append(True))
    for device in ("cpu", "cuda:0"):
        Runner(store, "worker", device, {}, lambda: None).run("a job that has ended")
    assert freed == [True]


def test_a_worker_told_to_stop_hands_back_a_long_job_and_finishes_a_short_one(
    start_server, tmp_path
):
    server = start_server(worker=False, drain_seconds=2, **RIGGED)
    worker = server.add_worker()
    job = halfway(server, tmp_path / "gate")
    assert worker.stop() == 0
    waiting = server.job(job)
    assert (waiting["status"], waiting["runs"], server.workers()) == ("queued", 0, [])
    assert "No worker is alive" in waiting["warnings"][0]

    worker, later = server.add_worker(), submit(server)
    eventually(lambda: "began" in worker.log)
    worker.process.terminate()
    eventually(lambda: "is stopping" in worker.log)
    (tmp_path / "gate").touch()
    assert worker.stop() == 0
    assert [server.job(each)["status"] for each in (job, later)] == ["succeeded", "queued"]


def test_a_worker_without_its_gpu_says_so_and_exits(server):
    ended = server.run("worker", "--device", "cuda:99")
    assert ended.returncode != 0
    assert "'cuda:99' was asked for" in ended.stderr
