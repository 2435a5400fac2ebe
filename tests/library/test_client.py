"""The client against canned replies. tests/client has it against a real server."""

import io

import httpx
import numpy as np

from calibrant import Client


def test_the_client_uploads_and_predicts_with_only_the_librarys_dependencies():
    def reply(request):
        if request.method == "PUT":
            assert b'name="segment_country"' in request.read()
            return httpx.Response(200, json={"name": "val", "rows": 2})
        sent = np.load(io.BytesIO(request.read()))["outputs"]
        labels = np.array(["no", "yes"])[sent.argmax(axis=1)]
        np.savez(body := io.BytesIO(), version=1, labels=labels, confidences=sent.max(axis=1))
        return httpx.Response(200, content=body.getvalue())

    model, rows = Client(transport=httpx.MockTransport(reply)).model("m"), [[0.1, 0.9], [0.8, 0.2]]
    assert model.upload("val", probabilities=rows, segments={"country": ["fr", None]}).rows == 2
    assert model.predict(rows).labels == ["yes", "no"] and "90.0%" in str(model.predict(rows))
