"""The time left and the end of a run, on a clock that the test moves."""

import logging
from types import SimpleNamespace

import pytest

from ebem_dist.engine.monitor.page import status_html
from ebem_dist.engine.monitor.progress import Progress, log


@pytest.fixture
def run():
    run = SimpleNamespace(now=0.0, events=[])
    run.progress = Progress(clock=lambda: run.now)
    run.progress.publish = run.events.append
    return run


def test_the_time_left_follows_the_pace_and_counts_down(run):
    run.progress.planned = ["Opening", "Labelling"]
    with run.progress.stage("Opening", 100, "images"):
        run.now = 30
        run.progress.update(done=25)
        assert run.events[-1]["seconds_left"] == 90
        run.now = 40
        run.progress.update()
        page = status_html(run.events[-1])
    for text in ("25 of 100 images", "0.83 a second", "about 80 s left", "Labelling", "to come"):
        assert text in page


def test_a_long_fit_logs_the_time_left_of_its_passes(run, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.INFO, "ebem"), run.progress.stage("Fitting"):
        run.now = 1000  # Growth on a sample, which says nothing of the time that a pass takes.
        run.progress.update(done=0, total=6, unit="passes at most")
        run.now = 1120
        run.progress.update(done=1, note="K=5")
    assert "Fitting: 1/6 passes at most, K=5, about 10 min left" in caplog.messages


@pytest.mark.parametrize(
    ("error", "heading"),
    [(KeyboardInterrupt(), "Stopped"), (ValueError("<b> at https://a:secret@host/x"), "Failed")],
)
def test_a_run_that_ends_early_says_so(run, error, heading):
    with pytest.raises(type(error)), run.progress.stage("Labelling", 10, "images"):
        raise error
    run.progress.end(error)
    page = status_html(run.events[-1])
    assert f">{heading}</h2>" in page
    assert "not finished" in page
    assert "<b>" not in page
    assert "secret" not in page


def test_the_page_can_be_opened_before_a_run_reports():
    assert "Starting" in status_html({})
