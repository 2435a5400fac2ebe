"""Every command, each in a process of its own, as a shell would start it."""

import shutil
import subprocess

import typer

from calibrant.cli import build
from tests.support.server import CALIBRANT

UNTIMED = {"serve", "worker", "demo"}
"""They run until they are stopped."""

SCRIPT = """
--help
register m classes.csv
put m hierarchy hierarchy.csv
put m costs costs.csv
put m head head.npz
get m costs
inspect classes.csv val.npz
upload m val.npz --dry-run
upload m val.npz
upload m shifted.npz
fit m val --method mla
fit val.npz --classes classes.csv --method mla --out local.safetensors
fit payments.parquet --classes two.csv --segments country --target recall=0.8
promote m 1
annotate m 1 --tag run=42
predict m shifted.npz --out answers.parquet
score m val --out scores.parquet
export m --out v1.safetensors
export m --out v1.onnx
export m --format triton --out triton-m
import m v1.safetensors
report m val
compare m val
angles m
estimate m shifted
adapt m shifted
line line.csv
label m labels.csv
traffic m
request-labels m val --out todo.csv
answer-labels m todo.csv
cluster m val --replace
download m val --out val.safetensors
models
datasets m
versions m
methods
jobs
wait JOB
cancel JOB
workers
audit
rollback m
keys create KEY --scope read
keys list
keys revoke KEY
migrate
verify
clean
backup backup
restore backup --data-dir restored
delete m model --yes
"""


def expected(server):
    return set(typer.main.get_command(build()).commands) - UNTIMED


def _fill_in(scene, path):
    if path.exists():
        header, *rows = (line.split(",") for line in path.read_text().splitlines())
        for cells in rows:
            cells[1] = scene.spec.classes[scene.data.labels[int(cells[0])]]
        path.write_text("\n".join(map(",".join, [header, *rows])))


def run(scene):
    server = scene.server
    variables = server.environment | {"CALIBRANT_URL": server.url}

    def execute(words):
        options = {"cwd": scene.folder, "env": variables, "capture_output": True, "text": True}
        if (done := subprocess.run([*CALIBRANT, *words], **options)).returncode:
            raise RuntimeError(done.stderr)

    for line in SCRIPT.strip().splitlines():
        jobs = server.api.get("/v1/jobs?limit=1").json()["items"]
        values = {"JOB": jobs[0]["id"] if jobs else "", "KEY": scene.folder.name}
        words = [values.get(word, word) for word in line.split()]
        if words[0] == "answer-labels":
            _fill_in(scene, scene.folder / words[2])
        scene.time("commands", line, lambda words=words: execute(words))
    for copy in ("backup", "restored"):
        shutil.rmtree(scene.folder / copy, ignore_errors=True)
