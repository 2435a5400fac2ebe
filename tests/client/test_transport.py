"""Retries and errors, against a scripted transport."""

import subprocess
import sys

import httpx
import numpy as np
import pytest

from calibrant import Client, errors
from calibrant.api.errors import STATUSES
from calibrant.client import JobError, jobs

JOB = {"id": "j", "model": "m", "kind": "fit", "request": {}, "progress": 0, "warnings": []}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
    return taken


def scripted(*replies):
    """A client whose requests get these replies or exceptions in turn, and the requests."""
    sent, left = [], list(replies)

    def answer(request):
        sent.append(request)
        if isinstance(reply := left.pop(0), BaseException):
            raise reply
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    return Client("http://127.0.0.1", transport=httpx.MockTransport(answer)), sent


def problem(status, **headers):
    headers["Content-Type"] = "application/problem+json"
    words = {"code": "some_code", "cause": "The cause.", "remedy": "The remedy."}
    return httpx.Response(status, json=words, headers=headers)


def job(status, **fields):
    return {**JOB, "status": status, "error": None, **fields}


@pytest.mark.parametrize(("kind", "status"), STATUSES.items())
def test_each_error_of_the_server_comes_back_as_itself(kind, status):
    client, _ = scripted(*[problem(status)] * 4)
    with pytest.raises(errors.CalibrantError) as caught:
        client.models()
    assert type(caught.value) is kind
    assert (caught.value.code, str(caught.value)) == ("some_code", "The cause. The remedy.")


def test_a_reply_from_something_else_is_explained():
    client, _ = scripted(
        httpx.Response(404, html="<h1>nginx</h1>"), httpx.Response(200, html="<p>")
    )
    for _ in range(2):
        with pytest.raises(errors.CalibrantError, match="that of a Calibrant server"):
            client.models()


def test_an_upload_that_was_turned_away_is_sent_again_whole(pauses):
    client, sent = scripted(problem(503, **{"Retry-After": "5"}), {"rows": 3})
    assert client.model("m").upload("d", logits=np.eye(3)).rows == 3
    assert pauses == [5]
    assert np.eye(3).tobytes() in sent[1].content


def test_a_fit_whose_reply_was_lost_is_repeated_under_the_same_key():
    client, sent = scripted(httpx.ReadError("reset"), job("queued"), job("queued"))
    client.model("m").submit("val")
    client.model("m").submit("val")
    first, again, other = (request.headers["Idempotency-Key"] for request in sent)
    assert first == again != other


@pytest.mark.parametrize("fault", [httpx.ReadError("reset"), httpx.Response(504)])
def test_what_could_happen_twice_is_not_repeated(fault):
    client, sent = scripted(fault)
    with pytest.raises(errors.UnavailableError):
        client.model("m").traffic.save("kept")
    assert len(sent) == 1


def test_a_slow_server_is_not_asked_again():
    client, sent = scripted(httpx.ReadTimeout("slow"))
    with pytest.raises(errors.UnavailableError, match="ReadTimeout"):
        client.model("m").report("val")
    assert len(sent) == 1


def test_no_server_says_how_to_start_one():
    client, sent = scripted(*[httpx.ConnectError("refused")] * 4)
    with pytest.raises(errors.UnavailableError, match="calibrant serve"):
        client.model("m").delete()
    assert len(sent) == 4


def test_lists_are_read_to_their_last_page():
    pages = {"items": [{"name": "a"}], "next": "a"}, {"items": [{"name": "b"}], "next": None}
    client, sent = scripted(*pages)
    assert [model.name for model in client.models()] == ["a", "b"]
    assert sent[1].url.params["after"] == "a"


@pytest.mark.parametrize("name", ["..", ".", "", "../other", "val/report"])
def test_a_name_cannot_reach_another_route(name):
    client, sent = scripted()
    with pytest.raises(errors.InputError):
        client.model("m").delete_dataset(name)
    assert sent == []


def test_a_failed_job_raises_the_workers_words():
    client, _ = scripted(job("running"), job("failed", error={"code": "oom", "detail": "No room."}))
    with pytest.raises(JobError, match="No room") as caught:
        client.model("m").fit("val")
    assert caught.value.code == "oom"


def test_a_wait_outlasts_a_restart():
    client, _ = scripted(job("running"), *[httpx.ConnectError("refused")] * 10, job("succeeded"))
    assert client.job("j").wait().status == "succeeded"


def test_losing_the_server_during_a_fit_says_how_to_resume(monkeypatch):
    monkeypatch.setattr(jobs, "OUTAGE_SECONDS", 0)
    client, _ = scripted(job("running"), *[httpx.ConnectError("refused")] * 4)
    with pytest.raises(errors.UnavailableError, match="calibrant wait j"):
        client.model("m").fit("val")


def test_ctrl_c_cancels_a_fit():
    client, sent = scripted(job("running"), KeyboardInterrupt(), job("cancelled"))
    with pytest.raises(KeyboardInterrupt):
        client.model("m").fit("val")
    assert sent[-1].url.path == "/v1/jobs/j/cancel"


def test_a_broken_download_leaves_the_old_file(tmp_path):
    def cut_short():
        yield b"half"
        raise httpx.ReadError("reset")

    (path := tmp_path / "v.safetensors").write_bytes(b"old")
    client, _ = scripted(httpx.Response(200, content=cut_short()))
    with pytest.raises(errors.UnavailableError):
        client.model("m").export(path, 1)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("from calibrant import Client", "torch numpy fastapi sqlalchemy pyarrow"),
        (
            "import calibrant.cli; calibrant.cli.build()",
            "torch numpy httpx fastapi sqlalchemy rich",
        ),
    ],
)
def test_starting_imports_nothing_heavy(code, heavy):
    script = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not set(subprocess.check_output(script, text=True).split()) & set(heavy.split())
