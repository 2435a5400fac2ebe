"""Run every ```python and ```bash block of a page, in order, as a reader of the demo would.

Each page starts in a folder of the demo's files and with an empty server. If the page names the
model `fashion`, that is there, with its datasets uploaded and version 1 live. Python blocks share
their names and bash blocks their variables. An HTTP error fails `curl`.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import nullcontext

import pytest

from calibrant import Client
from calibrant.demo.files import write_files
from calibrant.demo.tour import fit_first_version, store_fashion
from calibrant.errors import CalibrantError
from tests.docs.pages import PAGES, ROOT, RUN, blocks, name_of
from tests.support.needs import need
from tests.support.server import Server

DOCUMENTED_ADDRESSES = ("127.0.0.1:8000", "localhost:8000")


@pytest.fixture(scope="module")
def reused_server(tmp_path_factory):
    """Not the session's, because every page begins by emptying it."""
    server = Server(tmp_path_factory.mktemp("docs"), device="cpu")
    try:
        yield server.start()
    finally:
        server.close()


@pytest.fixture
def page_server(page, request):
    code = "".join(block.code for block in blocks(page) if block.language in RUN)
    get = request.getfixturevalue
    server = get("start_server")() if "calibrant keys" in code else get("reused_server")
    with Client(server.url) as client:
        for job in client.jobs():
            job.cancel()
        for model in client.models():
            client.model(model.name).delete()
        if "fashion" in code:
            assert fit_first_version(store_fashion(client)).live
    return server


@pytest.fixture
def shell_folder(page_server, tmp_path, monkeypatch):
    """Put the reader's environment in place; the shell keeps its own files in this folder."""
    own = tmp_path / "shell"
    own.mkdir()
    for name, arguments in (("python", ""), ("calibrant", "-m calibrant")):
        (own / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (own / name).chmod(0o755)
    (own / ".curlrc").write_text("fail-with-body\nnoproxy 127.0.0.1\n")
    (own / "variables").touch()
    write_files(tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    for name in [name for name in os.environ if name.startswith("CALIBRANT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CALIBRANT_URL", page_server.url)
    monkeypatch.setenv("CALIBRANT_DATA_DIR", str(page_server.data_dir))
    monkeypatch.setenv("CURL_HOME", str(own))
    monkeypatch.setenv("PATH", str(own), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    return own


def downloaded(model):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(model, allow_patterns=["*.json", "*.safetensors", "*.model"])
    except OSError:
        return None


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(b.language in RUN for b in blocks(page))], ids=name_of
)
def test_snippets_run(page, page_server, shell_folder):
    for model in set(re.findall(r'from_pretrained\("(.+?)"', page.read_text())):
        need(downloaded(model), f"{model} from Hugging Face")
    names = {"__name__": "__main__"}
    variables = shlex.quote(str(shell_folder / "variables"))
    for block in blocks(page):
        code = block.code
        for address in DOCUMENTED_ADDRESSES:
            code = code.replace(address, f"127.0.0.1:{page_server.port}")
        if block.language == "python":
            with pytest.raises(CalibrantError) if block.fails else nullcontext():
                exec(compile("\n" * block.line + code, str(page), "exec"), names)
        elif block.language == "bash":
            script = f"set -aeo pipefail; . {variables}\n{code}\nexport -p > {variables}"
            done = subprocess.run(
                ["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True, timeout=200
            )
            print(code, (done.stdout[:4000] + done.stderr).decode(errors="replace"), sep="")
            assert bool(done.returncode) == block.fails, f"{name_of(page)}:{block.line}"
