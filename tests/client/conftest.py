import numpy as np
import pytest

from calibrant import Client
from calibrant.demo.files import DATA


@pytest.fixture(scope="session")
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.fixture(scope="session")
def val():
    return dict(np.load(DATA / "val.npz"))


@pytest.fixture(scope="session")
def fashion(client):
    """The demo's model with MLA live, for tests that change nothing in it."""
    model = client.create_model("client-fashion", DATA / "classes.csv")
    model.hierarchy.put(DATA / "hierarchy.csv")
    model.costs.put(DATA / "costs.csv")
    model.head.put(DATA / "head.npz")
    for name in ("val", "shifted"):
        model.upload(name, DATA / f"{name}.npz")
    assert model.fit("val", "mla", coverage=0.9, promote=True).promoted
    return model


@pytest.fixture
def model(client, pets):
    return client.model(pets)
