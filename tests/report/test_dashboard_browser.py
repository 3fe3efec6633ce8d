"""The dashboard of a live run, in Chromium."""

import browsing
import pytest
from distributed import LocalCluster
from playwright.sync_api import expect
from runs import Gate, finish, running

pytestmark = pytest.mark.service
browser, visit = browsing.browser, browsing.visit


def link_of(process):
    return next(line for line in process.stderr if "Dashboard" in line).split()[1]


def stage(page, name):
    return page.locator(".stage", has_text=name)


def test_the_printed_link_shows_each_stage_failures_and_the_end(
    visit, photos, out, tmp_path, monkeypatch
):
    gate = Gate(tmp_path, monkeypatch)
    (photos / "<b>broken.png").write_text("no image")
    with running("segment", photos, "-o", out) as process:
        link = link_of(process)
        gate.wait(process)
        page = visit(link)
        expect(page.get_by_role("heading", name="Labelling")).to_be_visible()
        expect(stage(page, "Opening")).to_contain_text("7 of 7 images")
        expect(stage(page, "Opening")).to_contain_text("a second")
        expect(stage(page, "Fitting")).to_contain_text("took")
        expect(stage(page, "Labelling")).to_contain_text("of 6 images")
        expect(page.locator(".run li")).to_contain_text("<b>broken.png")
        expect(page.locator("canvas").first).to_be_visible()
        page.wait_for_function(
            "[...Bokeh.documents[0].all_models].some(m => m.data?.k?.at(-1) === 4)"
        )
        gate.open()
        finish(process, 3)
    expect(page.get_by_role("heading", name="Finished")).to_be_visible()
    expect(page.locator(".run")).to_contain_text("6 of 7 images done, 1 failed")


def test_a_joined_cluster_shows_how_each_run_ended(visit, photos, out):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=False, threads_per_worker=2, **options) as cluster:
        job = ("segment", photos, "--scheduler", cluster.scheduler_address)
        with running(*job, "-o", out, "--regions") as process:
            page = visit(link_of(process))
            finish(process)
        expect(page.get_by_role("heading", name="Finished")).to_be_visible()
        expect(stage(page, "Labelling")).to_contain_text("6 of 6 images")
        expect(page.locator("canvas").locator("visible=true")).to_have_count(0)
        with running(*job, "-o", out.with_name("b.zarr"), "--group", "a=99") as process:
            assert process.wait(180) == 2
        expect(page.get_by_role("heading", name="Failed")).to_be_visible()
        expect(page.locator(".run")).to_contain_text("--group a=99")
        page.get_by_role("link", name="Status").click()
        expect(page.get_by_role("link", name="Ebem")).to_be_visible()
        page.close()
