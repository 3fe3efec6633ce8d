"""What a run shows while it works, and what it leaves on record."""

import json
from urllib.request import ProxyHandler, build_opener

import pytest
from conftest import ebem
from prometheus_client.parser import text_string_to_metric_families

from ebem_dist import EbemError, open_store, segment


def test_each_run_leaves_a_record(photos, out, client):
    (photos / "void.png").touch()
    with pytest.warns(UserWarning):
        segment(photos, out, client=client, k=3, smooth=True)
    with pytest.raises(EbemError):
        segment(photos / "unmounted", out, client=client)
    good, bad = open_store(out).runs
    assert (good["command"], good["inputs"], good["error"]) == ("segment", [str(photos)], None)
    assert good["settings"] == {"k": 3, "smooth": True}
    assert good["counts"].items() >= {"listed": 7, "done": 6, "failed": 1}.items()
    assert good["versions"].keys() >= {"ebem-dist", "dask", "python"}
    assert good["seconds"].keys() >= {"Opening", "Fitting", "Labelling", "all"}
    assert list(good["failures"]) == ["void.png"]
    assert "unmounted" in bad["error"]


def test_json_logs_and_the_performance_report(photos, out, tmp_path):
    report = tmp_path / "dask.html"
    done = ebem("segment", photos, "-o", out, "--log-json", "--performance-report", report)
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    assert lines[-1].items() >= {"stage": "Labelling", "total": 6, "k": 4}.items()
    assert json.loads(done.stdout)["inputs"]["done"] == 6
    assert "count-colours" in report.read_text()


def test_prometheus_metrics(photos, out, client):
    store = segment(photos, out, client=client)
    url = f"http://127.0.0.1:{client.cluster.scheduler.http_server.port}/metrics"
    with build_opener(ProxyHandler({})).open(url) as response:
        families = text_string_to_metric_families(response.read().decode())
    found = {s.name: s.value for family in families for s in family.samples}
    expected = {"components": 4, "inputs": 6, "inputs_done": 6, "inputs_failed": 0}
    assert {name: found[f"ebem_{name}"] for name in expected} == expected
    last = store.fitted().fit.history[-1]
    assert found["ebem_log_likelihood"] == pytest.approx(last.log_likelihood, abs=0.01)
    assert found["ebem_gaussianity"] == pytest.approx(last.gaussianity, abs=0.05)


def test_each_stage_is_a_span_of_named_tasks(photos, out, client):
    segment(photos, out, client=client)
    spans = client.cluster.scheduler.extensions["spans"].spans_search_by_name
    stages = {"Opening": "open", "Counting colours": "count-colours", "Labelling": "label"}
    for stage, name in (stages | {"Fitting": "survey"}).items():
        assert name in {group.name for group in spans["ebem", stage][-1].groups}


def test_an_error_is_logged_as_json_too(out, tmp_path):
    done = ebem("segment", tmp_path / "absent", "-o", out, "--log-json")
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"], "does not exist" in line["message"]) == (
        1,
        "ERROR",
        True,
    )
