"""The manifests against their schemas, and the pods' commands run by a stand-in for kubectl."""

import json
import os
import socket
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from conftest import ebem
from distributed import Security
from runs import CONFIGS, assert_true_labels

from ebem_dist.engine.clusters.config import configure
from ebem_dist.engine.resources import Resources

pytestmark = pytest.mark.service

_KUBECTL = """#!{python}
import json, os, pathlib, signal, subprocess, sys

home, port = pathlib.Path(__file__).parent, {port}
with (home / "calls").open("a") as calls:
    print(sys.argv[1], file=calls)
if sys.argv[1] == "get":
    print(f"127.0.0.1:{{port}}")
elif sys.argv[1] == "delete" and (home / "pids").exists():
    for pid in json.loads((home / "pids").read_text()):
        os.killpg(pid, signal.SIGKILL)
elif sys.argv[1] == "create":
    text, pids = sys.stdin.read(), []
    secret, _ = json.loads(text)["items"]
    for name, key in secret["stringData"].items():
        (home / name).write_text(key)
    for there, here in (
        ("/tls/", f"{{home}}/"),
        ("$(POD_IP)", "127.0.0.1"),
        ("ebem-scheduler", "127.0.0.1"),
        ("8786", str(port)),
        (":8787", ":0"),
    ):
        text = text.replace(there, here)
    for role in ("scheduler", "worker"):
        [pod] = json.loads(text)["items"][1]["spec"][role]["spec"]["containers"]
        env = {{item["name"]: item["value"] for item in pod["env"] if "value" in item}}
        args = [env.get(word[2:-1], word) for word in pod["command"] + pod["args"]]
        log = (home / f"{{role}}.log").open("w")
        options = dict(env=os.environ | env, stdout=log, stderr=log, start_new_session=True)
        pids.append(subprocess.Popen(args, **options).pid)
    (home / "pids").write_text(json.dumps(pids))
"""


def test_pods_are_created_joined_over_tls_and_deleted(photos, out, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "kubectl").write_text(_KUBECTL.format(python=sys.executable, port=port))
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    config = CONFIGS / "kubernetes.yaml"
    done = ebem("segment", photos, "-o", out, "--cluster", config, "--worker-timeout", 90)
    assert done.returncode == 0, done.stderr
    assert_true_labels(out)
    assert f"tls://127.0.0.1:{port}" in (tmp_path / "worker.log").read_text()
    calls = (tmp_path / "calls").read_text().split()
    assert (calls[:2], calls[-1]) == (["delete", "create"], "delete")
    pids = json.loads((tmp_path / "pids").read_text())
    assert not [p for p in psutil.process_iter() if p.pid in pids and p.status() != "zombie"]


def test_manifests_fit_the_kubernetes_schemas():
    from kubernetes_validate import validate

    cluster = configure(Resources(cluster=str(CONFIGS / "kubernetes.yaml")))[1]
    secret, manifest = cluster.objects(Security.temporary())
    scheduler, worker = (manifest["spec"][role] for role in ("scheduler", "worker"))
    parts = [("Pod", scheduler["spec"]), ("Pod", worker["spec"]), ("Service", scheduler["service"])]
    inner = [{"apiVersion": "v1", "kind": kind, "spec": spec} for kind, spec in parts]
    for one in (secret, *inner, *yaml.safe_load_all((CONFIGS / "cronjob.yaml").read_text())):
        validate({"metadata": {"name": "ebem"}} | one, "1.33", strict=True)


def test_cluster_fits_the_operators_schema():
    import jsonschema

    package = Path(os.environ["EBEM_TEST_OPERATOR"])
    [path] = package.rglob("crds/daskcluster.yaml")
    [version] = yaml.safe_load(path.read_text())["spec"]["versions"]
    manifest = yaml.safe_load((CONFIGS / "kubernetes.yaml").read_text())
    assert manifest["apiVersion"] == f"kubernetes.dask.org/{version['name']}"
    jsonschema.validate(manifest, version["schema"]["openAPIV3Schema"])
